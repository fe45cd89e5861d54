"""A solver that answers for itself: checked at the posterior, and refined there if it errs.

The first mesh suits the priors' centre, and a tolerance that knows nothing of the noise. Precise
readings of a large rise need a finer one. A simulator's outputs are interpolated, which is checked
too, but only its user can give more of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from thermal_pymc.inference.results.stack import Result
from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.campaign import Campaign, calibration_campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.influence import WORTH_REFINING, Tally, responses
from thermal_pymc.questions.calibration.sampling import thinned_draws
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.sensor import Sensor

DRAWS = 2000
_MOST_REFINEMENTS = 3
_AIM = 0.08  # the influence that a refinement aims for
# A solve costs about 1 / tolerance, so one finer than this would take hours to sample.
_LEAST_TOLERANCE = 1e-5


def refined(
    prepared: PreparedStudy,
    sample: Callable[[Campaign, int], Result],
    campaign_of: Callable[[PreparedStudy], Campaign] = calibration_campaign,
) -> tuple[Campaign, Result]:
    """`sample` is given each campaign in turn, with the number of refinements so far."""
    for count in range(_MOST_REFINEMENTS + 1):
        idata = sample(campaign := campaign_of(prepared), count)
        if count == _MOST_REFINEMENTS or not isinstance(prepared.study.model, Conduction):
            break
        draws = thinned_draws(campaign, idata, DRAWS)
        if (influence := solver_influence(campaign, draws)) <= WORTH_REFINING:
            break
        if (finer := _meshed_again(campaign, draws, _AIM / influence)) is None:
            break
        prepared = finer
    return campaign, idata


def solver_influence(campaign: Campaign, draws: Draws) -> float:
    """By how many standard deviations a mesh, or interpolating outputs, moves the posterior."""
    tally = Tally(campaign)
    for fitted in (each for each in campaign.covariance.fitted if each.rows):
        experiment, means = fitted.experiment, _means(campaign, fitted.index, draws)
        errors = {
            name: _errors(
                campaign.prepared.model_of(experiment), experiment.sensors[name], means, t
            )
            for name, t in campaign.covariance.points(fitted.index).items()
        }
        if not any(each.any() for each in errors.values()):
            continue
        shifts = np.zeros(len(experiment.priors))
        for name, _, whitened, slopes in responses(campaign, draws, fitted.index):
            tally.add_trace(errors[name] ** 2, whitened(errors[name]) ** 2)
            shifts += whitened(errors[name]) @ slopes
        tally.add_experiment(experiment, shifts * _weights(campaign, draws, fitted.index))
    return tally.size(tally.experiments).influence


def _weights(campaign: Campaign, draws: Draws, index: int) -> np.ndarray:
    """What turns the shift of each of an experiment's unknowns into that of an answer.

    One of several specimens' own values matters through their mean, whose sd is at least their
    scatter over the root of their number. That may be far more than the sd of each.
    """
    weights = []
    for name in campaign.study.experiments[index].priors:
        indices = list(campaign.specimens.get(name, ()))
        if index in indices and len(indices) > 1:
            values = draws[campaign.variable_of(name)]  # draws × specimens
            of_mean = values.std(1).mean() / len(indices) ** 0.5
            weights.append(min(values[:, indices.index(index)].std() / of_mean, 1.0))
        else:
            weights.append(1.0)
    return np.array(weights)


def _errors(
    model: ForwardModel, sensor: Sensor, inputs: Mapping[str, float], times: np.ndarray
) -> np.ndarray:
    if not isinstance(model, Conduction):
        return model.interpolation_errors(inputs, sensor.depth, times)
    finer, own = (sensor.shown(each, inputs, times)[0] for each in (model.halved(), model))
    return RICHARDSON * (finer - own)


def _meshed_again(campaign: Campaign, draws: Draws, share: float) -> PreparedStudy | None:
    """For the posterior's means, with that `share` of the present error. None if that is no finer.

    The conditions that have no readings keep the mesh that they need, too.
    """
    study, models = campaign.study, dict(campaign.prepared.models)
    for load, model in models.items():
        tested = [
            each.case(_means(campaign, index, draws))
            for index, each in enumerate(study.experiments)
            if each.load == load
        ]
        if not (tested and isinstance(model, Conduction)):
            continue
        untested = [e.case() for e in study.conditions[len(study.experiments) :] if e.load == load]
        # A mesh comes out with about half of the error that its tolerance allows.
        wanted = min(2 * share * model.relative_error(tested), model.tolerance)
        first = study.model.under(load)
        assert isinstance(first, Conduction)
        finer = replace(first, tolerance=max(wanted, min(_LEAST_TOLERANCE, model.tolerance)))
        finer = finer.resolved(tested + untested)
        if finer.relative_error(tested) < 0.8 * model.relative_error(tested):
            models[load] = finer
    if models == campaign.prepared.models:
        return None
    return replace(campaign.prepared, models=models)


def _means(campaign: Campaign, index: int, draws: Draws) -> dict[str, float]:
    return {name: float(np.mean(v)) for name, v in campaign.inputs_of(index, draws).items()}
