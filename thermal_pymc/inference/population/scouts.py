"""A search for modes that inflation hides.

Inflating the likelihood favours wide modes by their volume, so in many dimensions selection can
drop a narrow one that matters in the end. A few draws of the prior therefore climb uphill alone.
"""

from typing import NamedTuple

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Steps
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Mixture, Normal
from thermal_pymc.inference.population.moves import Evaluate
from thermal_pymc.inference.population.tasks import Outcome

_CLIMBS = 20
_MOST_TRIES = 3
_LEAST_MASS = 1e-3  # of a mode worth adding, relative to the posterior found so far


class _Mode(NamedTuple):
    """Laplace's approximation to the posterior near a scout."""

    normal: Normal
    rise: float  # how much higher the log density is at its peak than at the scout


def with_missed_modes(
    breeder: Breeder, founders: Members, members: Members, mixture: Mixture, log_evidence: float
) -> Steps[Mixture]:
    """`mixture`, plus a Laplace approximation to each mode that the scouts find outside it.

    If they find none, the result is the very object that was given.
    """
    widths = founders.points.std(1, keepdims=True)
    count = max(32, breeder.density.block // 8)
    [outcome] = yield from breeder.run(_climb, [(founders[:count], widths)], cost=2 * _CLIMBS)
    scouts = Members(outcome["table"], members.dimensions)
    heights = scouts.log_density(1.0)
    is_promising = heights > np.median(members.log_density(1.0)) - 10 - members.dimensions
    for _ in range(_MOST_TRIES):
        # A scout is news only where the posterior is far denser than the mixture says.
        is_promising &= heights - mixture.log_density(scouts.points) - log_evidence > 5
        if not is_promising.any():
            break
        best = np.where(is_promising, heights, -np.inf).argmax()
        is_promising[best] = False
        mode = yield from _laplace(breeder, scouts.points[:, [best]], mixture.components[0])
        if mode is None:
            continue
        log_mass = heights[best] + mode.normal.log_volume - log_evidence
        if log_mass + mode.rise > np.log(_LEAST_MASS) and _lacks(members, mode.normal, log_mass):
            share = np.clip(1 / (1 + np.exp(-max(log_mass, -10))), 0.1, 0.9)
            weights = np.append((1 - share) * mixture.weights, share)
            mixture = Mixture([*mixture.components, mode.normal], weights, mixture.freedom)
    return mixture


def _laplace(breeder: Breeder, point: np.ndarray, guide: Normal) -> Steps[_Mode | None]:
    """The mode near `point`, shape (dimensions, 1), or None if the density is not concave there.

    The Hessian comes from differences of the gradient, over short steps along the axes of `guide`.
    """
    steps = 1e-3 * guide.factor  # one in each column
    offsets = np.c_[np.zeros(len(steps)), steps]
    near = yield from breeder.evaluate(point + offsets, gradients=True)
    gradients = near.gradient(1.0)  # at the point, and then after each step
    slopes = steps.T @ gradients
    precision = slopes[:, :1] - slopes[:, 1:]  # minus the Hessian, in units of the steps
    curvatures, axes = np.linalg.eigh((precision + precision.T) / 2)
    if not curvatures.min() > 0:
        return None
    factor = steps @ axes / np.sqrt(curvatures)
    # Where the covariance is the identity, Newton's step to the peak is the gradient itself.
    newton = factor.T @ gradients[:, :1]
    return _Mode(Normal(point + factor @ newton, factor), rise=0.5 * np.square(newton).sum())


def _lacks(members: Members, mode: Normal, log_mass: float) -> bool:
    """Whether far fewer members lie in `mode` than its mass calls for. A few may, by chance."""
    squared_distances = np.square(mode.whiten(members.points)).sum(0)
    share_inside = np.mean(squared_distances < 2 * members.dimensions + 10)
    return bool(share_inside < min(0.05, 0.3 * np.exp(min(log_mass, 0))) + 1e-9)


def _climb(
    evaluate: Evaluate, rng: np.random.Generator, scouts: Members, widths: np.ndarray
) -> Outcome:
    """Gradient ascent with Barzilai–Borwein step sizes, refusing any step that goes down.

    Coordinates are scaled by the prior's `widths`, shape (dimensions, 1). After a step that changes
    the slope from g to g′, the next size is this one times g · g / g · (g − g′).
    """
    slope = widths * scouts.gradient(1.0)
    size = 0.1 / (np.linalg.norm(slope, axis=0) + 1e-200)  # (scouts,)
    for _ in range(_CLIMBS):
        new = evaluate(scouts.points + widths * size * slope, True)
        gain = new.log_density(1.0) - scouts.log_density(1.0)
        is_higher = gain > 0
        new_slope = widths * new.gradient(1.0)
        bend = (slope * (slope - new_slope)).sum(0) / ((slope * slope).sum(0) + 1e-200)
        size *= np.where(is_higher, 1 / np.fmax(bend, 0.1), 0.25)
        scouts, slope = scouts.replaced(is_higher, new), np.where(is_higher, new_slope, slope)
        next_gain = size * (slope * slope).sum(0)
        if np.abs(gain).max() < 0.5 and next_gain.max() < 0.5:
            break
    return {"table": scouts.table}
