"""What the chains of one call share: their workers and checkpoint, and the result they make."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.inference.estimate import Estimate, pooled
from thermal_pymc.inference.population.breeder import Breeder
from thermal_pymc.inference.population.checkpoint import Checkpoint, model_digest
from thermal_pymc.inference.population.density import Density, on_probit_scale
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.scheduler import Scheduler
from thermal_pymc.inference.population.tasks import Calls
from thermal_pymc.inference.population.workers import ClusterWorkers, LocalWorkers
from thermal_pymc.inference.results.assemble import Run
from thermal_pymc.inference.target import Target
from thermal_pymc.tensors.threads import one_blas_thread

_BATCH = 8192  # draws that are converted to the model's own scale at a time


@dataclass
class Chains:
    """Starts chains on one model, and gathers what they produce. Get it from `open_chains`."""

    target: Target
    density: Density
    rng: np.random.Generator
    scheduler: Scheduler
    _breeders: list[Breeder] = field(default_factory=list)

    def breeders(self, count: int) -> list[Breeder]:
        """A breeder for each of `count` new chains, with a random stream of its own."""
        new = [Breeder(self.target, self.density, rng) for rng in self.rng.spawn(count)]
        self._breeders += new
        return new

    def population_size(self, asked: int | None, usual: int) -> int:
        least = max(32, 4 * self.density.dimensions)
        if asked is not None and asked < least:
            raise InputError(f"population must be at least {least} for this model, not {asked}")
        return int(asked or usual)

    def finish(self, lineages: list[Lineage], evidence: Estimate | None = None) -> Run:
        """The run that `lineages` make up, which empties them. By default it pools the evidence."""
        evidence = evidence or pooled([lineage.evidence for lineage in lineages])
        calls = Calls.total(breeder.calls for breeder in self._breeders)
        if calls.nan:
            message = (
                f"the likelihood was NaN at {calls.nan} of {calls.likelihood} points, "
                "which count as impossible"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        stats = _statistics(lineages)
        attrs = {
            "log_evidence": float(evidence.log),
            "log_evidence_se": evidence.relative_error,
            "likelihood_calls": calls.likelihood,
            "gradient_calls": calls.gradient,
            "nan_calls": calls.nan,
            "worker_processes": len(self.scheduler.processes),
            "resumed_steps": self.scheduler.resumed_steps,
        }
        failure = next((lineage.failure for lineage in lineages if lineage.failure), "")
        return Run(self._take_draws(lineages), stats, attrs, failure)

    def _take_draws(self, lineages: list[Lineage]) -> dict[str, np.ndarray]:
        """Each free variable in its own unit, shape (chains, draws, ...)."""
        first = lineages[0]
        draws = {
            name: np.empty((len(lineages), len(first.points), *one_draw.shape[1:]))
            for name, one_draw in self.target.constrain(first.points[:1]).items()
        }
        for chain, lineage in enumerate(lineages):
            for start in range(0, len(lineage.points), _BATCH):
                rows = slice(start, start + _BATCH)
                for name, values in self.target.constrain(lineage.points[rows]).items():
                    draws[name][chain, rows] = values
            # Millions of draws fit in memory only once, so each chain's go as they are copied.
            lineage.points = lineage.log_density = np.empty(0)
        return draws


@contextmanager
def open_chains(
    target: Target,
    rng: np.random.Generator,
    cores: int,
    client: Any,
    folder: str | PathLike[str] | None,
    settings: list,
) -> Iterator[Chains]:
    """Chains that run on `cores` local processes or a Dask `client`, saving to any `folder`.

    `settings` is everything besides the model and the seed that decides the draws. A checkpoint
    that was made with others is refused.
    """
    target = target.built(on_probit_scale)
    target.prior_points(1, np.random.default_rng(0))  # refuses an improper prior before any work
    density = target.built(Density)
    with ExitStack() as stack:
        stack.enter_context(one_blas_thread())
        checkpoint = None
        if folder is not None:
            identity = {
                "model or data": model_digest(target, density),
                "settings": repr(settings),
                "random_seed": rng.bit_generator.seed_seq.entropy,  # type: ignore[attr-defined]
            }
            checkpoint = Checkpoint(folder, identity)
        if client:
            submit = ClusterWorkers(density, client, stack).submit
        else:
            submit = LocalWorkers(density, cores, stack).submit
        yield Chains(target, density, rng, Scheduler(submit, checkpoint))


def _statistics(lineages: list[Lineage]) -> xr.Dataset:
    """Each chain's history, padded with NaN to the longest, and the log density of each draw."""
    longest = max(len(lineage.history) for lineage in lineages)
    stats = {}
    for name in Generation._fields:
        values = np.full((len(lineages), longest), np.nan)
        for row, lineage in zip(values, lineages, strict=True):
            row[: len(lineage.history)] = [getattr(each, name) for each in lineage.history]
        stats[name] = (("chain", "generation"), values)
    stats["lp"] = (("chain", "draw"), np.stack([lineage.log_density for lineage in lineages]))
    return xr.Dataset(stats, {"generation": np.arange(1, longest + 1)})
