"""A posterior that is piled against a bound of its prior.

A normal of sd σ whose centre lies a·σ past a bound keeps a tail with the mean distance

    d = σ · (φ(a) / Φ(−a) − a)

from it. The draws give d, and the model's slopes give σ, so `a` says how hard the readings push.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.checks.doubt import Doubt, listed, rare_score
from thermal_pymc.questions.calibration.checks.priors import is_spread
from thermal_pymc.questions.calibration.checks.scores import Unknown, has_tail, is_natural
from thermal_pymc.questions.calibration.checks.slopes import MOST_EXPERIMENTS, Slopes
from thermal_pymc.study.experiment import thinned

# The mean distance from a bound over its sd is 1.73 for a flat posterior, 1.32 for one whose peak
# is at the bound, and 1 for one that is pressed hard against it.
_PEAKS_AT_THE_BOUND, _PRESSED = 1.35, 1.2
# The prior's score that most draws must be beyond, so that the pile is not the prior's own shape.
_LEAST_SCORE, _MOST_DRAWS = 0.25, 0.9
# A push is by chance only if the truth is also near the bound, so this chance can be generous.
_BY_CHANCE = 0.15
_PUSHES = np.linspace(20, -3, 231)
_DISTANCES = np.sqrt(2 / np.pi) / erfcx(_PUSHES / np.sqrt(2)) - _PUSHES


class _Pile(NamedTuple):
    unknown: Unknown
    side: int
    bound: float
    distances: np.ndarray


def of_bounds(campaign: Campaign, unknowns: Sequence[Unknown], draws: Draws) -> list[Doubt]:
    piles = [pile for each in unknowns for side in (-1, 1) if (pile := _pile(campaign, each, side))]
    threshold, stated, natural = rare_score(len(unknowns), _BY_CHANCE), [], []
    for pile in piles[: 2 * MOST_EXPERIMENTS]:
        push = _push(campaign, unknowns, draws, pile)
        if not is_natural(campaign, pile.unknown.name, pile.bound):
            stated += [(push, pile)] if push > threshold else []
        elif push > threshold + 2:  # the truth may well be at a natural bound
            natural.append(pile)
    doubts = []
    if stated:
        stated.sort(key=lambda each: -each[0])
        remedy = (
            "The bound, and not the readings, sets that answer. Widen the prior, or a table's "
            "runs. If the bound is sound, the model, a known input or a sensor is at fault."
        )
        is_grave = any(p > threshold + 0.5 and not pile.unknown.is_of_sensor for p, pile in stated)
        doubts.append(Doubt("bound", _finding([pile for _, pile in stated]), remedy, is_grave))
    if natural:
        remedy = "Nothing can lie past it, so check the model, the known inputs and the sensors."
        doubts.append(Doubt("bound", _finding(natural), remedy))
    return doubts


def _pile(campaign: Campaign, unknown: Unknown, side: int) -> _Pile | None:
    """If the posterior has the shape of one at that `side`, −1 or 1."""
    bound = unknown.prior.support[side > 0]
    if np.isinf(bound) or (side < 0 and is_spread(campaign, unknown.name)):
        return None
    distances = np.abs(unknown.values - bound)
    if not distances.mean() < _PEAKS_AT_THE_BOUND * distances.std():
        return None
    if np.mean(side * unknown.scores > _LEAST_SCORE) < _MOST_DRAWS:
        return None
    if is_natural(campaign, unknown.name, bound) and has_tail(unknown.prior, side):
        return None
    return _Pile(unknown, side, bound, distances)


def _push(campaign: Campaign, unknowns: Sequence[Unknown], draws: Draws, pile: _Pile) -> float:
    """By how many of its own sd the posterior's centre would pass the bound, without it."""
    if (sd := _unbounded_sd(campaign, unknowns, draws, pile.unknown)) is None:
        # No trace depends on it directly, so its shape is all there is to go by.
        return np.inf if pile.distances.mean() < _PRESSED * pile.distances.std() else 0.0
    return float(np.interp(pile.distances.mean() / sd, _DISTANCES, _PUSHES))


def _unbounded_sd(
    campaign: Campaign, unknowns: Sequence[Unknown], draws: Draws, unknown: Unknown
) -> float | None:
    """From the precision Jᵀ Σ⁻¹ J + the priors', with Σ at the learnt sizes of the errors."""
    informing = [
        fitted.index
        for fitted in campaign.covariance.fitted
        if fitted.rows
        and unknown.name in fitted.experiment.priors
        and unknown.index
        == (fitted.index if unknown.name in campaign.own(fitted.experiment) else None)
    ]
    if not informing:
        return None
    indices = [informing[pick] for pick in thinned(len(informing), MOST_EXPERIMENTS)]
    slopes = Slopes(campaign, unknowns, indices)
    terms = {name: np.median(draws[name]) for name in campaign.errors.priors}
    precision = np.eye(len(slopes.unknowns))  # in units of the priors' sd
    for index in indices:
        points = campaign.covariance.points(index)
        for name, (_, jacobian) in slopes.at(slopes.centre, index, points).items():
            scaled = np.nan_to_num(jacobian) * slopes.prior_sd[:, None]
            whitened = campaign.covariance.whitened(index, name, terms, scaled)
            precision += whitened @ whitened.T
    column = slopes.unknowns.index(unknown)
    variance = np.linalg.inv(precision)[column, column] * len(indices) / len(informing)
    return float(unknown.prior.sd * variance**0.5)


def _finding(piles: Sequence[_Pile]) -> str:
    first = piles[0]
    others = f" (as is that of {listed(p.unknown.label for p in piles[1:])})" if piles[1:] else ""
    return (
        f"the posterior of {first.unknown.label} is piled against its "
        f"{'upper' if first.side > 0 else 'lower'} bound of {first.bound:g}{others}, and the "
        "readings ask for a value beyond it"
    )
