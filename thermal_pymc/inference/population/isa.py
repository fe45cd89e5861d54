"""Iterative importance sampling with one normal or Student-t proposal.

Morzfeld, Day, Grout, Pau, Finsterle and Bell, SIAM J. Sci. Comput. 40 (2018) B329.
"""

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Steps
from thermal_pymc.inference.population.lineage import Generation, Lineage
from thermal_pymc.inference.population.mixture import Mixture, Normal
from thermal_pymc.inference.population.weights import (
    effective_size,
    largest_step,
    mean_weight,
    normalised,
    r_statistic,
)
from thermal_pymc.progress import Advance

_MOST_ITERATIONS = 100
_R_TOLERANCE = 0.1  # relative
_LARGEST_R = 50
_MOST_PROPOSALS = 400_000


def iterate(
    breeder: Breeder, size: int, freedom: float, draws: int, advance: Advance
) -> Steps[Lineage]:
    """Refit the proposal q to its own weighted draws until R settles, and resample `draws`.

    The weights are prior × likelihood / q, and their mean is the evidence.
    """
    members, _ = yield from breeder.founders(size)
    log_weights, history, r = members.log_likelihood, [], np.inf
    for _ in range(_MOST_ITERATIONS):
        r_before, r = r, r_statistic(log_weights)
        # Weights too uneven to fit a covariance to are flattened, which inflates the likelihood.
        possible = np.isfinite(log_weights)
        power = largest_step(log_weights[possible], 1.0, 10.0)
        weights, _ = normalised(power * log_weights)
        history.append(Generation(1 / power, r, effective_size(weights), np.nan))
        proposal = Mixture([Normal.of(members.points, weights)], np.ones(1), freedom)
        if r < _LARGEST_R and abs(r - r_before) < _R_TOLERANCE * r:
            break
        members = yield from breeder.evaluate(proposal.draw(size, breeder.rng))
        log_weights = members.log_density(1.0) - proposal.log_density(members.points)

    # It takes R weighted draws to be worth one independent draw.
    count = max(int(min(draws * r, max(_MOST_PROPOSALS, 2 * draws))), size)
    members = yield from breeder.evaluate(proposal.draw(count, breeder.rng))
    log_weights = members.log_density(1.0) - proposal.log_density(members.points)
    weights, log_evidence = normalised(log_weights)
    r = r_statistic(log_weights)
    history.append(Generation(1.0, r, count / r, np.nan))
    members = members[breeder.select(weights, draws)]
    advance(1.0)
    failure = ""
    if r > _LARGEST_R or weights.max() > 0.01:
        failure = f"one proposal does not fit this posterior (R = {r:.0f}); use iisga"
    evidence = mean_weight(log_evidence, r, count)
    return Lineage(members.points.T, members.log_density(1.0), evidence, history, failure)
