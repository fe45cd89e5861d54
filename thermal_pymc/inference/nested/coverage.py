"""Whether the importance draws reach all of the posterior.

Weights tell only of places where draws fell, so a large ESS is no proof: the ends of a curved ridge
and a second mode get no draws and leave no sign. Least squares finds such places without the
proposal. One has been missed if it holds a share of the posterior that matters, and a draw there
would have had a weight far above the mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thermal_pymc.inference.nested.fits import OwnFit, SharedFit
from thermal_pymc.inference.nested.starts import (
    along_ridges,
    curvatures,
    local_optima,
    promising_starts,
)
from thermal_pymc.inference.population.mixture import Normal

# The least log share that matters. Three deviations along a normal's axis, it is −4.5.
LEAST_OF_A_MODE, LEAST_OF_A_RIDGE = -10.0, -6.0
_MOST_LOG_WEIGHT = np.log(30.0)
# A specimen is drawn several times for each shared draw, so a rarer place is still reached.
_MOST_OWN_LOG_WEIGHT = 8.0
_SCREENED_OWN, _STARTS_OWN = 128, 6


@dataclass(frozen=True)
class Place:
    """Laplace's approximation about a point, with its share of the evidence and the weight that a
    draw there would have over the mean one."""

    normal: Normal
    log_share: float
    log_weight: float

    def is_missed(self, least_log_share: float) -> bool:
        return self.log_share > least_log_share and self.log_weight > _MOST_LOG_WEIGHT


def shared_shortfall(
    fit: SharedFit, optima: np.ndarray, places_at: Callable[[np.ndarray], Sequence[Place]]
) -> str:
    """What the draws of the shared inputs have missed, or nothing."""
    modes = places_at(optima)
    for optimum, mode in zip(optima, modes, strict=True):
        if mode.log_share > LEAST_OF_A_RIDGE:
            ridges = places_at(along_ridges(fit.residuals, optimum))
            if any(place.is_missed(LEAST_OF_A_RIDGE) for place in ridges):
                return "the posterior has a ridge or tail that the draws do not follow"
    is_missed = any(mode.is_missed(LEAST_OF_A_MODE) for mode in modes)
    return "the posterior has another mode" if is_missed else ""


def own_shortfall(fit: OwnFit, rng: np.random.Generator) -> str:
    """What the one normal that each specimen is drawn from has missed, or nothing.

    With c the sum of squared residuals, and H the curvature at the sampler's optimum z₀,

        log share = −½ (c − c₀) − ½ log (|H(z)| / |H|)
        log weight = −½ (c − c₀) + ½ (z − z₀)ᵀ H (z − z₀)
    """
    [optimum] = local_optima(fit.residuals, fit.centre[None])
    starts = promising_starts(fit.residuals, optimum.shape, _SCREENED_OWN, _STARTS_OWN, rng)
    searches = [
        (along_ridges(fit.residuals, optimum), LEAST_OF_A_RIDGE, "lie on a curved ridge"),
        (local_optima(fit.residuals, starts), LEAST_OF_A_MODE, "have another mode"),
    ]
    for found, least, fault in searches:
        points = np.concatenate([optimum[None], found])  # points × members × own
        heights = -0.5 * np.square(fit.residuals(points)).sum(-1)
        heights -= heights[0]
        precisions, offsets = curvatures(fit.residuals, points), points - optimum
        volumes = -0.5 * np.linalg.slogdet(precisions).logabsdet
        log_weights = heights + 0.5 * np.einsum("pmi,mij,pmj->pm", offsets, precisions[0], offsets)
        is_missed = (heights + volumes - volumes[0] > least) & (log_weights > _MOST_OWN_LOG_WEIGHT)
        if is_missed.any():
            member = fit.specimens.block.members[is_missed.any(0).argmax()]
            return f"the own inputs of {member.experiment.name!r} {fault}"
    return ""
