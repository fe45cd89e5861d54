"""A conflict with a prior that the model's error has absorbed.

If the inputs that fit lie far enough outside their priors, the posterior gives up on them. It stays
by the priors, and the discrepancy or a learnt noise grows to cover the misfit. So where there is a
misfit, the priors are loosened step by step, to see whether any inputs would remove it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration.checks import populations, priors
from thermal_pymc.questions.calibration.checks.doubt import Doubt, listed, stated
from thermal_pymc.questions.calibration.checks.fits import TraceFit
from thermal_pymc.questions.calibration.checks.misfit import CARRIED
from thermal_pymc.questions.calibration.checks.scores import (
    Unknown,
    has_tail,
    is_natural,
    normal_scores,
)
from thermal_pymc.questions.calibration.checks.slopes import MOST_EXPERIMENTS, Slopes
from thermal_pymc.study.experiment import thinned

_MOST_READINGS = 200
# The weight of a move of one prior sd, against the whole of the misfit, at each step.
_WEIGHTS = 10.0 ** -np.array([2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7])
# Shares of the misfit that are left if the inputs explain it, and if they explain it outright.
_EXPLAINED, _OUTRIGHT = 1 / 3, 0.1
# Distances from the prior in sd: worth naming, and beyond what an ordinary model error imitates.
_UNLIKELY, _OUT_OF_THE_QUESTION = 3.0, 8.0


class _Asked(NamedTuple):
    """A value that the readings ask for, and its `distance` in sd from what it goes `against`.

    The distance is infinite past a bound.
    """

    unknown: Unknown
    distance: float
    words: str
    against: str = "prior"


def of_absorbed(
    campaign: Campaign,
    unknowns: Sequence[Unknown],
    fits: Sequence[TraceFit],
    missed: Sequence[TraceFit],
) -> list[Doubt]:
    """`missed` are those of `fits` that the calibrated model misses, with the worst first."""
    if not missed:
        return []
    order = list(dict.fromkeys(fit.index for fit in [*missed, *fits]))
    indices = [order[pick] for pick in thinned(len(order), MOST_EXPERIMENTS)]
    slopes = Slopes(campaign, unknowns, indices)
    if not slopes.unknowns:
        return []
    point, left = _freely_fitted(slopes, [fit for fit in fits if fit.index in indices])
    if not left < _EXPLAINED:
        return []
    each = [_asked(campaign, *pair) for pair in zip(slopes.unknowns, point, strict=True)]
    if not (asked := sorted(filter(None, each), key=lambda one: -one.distance)):
        return []
    first, against = asked[0].unknown, asked[0].against
    opening = f"the readings conflict with the {against} of {first.name}"
    if is_of_population := first.is_specimen and against == "prior":
        opening = f"the population of {first.name} contradicts its specimens"
    furthest: dict[str, str] = {}  # of each input's specimens
    for one in asked:
        furthest.setdefault(one.unknown.name, one.words)
    finding = (
        f"{opening}: the model would fit them with {listed(furthest.values())}, and the "
        "calibration has put the difference down to error"
    )
    distance = max((one.distance for one in asked if not one.unknown.is_of_sensor), default=0.0)
    is_large = missed[0].excess > CARRIED * missed[0].rise_of_experiment
    is_certain = left < _OUTRIGHT and distance > _OUT_OF_THE_QUESTION
    is_grave = is_certain or (is_large and distance > priors.STRONG)
    if is_of_population:
        return [Doubt("population", finding, populations.REMEDY, is_grave)]
    return [Doubt("prior", finding, priors.REMEDY, is_grave)]


def _freely_fitted(slopes: Slopes, fits: Sequence[TraceFit]) -> tuple[np.ndarray, float]:
    """The nearest inputs that fit about as well as any, and the share of the misfit that is left.

    Each step is Gauss–Newton's for |r|² / |r₀|² + weight · |(θ − θ₀) / prior sd|², from the
    posterior's centre θ₀. Past the priors' bounds the model goes on along its slopes.
    """
    point = best = slopes.centre
    residuals, jacobian, noise = _linearised(slopes, fits, point)
    whole = residuals @ residuals
    if not whole > noise:
        return best, 1.0
    least = 1.0
    for weight in _WEIGHTS:
        scaled = jacobian * slopes.prior_sd[:, None]  # unknowns × readings
        pull = scaled @ (residuals + (point - slopes.centre) @ jacobian)
        move = np.linalg.solve(scaled @ scaled.T + weight * whole * np.eye(len(point)), pull)
        target = slopes.centre + slopes.prior_sd * move
        # A positive input is at most halved at a time, since conduction is far from linear in it.
        floor = np.where(slopes.lower >= 0, np.maximum(slopes.lower, point / 2), slopes.lower)
        point = np.clip(target, floor, slopes.upper)
        residuals, jacobian, _ = _linearised(slopes, fits, point)
        rest = residuals - (target - point) @ jacobian
        if not np.isfinite(squares := rest @ rest):
            break
        left = (max(squares - noise, 0.0) / (whole - noise)) ** 0.5
        # Once the misfit is explained, a small gain is not worth a move further out.
        if left < (0.7 * least if least < _EXPLAINED else least):
            best, least = target, left
        if least < _OUTRIGHT / 4:
            break
    return best, least


def _linearised(
    slopes: Slopes, fits: Sequence[TraceFit], point: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The residuals, their unknowns × readings of slopes, and the sum of squares that is noise.

    Each trace is in shares of its rise, and counts alike however many readings it has.
    """
    by_index: dict[int, list[TraceFit]] = defaultdict(list)
    for fit in fits:
        by_index[fit.index].append(fit)
    residuals, jacobians = [], []
    for index, traces in by_index.items():
        picks = {fit.sensor: thinned(len(fit.times), _MOST_READINGS) for fit in traces}
        found = slopes.at(point, index, {f.sensor: f.times[picks[f.sensor]] for f in traces})
        for fit in traces:
            shown, jacobian = found[fit.sensor]
            scale = fit.rise * len(shown) ** 0.5
            residuals.append((fit.observed[picks[fit.sensor]] - shown) / scale)
            jacobians.append(jacobian / scale)
    noise = sum((min(fit.error, fit.misfit) / fit.rise) ** 2 for fit in fits)
    return np.hstack(residuals), np.hstack(jacobians), noise


def _asked(campaign: Campaign, unknown: Unknown, value: float) -> _Asked | None:
    """None if neither the unknown's prior nor a measurement of it speaks against `value`."""
    prior, words = unknown.prior, f"{unknown.label} near {value:.3g}"
    if (bound := float(np.clip(value, *prior.support))) != value:
        if is_natural(campaign, unknown.name, bound):
            return None
        return _Asked(unknown, np.inf, f"{words} (past its bound of {bound:g})")
    score = float(normal_scores(prior, value))
    if abs(score) > _UNLIKELY and has_tail(prior, score):
        return _Asked(unknown, abs(score), f"{words} ({abs(score):.0f} sd from {stated(prior)})")
    of_specimen = (
        {} if unknown.index is None else campaign.study.experiments[unknown.index].measured
    )
    if not (measured := of_specimen.get(unknown.name)):
        return None
    distance = abs(value - measured.value) / measured.error.sd(measured.value)
    words += f" ({distance:.0f} sd from the measured {measured.value:.4g})"
    return _Asked(unknown, distance, words, "measurement") if distance > _UNLIKELY else None
