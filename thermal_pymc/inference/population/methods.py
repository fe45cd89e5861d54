"""The population methods as `sample` calls them."""

import math
from os import PathLike
from typing import Any

import numpy as np
from pymc.logprob.transforms import IntervalTransform, LogTransform

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.inference.estimate import Estimate, pooled
from thermal_pymc.inference.population import histogram, isa
from thermal_pymc.inference.population.chains import open_chains
from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.iisga import Evolution
from thermal_pymc.inference.population.probit import Probit
from thermal_pymc.inference.results.assemble import Run
from thermal_pymc.inference.target import Target
from thermal_pymc.progress import progress_bar

_MOST_EVIDENCE_RUNS = 16
# The bridge needs a normalised prior density, which other transforms than these need not keep.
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
    """Evolve `chains` populations, and then sharpen the evidence. `sample` gives the options."""
    if weighting not in (weightings := ("exact", "histogram")):
        raise InputError(f"unknown weighting {weighting!r}; {suggestion(weighting, weightings)}")
    settings = ["iisga", chains, draws, population, gradients, thinned, weighting, evidence_se]
    with open_chains(target, rng, cores, client, checkpoint, settings) as shared:
        run_all = shared.scheduler.run
        with progress_bar("IISGA", chains, progressbar) as advance:
            breeders = shared.breeders(chains)
            if weighting == "histogram":
                size = shared.population_size(population, max(20_000, 2 * draws))
                steps = [histogram.evolve(breeder, size, draws, advance) for breeder in breeders]
                return shared.finish(run_all(steps))
            guided = gradients and shared.density.has_gradients
            size = shared.population_size(population, _usual_size(shared.density, guided))
            runs = [Evolution(breeder, size, guided, advance, thinned) for breeder in breeders]
            lineages = run_all([run.run(draws) for run in runs])

        annealed = [lineage.evidence for lineage in lineages]
        evidence = pooled(annealed)
        # A bridge from each chain to its neighbour's mixture is cheap, and often much sharper.
        is_normalised = all(isinstance(t, _NORMALISED) for t in shared.target.transforms.values())
        if chains > 1 and is_normalised:
            bridges = [run.bridge(runs[i - 1].mixture, evidence) for i, run in enumerate(runs)]
            evidence = _sharper(evidence, pooled(run_all(bridges)))

        # If that is not enough, anneal more populations for their evidence alone.
        if evidence_se and evidence.relative_error > evidence_se:
            needed = math.ceil(chains * pooled(annealed).variance / evidence_se**2)
            count = min(needed - chains, _MOST_EVIDENCE_RUNS)
            with progress_bar("Evidence", count / 2, progressbar) as advance:
                more = [Evolution(each, size, guided, advance) for each in shared.breeders(count)]
                annealed += [extra.evidence for extra in run_all([run.anneal() for run in more])]
            evidence = _sharper(pooled(annealed), evidence)
        return shared.finish(lineages, evidence)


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
        open_chains(target, rng, cores, client, checkpoint, settings) as shared,
        progress_bar("ISA", chains, progressbar) as advance,
    ):
        size = shared.population_size(population, max(4096, 32 * shared.density.dimensions**2))
        steps = [
            isa.iterate(breeder, size, nu or np.inf, draws, advance)
            for breeder in shared.breeders(chains)
        ]
        return shared.finish(shared.scheduler.run(steps))


def _usual_size(density: Density, guided: bool) -> int:
    """Sixteen members for each dimension and at least 512, or twice that without gradients."""
    size = 128 * max(4, math.ceil(density.dimensions / 8))
    # In few dimensions a cheap model's time goes on overhead, so more members cost nothing.
    is_light = density.dimensions <= 8 and density.block >= 1024
    return 2 * size if is_light or not guided else size


def _sharper(first: Estimate, second: Estimate) -> Estimate:
    return min(first, second, key=lambda evidence: evidence.relative_error)
