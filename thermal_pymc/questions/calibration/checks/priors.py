"""A posterior in conflict with its prior, or with a measurement of the input."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtri

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.checks.doubt import Doubt, listed, rare_score, stated
from thermal_pymc.questions.calibration.checks.scores import (
    LEAST_LEARNT,
    Unknown,
    has_tail,
    surprise,
)

# A surprise, in standard deviations, that neither chance nor a slightly hopeful prior explains.
STRONG = 5.0
REMEDY = (
    "Check the prior's value and units, and widen it if it was a guess. If it is sound, the model, "
    "a known input or a sensor is at fault."
)


def of_priors(campaign: Campaign, unknowns: Sequence[Unknown]) -> list[Doubt]:
    """Each unknown by itself and, if none stands out, the shared ones together."""
    judged = [each for each in unknowns if not each.is_specimen and _can_conflict(campaign, each)]
    threshold = rare_score(len(unknowns) - sum(each.is_specimen for each in unknowns) + 1)
    sizes = {each: abs(float(surprise(each.scores))) for each in judged}
    far = sorted((each for each in judged if sizes[each] > threshold), key=lambda e: -sizes[e])
    doubts = [_of_hyperprior(campaign, each) for each in far if each.name in campaign.populations]
    if inputs := [each for each in far if each.name not in campaign.populations]:
        finding = f"the readings conflict with the prior of {inputs[0].label}: {_moved(inputs[0])}"
        others = listed(each.label for each in inputs[1:]) if inputs[1:] else ""
        finding += f" (and with that of {others})" if others else ""
        is_grave = any(sizes[each] > STRONG and not each.is_of_sensor for each in inputs)
        doubts.append(Doubt("prior", finding, REMEDY, is_grave))
    if any(doubt.is_grave for doubt in doubts):
        return doubts
    shared = [each for each in judged if each.index is None and not each.is_of_sensor]
    return doubts + _jointly(shared, STRONG if doubts else threshold)


def of_measurements(campaign: Campaign, draws: Draws) -> list[Doubt]:
    """An input that was measured, and that the traces or its prior put somewhere else."""
    found = []
    for fitted in campaign.covariance.fitted:
        inputs = campaign.inputs_of(fitted.index, draws)
        for name, measured in fitted.experiment.measured.items():
            values, sd = np.atleast_1d(inputs[name]), measured.error.sd(measured.value)
            size = abs(float(surprise((values - measured.value) / sd)))
            found.append((size, name, fitted.experiment.name, measured.value, values.mean(), sd))
    if not found or max(found)[0] < rare_score(len(found)):
        return []
    size, name, experiment, value, mean, sd = max(found)
    finding = (
        f"the measured {name} of {experiment!r}, {value:.4g}, conflicts with its prior or its "
        f"traces, which put it at {mean:.4g}, {abs(mean - value) / sd:.1f} of its sd away"
    )
    remedy = "Check the measurement, its units and its stated error, and then the prior."
    return [Doubt("prior", finding, remedy, size > STRONG)]


def _can_conflict(campaign: Campaign, unknown: Unknown) -> bool:
    """Specimens that scatter less than was expected are no danger, and no fault of the prior."""
    side = np.sign(unknown.scores.mean())
    if side < 0 and is_spread(campaign, unknown.name):
        return False
    return bool(side) and has_tail(unknown.prior, side)


def is_spread(campaign: Campaign, name: str) -> bool:
    """Whether that unknown is a population's `sigma`."""
    return name in campaign.populations and name.startswith(
        f"{campaign.populations[name][0]}_sigma"
    )


def _moved(unknown: Unknown) -> str:
    score = unknown.scores.mean()
    return (
        f"they put it at {unknown.values.mean():.4g}, {abs(score):.1f} sd "
        f"{'above' if score > 0 else 'below'} the centre of {stated(unknown.prior)}"
    )


def _of_hyperprior(campaign: Campaign, unknown: Unknown) -> Doubt:
    finding = (
        f"the population of {campaign.populations[unknown.name][0]} contradicts its specimens, "
        f"which conflict with the prior of {unknown.name}: {_moved(unknown)}"
    )
    return Doubt("population", finding, REMEDY, is_grave=True)


def _jointly(unknowns: Sequence[Unknown], threshold: float) -> list[Doubt]:
    """The surprises along the posterior's principal axes are independent, so their squares add."""
    if len(unknowns) < 2:
        return []
    scores = np.column_stack([each.scores for each in unknowns])
    variances, axes = np.linalg.eigh(np.cov(scores.T))
    learnt = axes[:, variances < 1 - LEAST_LEARNT]
    if not learnt.size:
        return []
    chance = chdtrc(learnt.shape[1], np.sum(surprise(scores @ learnt) ** 2))
    if (size := -ndtri(max(chance, 1e-300) / 2)) < threshold:
        return []
    moves = np.abs(scores.mean(0))
    most = [unknowns[i] for i in np.argsort(-moves) if moves[i] > 0.4 * moves.max()]
    values = listed(f"{each.label} at {each.values.mean():.4g}" for each in most)
    finding = (
        f"the readings conflict with the priors taken together: they put {values}, which is as "
        f"unlikely as one value {size:.1f} sd from its prior"
    )
    return [Doubt("prior", finding, REMEDY, size > STRONG)]
