"""IISGA as Neal et al. (2019) draw it: untested moves, and a histogram for the proposal density.

The histogram's error grows fast with dimension, so this is a comparison and never the default.
"""

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Steps
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Normal
from thermal_pymc.inference.population.weights import (
    Evidence,
    largest_step,
    normalised,
    r_statistic,
)
from thermal_pymc.progress import Advance

REACH = 3  # dimensions; see docs/benchmarks.md
_COARSE_BINS = 8
_FEWEST_PER_BIN = 8  # on average, in the bins that a refinement makes
_MUTANTS = 0.05
_MOST_GENERATIONS = 100
_R_TOLERANCE = 0.1  # relative


def evolve(breeder: Breeder, size: int, draws: int, advance: Advance) -> Steps[Lineage]:
    members, _ = yield from breeder.founders(size)
    log_ratio, beta, r = np.zeros(size), 0.0, np.inf  # the prior over the proposal
    history, sparse = [], np.zeros(size, bool)
    for generation in range(_MOST_GENERATIONS):
        before, r = r, r_statistic(log_ratio + members.log_likelihood)
        survivors = breeder.select(normalised(_inflated(members, log_ratio, beta))[0], size)
        step = largest_step(members.log_likelihood[survivors], 1 - beta, 2.0)
        was_final, beta = beta == 1, 1.0 if step == 1 - beta else beta + step
        weights, log_evidence = normalised(_inflated(members, log_ratio, beta))
        history.append(Generation(1 / beta, r, 1 / (weights @ weights), np.nan))
        is_settled = was_final and abs(r - before) < _R_TOLERANCE * r and size / r > 400
        if is_settled or generation == _MOST_GENERATIONS - 1:
            break
        parents = members.points[:, breeder.select(weights, size - int(_MUTANTS * size))]
        noise = 0.5 * Normal.of(parents).factor @ breeder.rng.standard_normal(parents.shape)
        children = yield from breeder.evaluate(parents + noise)
        mutants = yield from breeder.from_prior(int(_MUTANTS * size))
        members = Members.joined([children, mutants])[breeder.rng.permutation(size)]
        log_proposal, counts = histogram_density(Normal.of(children.points), members.points)
        log_ratio, sparse = members.log_prior - log_proposal, counts < 3
    advance(1.0)
    failure = "" if is_settled else "R did not settle above the floor on ESS"
    if members.dimensions > REACH or weights @ sparse > 0.05:
        failure = (
            f"a histogram cannot follow this posterior (it reaches {REACH} dimensions at most)"
        )
    members = members[breeder.select(weights, draws)]
    evidence = Evidence(log_evidence, (r - 1) / size)
    return Lineage(members.points.T, members.log_density(1.0), evidence, history, failure)


def histogram_density(frame: Normal, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density at each point, and the count in its bin.

    Bins are cubes in the coordinates that whiten `frame`. Only occupied ones are stored, and
    crowded ones are halved along every axis.
    """
    size, total = points.shape
    white, width = frame.whiten(points).T, 6 / _COARSE_BINS
    log_density, counts = np.empty(total), np.empty(total, int)
    log_volume = np.linalg.slogdet(frame.factor)[1]
    active = np.arange(total)
    while active.size and width > 1e-9:
        cells = np.ascontiguousarray(np.floor(white[active] / width) + 0.0)
        keys = cells.view(f"V{cells.itemsize * size}").ravel()
        _, bins, occupancy = np.unique(keys, return_inverse=True, return_counts=True)
        counts[active] = occupancy[bins]
        log_density[active] = np.log(counts[active] / total) - size * np.log(width) - log_volume
        active, width = active[counts[active] >= _FEWEST_PER_BIN * 2.0**size], width / 2
    return log_density, counts


def _inflated(members: Members, log_ratio: np.ndarray, beta: float) -> np.ndarray:
    return log_ratio + max(beta, 1e-300) * members.log_likelihood
