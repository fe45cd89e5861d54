"""A search for modes that inflation hides.

Inflating the likelihood favours wide modes by their volume, so in many dimensions selection can
drop a narrow one that matters in the end. A few draws of the prior therefore climb uphill alone.
"""

from typing import Any

import numpy as np

from thermal_pymc.inference.population.breeder import Breeder, Steps
from thermal_pymc.inference.population.members import Members
from thermal_pymc.inference.population.mixture import Mixture, Normal
from thermal_pymc.inference.population.tasks import Outcome

_CLIMBS = 20
_MOST_TRIES = 3
_LEAST_MASS = 1e-3


def with_missed_modes(
    breeder: Breeder, founders: Members, members: Members, mixture: Mixture, log_evidence: float
) -> Steps[Mixture]:
    """`mixture`, plus a Laplace approximation to each mode that the scouts find outside it."""
    widths = founders.points.std(1, keepdims=True)
    count = max(32, breeder.density.block // 8)
    [outcome] = yield from breeder.run(_climb, [(founders[:count], widths)], 2 * _CLIMBS)
    scouts = Members(outcome["table"], members.dimensions)
    heights = scouts.log_density(1.0)
    is_open = heights > np.median(members.log_density(1.0)) - 10 - members.dimensions
    for _ in range(_MOST_TRIES):
        is_open &= heights - mixture.log_density(scouts.points) - log_evidence > 5
        if not is_open.any():
            break
        best = np.where(is_open, heights, -np.inf).argmax()
        is_open[best] = False
        frame = 1e-3 * mixture.components[0].factor
        offsets = np.c_[np.zeros(len(frame)), frame]
        near = yield from breeder.evaluate(scouts.points[:, [best]] + offsets, True)
        slopes = frame.T @ near.gradient(1.0)
        hessian = slopes[:, :1] - slopes[:, 1:]
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        if not curvatures[0] > 0:
            continue
        factor = frame @ axes / np.sqrt(curvatures)
        newton = factor.T @ near.gradient(1.0)[:, :1]
        mode = Normal(near.points[:, :1] + factor @ newton, factor)
        log_mass = heights[best] + np.linalg.slogdet(np.sqrt(2 * np.pi) * factor)[1] - log_evidence
        # A few stray members in a mode do not mean that the mixture has it.
        held = np.mean(np.square(mode.whiten(members.points)).sum(0) < 2 * len(frame) + 10)
        if held < min(0.05, 0.3 * np.exp(min(log_mass, 0))) + 1e-9 and log_mass + 0.5 * np.square(
            newton
        ).sum() > np.log(_LEAST_MASS):
            share = np.clip(1 / (1 + np.exp(-max(log_mass, -10))), 0.1, 0.9)
            weights = np.append((1 - share) * mixture.weights, share)
            mixture = Mixture([*mixture.components, mode], weights, mixture.freedom)
    return mixture


def _climb(evaluate: Any, rng: Any, scouts: Members, widths: np.ndarray) -> Outcome:
    """Gradient ascent with Barzilai–Borwein step sizes, refusing any step that goes down."""
    slope = widths * scouts.gradient(1.0)
    size = 0.1 / (np.linalg.norm(slope, axis=0) + 1e-200)
    for _ in range(_CLIMBS):
        new = evaluate(scouts.points + widths * size * slope, True)
        gain = new.log_density(1.0) - scouts.log_density(1.0)
        is_higher = gain > 0
        new_slope = widths * new.gradient(1.0)
        bend = (slope * (slope - new_slope)).sum(0) / ((slope * slope).sum(0) + 1e-200)
        size *= np.where(is_higher, 1 / np.fmax(bend, 0.1), 0.25)
        scouts, slope = scouts.replaced(is_higher, new), np.where(is_higher, new_slope, slope)
        if np.abs(gain).max() < 0.5 and (size * (slope * slope).sum(0)).max() < 0.5:
            break
    return {"table": scouts.table}
