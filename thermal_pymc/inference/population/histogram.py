"""IISGA as Neal et al. (2019) draw it: untested moves, and a histogram for the proposal density.

The histogram's error grows fast with dimension, so this is a comparison and never the default.
"""

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Steps
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Normal
from thermal_pymc.inference.population.weights import (
    effective_size,
    mean_weight,
    next_beta,
    normalised,
    r_statistic,
)
from thermal_pymc.progress import Advance

REACH = 3  # dimensions; see docs/benchmarks.md
_COARSE_BINS = 8
_FEWEST_PER_BIN = 8  # on average, in the bins that a refinement makes
_MUTANTS = 0.05  # the share of each generation that is drawn from the prior
_MOST_GENERATIONS = 100
_R_TOLERANCE = 0.1  # relative


def evolve(breeder: Breeder, size: int, draws: int, advance: Advance) -> Steps[Lineage]:
    """Breed generations of `size` until R settles at β = 1, and resample `draws` from the last.

    A member's weight is prior × likelihood^β / q, with q the histogram of its own generation.
    """
    members, _ = yield from breeder.founders(size)
    log_prior_over_q = np.zeros(size)  # the founders come from the prior itself
    is_in_sparse_bin = np.zeros(size, bool)
    beta, r, history = 0.0, np.inf, []
    for generation in range(_MOST_GENERATIONS):
        r_before, r = r, r_statistic(log_prior_over_q + members.log_likelihood)
        # A resample at the present β says how far β can rise.
        weights, _ = normalised(_log_weights(members, log_prior_over_q, beta))
        survivors = breeder.select(weights, size)
        was_final = beta == 1
        beta, _ = next_beta(members.log_likelihood[survivors], beta, largest_r=2.0)
        weights, log_evidence = normalised(_log_weights(members, log_prior_over_q, beta))
        history.append(Generation(1 / beta, r, effective_size(weights), np.nan))
        is_settled = was_final and abs(r - r_before) < _R_TOLERANCE * r and size / r > 400
        if is_settled or generation == _MOST_GENERATIONS - 1:
            break

        mutant_count = int(_MUTANTS * size)
        parents = members.points[:, breeder.select(weights, size - mutant_count)]
        noise = 0.5 * Normal.of(parents).factor @ breeder.rng.standard_normal(parents.shape)
        children = yield from breeder.evaluate(parents + noise)
        mutants = yield from breeder.from_prior(mutant_count)
        members = Members.joined([children, mutants])[breeder.rng.permutation(size)]
        log_q, counts = histogram_density(Normal.of(children.points), members.points)
        log_prior_over_q, is_in_sparse_bin = members.log_prior - log_q, counts < 3
    advance(1.0)
    failure = "" if is_settled else "R did not settle above the floor on ESS"
    if members.dimensions > REACH or weights @ is_in_sparse_bin > 0.05:
        failure = (
            f"a histogram cannot follow this posterior (it reaches {REACH} dimensions at most)"
        )
    members = members[breeder.select(weights, draws)]
    evidence = mean_weight(log_evidence, r, size)
    return Lineage(members.points.T, members.log_density(1.0), evidence, history, failure)


def histogram_density(frame: Normal, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density at each point, and the count in its bin.

    Bins are cubes in the coordinates that whiten `frame`. Only occupied ones are stored, and
    crowded ones are halved along every axis.
    """
    size, total = points.shape
    white, width = frame.whiten(points).T, 6 / _COARSE_BINS
    log_density, counts = np.empty(total), np.empty(total, int)
    log_volume = np.linalg.slogdet(frame.factor).logabsdet
    active = np.arange(total)
    while active.size and width > 1e-9:
        # Each cell's indices become one key of raw bytes. Adding zero turns −0 into 0 for that.
        cells = np.ascontiguousarray(np.floor(white[active] / width) + 0.0)
        keys = cells.view(f"V{cells.itemsize * size}").ravel()
        _, bins, occupancy = np.unique(keys, return_inverse=True, return_counts=True)
        counts[active] = occupancy[bins]
        log_density[active] = np.log(counts[active] / total) - size * np.log(width) - log_volume
        is_crowded = counts[active] >= _FEWEST_PER_BIN * 2.0**size
        active, width = active[is_crowded], width / 2
    return log_density, counts


def _log_weights(members: Members, log_prior_over_q: np.ndarray, beta: float) -> np.ndarray:
    # A β of exactly zero would give NaN for an impossible member.
    return log_prior_over_q + max(beta, 1e-300) * members.log_likelihood
