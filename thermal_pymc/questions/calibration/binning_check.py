"""Dense traces' statistics: checked at the posterior, and made the same for models that are rivals.

The points at which the model is read are chosen over the priors. The posterior may lie where the
trace bends elsewhere, so the statistics are computed again there from every reading.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import TypeVar

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.networks.binned.covariance import Binned, TraceKey
from thermal_pymc.networks.binned.examples import traces_at
from thermal_pymc.networks.binned.reduction import Reduction, exact_reduction
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.influence import WORTH_REFINING
from thermal_pymc.study.experiment import thinned

_SOLVES = 8
Posterior = TypeVar("Posterior")


def refined(
    campaign: Campaign,
    posterior: Posterior,
    sample: Callable[[Campaign], Posterior],
    draws_of: Callable[[Campaign, Posterior], Draws],
) -> tuple[Campaign, Posterior]:
    """The `campaign` and its `posterior`, sampled again with more points if theirs err there.

    The points are first fitted to the posterior's traces. If they fail again, the model is read at
    every reading, which is exact. The statistics never change, so evidences stay comparable.
    """
    for is_last in (False, True):
        if not _approximated(campaign):
            break
        draws = draws_of(campaign, posterior)
        if binning_influence(campaign, draws) <= WORTH_REFINING:
            break
        covariance, reductions = _binned(campaign), {}
        for (index, name), fitted in _fitted_traces(campaign, draws):
            statistics = covariance.members[index].traces[name].reduction.statistics
            reductions[index, name] = (
                exact_reduction(statistics)
                if is_last
                else covariance.reducer(index, name).reduction(statistics, fitted)
            )
        campaign = _with_reductions(campaign, reductions)
        posterior = sample(campaign)
    return campaign, posterior


def binning_influence(campaign: Campaign, draws: Draws) -> float:
    """The most standard deviations by which reading the model at few points moves any answer.

    That is the length of all statistics' errors, in units of their covariance, as an RMS over a few
    `draws` of every free variable.
    """
    terms = {name: np.median(draws[name]) for name in campaign.errors.priors}
    total = 0.0
    for (index, name), fitted in _fitted_traces(campaign, draws):
        covariance = _binned(campaign)
        trace = covariance.members[index].traces[name]
        errors = trace.binned(fitted[:, trace.reduction.quadrature.picks])
        errors = errors - fitted @ trace.summary.T
        total += np.square(errors @ covariance.whitening(index, name, terms).T).sum(1).mean()
    return float(np.sqrt(total))


def with_common_statistics(campaigns: Sequence[Campaign]) -> list[Campaign]:
    """Rivals' campaigns, with statistics that keep what the readings tell of every one of them.

    Each model would choose its own, and evidences compare only if they are of the same numbers.
    With no dense trace, the campaigns themselves are returned.
    """
    reducers = [
        {
            (fitted.index, name): reducer
            for fitted in campaign.covariance.fitted
            for name in fitted.rows
            if (reducer := _binned(campaign).reducer(fitted.index, name)).is_dense
        }
        for campaign in campaigns
    ]
    if len({tuple(len(reducer.times) for reducer in own.values()) for own in reducers}) > 1:
        raise InputError(
            "the rivals split the readings into experiments and sensors in different ways; a Bayes "
            "factor needs the same"
        )
    if not reducers[0]:
        return list(campaigns)
    common = [
        alike[0].statistics([reducer.examples for reducer in alike])
        for alike in zip(*(own.values() for own in reducers), strict=True)
    ]
    return [
        _with_reductions(
            campaign, {key: own[key].reduction(each) for key, each in zip(own, common, strict=True)}
        )
        for campaign, own in zip(campaigns, reducers, strict=True)
    ]


def with_points_of(checked: Campaign, campaign: Campaign) -> Campaign:
    """`campaign`, with the statistics and points of a `checked` one of the same readings."""
    members = _binned(checked).members
    found = {(m.index, name): trace.reduction for m in members for name, trace in m.traces.items()}
    return _with_reductions(campaign, found)


def _approximated(campaign: Campaign) -> list[TraceKey]:
    """The traces for which the model is not read at every reading."""
    members = campaign.covariance.members if isinstance(campaign.covariance, Binned) else []
    return [
        (member.index, name)
        for member in members
        for name, trace in member.traces.items()
        if len(trace.points) < len(trace.times)
    ]


def _fitted_traces(campaign: Campaign, draws: Draws) -> Iterator[tuple[TraceKey, np.ndarray]]:
    """For each of those, the model at a few draws × every reading."""
    few = {name: values[thinned(len(values), _SOLVES)] for name, values in draws.items()}
    for index, name in _approximated(campaign):
        member = _binned(campaign).members[index]
        model, inputs = (
            campaign.prepared.model_of(member.experiment),
            campaign.inputs_of(index, few),
        )
        traces = traces_at(model, member.experiment, name, member.traces[name].times, inputs)
        if (is_solved := np.isfinite(traces).all(1)).any():
            yield (index, name), traces[is_solved]


def _with_reductions(campaign: Campaign, reductions: Mapping[TraceKey, Reduction]) -> Campaign:
    other = copy(campaign)
    other.covariance = _binned(campaign).with_reductions(reductions)
    vars(other).pop("model", None)  # It was built on the old points, and is built again on demand.
    return other


def _binned(campaign: Campaign) -> Binned:
    assert isinstance(campaign.covariance, Binned)
    return campaign.covariance
