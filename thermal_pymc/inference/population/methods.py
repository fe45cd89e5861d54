"""The population methods as `sample` calls them."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from pymc.logprob.transforms import IntervalTransform, LogTransform

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.inference.population import histogram, isa
from thermal_pymc.inference.population.breeder import Breeder
from thermal_pymc.inference.population.checkpoint import Checkpoint, model_digest
from thermal_pymc.inference.population.density import Density, on_probit_scale
from thermal_pymc.inference.population.iisga import Evolution
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.probit import Probit
from thermal_pymc.inference.population.scheduler import Scheduler
from thermal_pymc.inference.population.weights import Evidence, pooled
from thermal_pymc.inference.population.workers import ClusterWorkers, LocalWorkers
from thermal_pymc.inference.results.assemble import Run
from thermal_pymc.inference.target import Target
from thermal_pymc.progress import progress_bar
from thermal_pymc.tensors.threads import one_blas_thread

_MOST_EVIDENCE_RUNS = 16
_NORMALISED = (type(None), Probit, LogTransform, IntervalTransform)


def sample_iisga(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 5000,
    population: int | None = None,
    gradients: bool = True,
    thinned: bool = True,
    weighting: str = "exact",
    evidence_se: float | None = 0.07,
    client: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Run:
    if weighting not in (weightings := ("exact", "histogram")):
        raise InputError(f"unknown weighting {weighting!r}; {suggestion(weighting, weightings)}")
    settings = ["iisga", chains, draws, population, gradients, thinned, weighting, evidence_se]
    with _session(target, rng, cores, client, checkpoint, settings) as session:
        with progress_bar("IISGA", chains, progressbar) as advance:
            if weighting == "histogram":
                size = session.size(population, max(20_000, 2 * draws))
                steps = [
                    histogram.evolve(b, size, draws, advance) for b in session.breeders(chains)
                ]
                return session.finish(session.scheduler.run(steps))
            guided = gradients and session.density.has_gradients
            dimensions = session.density.dimensions
            # In few dimensions a cheap model's time goes on overhead, so more members cost nothing.
            is_light = dimensions <= 8 and session.density.block >= 1024
            usual = 128 * max(4, math.ceil(dimensions / 8)) * (2 if is_light or not guided else 1)
            size = session.size(population, usual)
            runs = [Evolution(b, size, guided, advance, thinned) for b in session.breeders(chains)]
            lineages = session.scheduler.run([run.run(draws) for run in runs])
        evidence = pooled(annealed := [lineage.evidence for lineage in lineages])
        # The bridge needs a normalised prior density, which other transforms need not keep.
        if chains > 1 and all(
            isinstance(t, _NORMALISED) for t in session.target.transforms.values()
        ):
            bridges = [run.bridge(runs[i - 1].mixture, evidence) for i, run in enumerate(runs)]
            evidence = _sharper(evidence, pooled(session.scheduler.run(bridges)))
        if evidence_se and evidence.variance > evidence_se**2:
            needed = math.ceil(chains * pooled(annealed).variance / evidence_se**2)
            count = min(needed - chains, _MOST_EVIDENCE_RUNS)
            with progress_bar("Evidence", count / 2, progressbar) as advance:
                more = [
                    Evolution(b, size, guided, advance).anneal() for b in session.breeders(count)
                ]
                annealed += [extra for _, extra, _ in session.scheduler.run(more)]
            evidence = _sharper(pooled(annealed), evidence)
        return session.finish(lineages, evidence)


def sample_isa(
    target: Target,
    rng: np.random.Generator,
    *,
    chains: int,
    cores: int,
    progressbar: bool,
    draws: int = 2500,
    population: int | None = None,
    nu: float | None = 10.0,
    client: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Run:
    """`nu` is the Student-t proposal's degrees of freedom; None makes it normal."""
    if nu is not None and not nu > 0:
        raise InputError(f"nu must be positive or None, not {nu!r}")
    settings = ["isa", chains, draws, population, nu]
    with (
        _session(target, rng, cores, client, checkpoint, settings) as session,
        progress_bar("ISA", chains, progressbar) as advance,
    ):
        size = session.size(population, max(4096, 32 * session.density.dimensions**2))
        steps = [
            isa.iterate(b, size, nu or np.inf, draws, advance) for b in session.breeders(chains)
        ]
        return session.finish(session.scheduler.run(steps))


@dataclass
class _Session:
    target: Target
    density: Density
    rng: np.random.Generator
    scheduler: Scheduler
    _breeders: list[Breeder] = field(default_factory=list)

    def breeders(self, count: int) -> list[Breeder]:
        new = [Breeder(self.target, self.density, rng) for rng in self.rng.spawn(count)]
        self._breeders += new
        return new

    def size(self, asked: int | None, usual: int) -> int:
        least = max(32, 4 * self.density.dimensions)
        if asked is not None and asked < least:
            raise InputError(f"population must be at least {least} for this model, not {asked}")
        return int(asked or usual)

    def finish(self, lineages: list[Lineage], evidence: Evidence | None = None) -> Run:
        evidence = evidence or pooled([lineage.evidence for lineage in lineages])
        calls, gradient_calls, nans = map(int, np.sum([b.counts for b in self._breeders], axis=0))
        if nans:
            message = (
                f"the likelihood was NaN at {nans} of {calls} points, which count as impossible"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        history = np.full((len(lineages), max(len(each.history) for each in lineages), 4), np.nan)
        for record, lineage in zip(history, lineages, strict=True):
            record[: len(lineage.history)] = lineage.history
        stats = {
            n: (("chain", "generation"), history[..., i]) for i, n in enumerate(Generation._fields)
        }
        stats["lp"] = (("chain", "draw"), np.stack([each.log_density for each in lineages]))
        draws = {
            name: np.empty((len(lineages), len(lineages[0].points), *rv.shape[1:]))
            for name, rv in self.target.constrain(lineages[0].points[:1]).items()
        }
        for chain, lineage in enumerate(lineages):
            for start in range(0, len(lineage.points), 8192):
                rows = slice(start, start + 8192)
                for name, values in self.target.constrain(lineage.points[rows]).items():
                    draws[name][chain, rows] = values
            lineage.points = lineage.log_density = np.empty(0)  # millions of draws fit only once
        attrs = {
            "log_evidence": float(evidence.log),
            "log_evidence_se": float(np.sqrt(evidence.variance)),
            "likelihood_calls": calls,
            "gradient_calls": gradient_calls,
            "nan_calls": nans,
            "worker_processes": len(self.scheduler.processes),
            "resumed_steps": self.scheduler.resumed_steps,
        }
        generations = {"generation": np.arange(1, history.shape[1] + 1)}
        failure = next((lineage.failure for lineage in lineages if lineage.failure), "")
        return Run(draws, xr.Dataset(stats, generations), attrs, failure)


@contextmanager
def _session(
    target: Target,
    rng: np.random.Generator,
    cores: int,
    client: Any,
    folder: str | PathLike[str] | None,
    settings: list,
) -> Iterator[_Session]:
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
        workers = (
            ClusterWorkers(density, client, stack)
            if client
            else LocalWorkers(density, cores, stack)
        )
        yield _Session(target, density, rng, Scheduler(workers.submit, checkpoint))


def _sharper(annealed: Evidence, bridge: Evidence) -> Evidence:
    return min(annealed, bridge, key=lambda evidence: evidence.variance)
