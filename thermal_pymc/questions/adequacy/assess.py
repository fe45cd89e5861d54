"""The probability that the model's error is within a stated size, over the whole campaign.

This is the interval hypothesis of SAND2005-5980, its Eq. 10, with the error inferred together with
the inputs. The error is the worst trace's RMS. Its draws are half lenient and half strict, as
`trace_error` has those, and are weighted so that the prior odds are even:

    odds = (posterior within / posterior beyond) / (prior within / prior beyond)
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.networks.binned.block import Block, Member
from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.adequacy.imitation import imitated
from thermal_pymc.questions.adequacy.posterior import posterior_about
from thermal_pymc.questions.adequacy.result import Adequacy, ErrorSize
from thermal_pymc.questions.adequacy.trace_error import TraceError, Views
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.questions.simulation import even_scores, inputs_at, simulate
from thermal_pymc.study.experiment import thinned
from thermal_pymc.study.measurement import Size
from thermal_pymc.tensors.threads import one_blas_thread

_DRAWS = 1000
_AT_EVERY_READING = 32  # draws whose mean is the fitted model
_FALSE_ALARMS = 0.02  # the most often that one of a sensor's traces stands out by chance


class _Judged(NamedTuple):
    """One trace's error in the terms of the stated size, of which one is that many `degrees`."""

    experiment: str
    sensor: str
    degrees: float
    rise: float
    excess_scatter: float
    posterior: Views
    prior: Views


def adequacy_of(inquiry: Inquiry, size: Size) -> Adequacy:
    if not inquiry.study.experiments:
        raise InputError("there is nothing to validate against; add `experiments`")
    posterior, rng = posterior_about(inquiry, size), np.random.default_rng([inquiry.seed, 7])
    with one_blas_thread():
        traces = list(_judged(posterior.campaign, posterior.thinned(_DRAWS), size, rng))
    by_sensor: dict[str, list[_Judged]] = {}
    for trace in traces:
        by_sensor.setdefault(trace.sensor, []).append(trace)
    groups = [_worst_alike(own) for own in by_sensor.values()]
    groups.sort(key=lambda group: -_pooled([each.posterior for each in group]).lenient.mean())
    after = _of_worst_sensor([[each.posterior for each in group] for group in groups])
    before = _of_worst_sensor([[each.prior for each in group] for group in groups])
    weights, mcse = _for_even_odds(after <= size.amount, before <= size.amount)
    sensors = [
        {"sensor": group[0].sensor, "experiment": group[0].experiment}
        | _row(group[0], _pooled([each.posterior for each in group]))
        for group in groups
    ]
    rows = [
        {"experiment": each.experiment, "sensor": each.sensor} | _row(each, each.posterior)
        for each in traces
    ]
    worst_first = pd.DataFrame(sensors).set_index("sensor").sort_values("mean", ascending=False)
    tables = worst_first, pd.DataFrame(rows)
    noisy = {each.sensor: each.excess_scatter for each in traces if each.excess_scatter}
    return Adequacy(size, after.ravel(), weights.ravel(), mcse, *tables, noisy, posterior)


def stated_adequacy(inquiry: Inquiry) -> Adequacy:
    """At the size that the study states."""
    assert inquiry.study.joint
    return adequacy_of(inquiry, inquiry.study.joint)


def objection_to_model(inquiry: Inquiry) -> str | None:
    """Why no design may be passed on this model. A study that states no size raises none."""
    if not (inquiry.study.joint and inquiry.study.experiments):
        return None
    adequacy = inquiry.once(stated_adequacy)
    if adequacy.verdict is None:
        return f"the model could not be judged: {adequacy.failure}"
    if adequacy.verdict == "rejected":
        return "the experiments reject the model, whose error is over the size that matters"
    return None


def _judged(
    campaign: Campaign, draws: Draws, size: Size, rng: np.random.Generator
) -> Iterator[_Judged]:
    covariance = campaign.covariance
    assert isinstance(covariance, Binned)
    unlearnt = {name: p.at_scores(_scores(rng)) for name, p in campaign.errors.priors.items()}
    prior_weights = covariance.terms.weights(unlearnt, np) + np.zeros((_DRAWS, 1))
    luck = _scores(rng)
    errors = {
        (member.experiment.name, sensor): error
        for member in covariance.members
        if member.traces
        for sensor, error in _errors_of(campaign, member, draws, luck, rng)
        # A sensor that never moves has no rise to take a share of.
        if error.rise or not size.relative
    }
    units = [error.rise if size.relative else 1.0 for error in errors.values()]
    taken = imitated(list(errors.values()), units)
    for (names, error), degrees, part in zip(errors.items(), units, taken, strict=True):
        allowed = size.amount * degrees
        after, before = error.posterior(allowed, part), error.prior(allowed, prior_weights)
        scaled = (Views(*(view / degrees for view in each)) for each in (after, before))
        yield _Judged(*names, degrees, error.rise, error.excess_scatter, *scaled)


def _errors_of(
    campaign: Campaign, member: Member, draws: Draws, luck: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, TraceError]]:
    experiment, traces = member.experiment, member.traces
    model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(member.index, draws)
    points = {name: trace.points for name, trace in traces.items()}
    shown = simulate(campaign, model, experiment, inputs, points, _DRAWS).shown
    some = inputs_at(inputs, thinned(_DRAWS, _AT_EVERY_READING))
    times = {name: trace.times for name, trace in traces.items()}
    fitted = simulate(campaign, model, experiment, some, times, _AT_EVERY_READING).shown
    values = {name: np.asarray(v)[..., None] for name, v in {**draws, **inputs}.items()}
    block = Block(model, [member], Parts(campaign.errors))
    weights = block.weights(values, np)[:, 0]  # draws × series × parts
    unknowns: dict[Hashable, np.ndarray] = {
        (name, member.index) if name in member.own else name: inputs[name]
        for name in experiment.priors
    }
    for series, (name, trace) in enumerate(traces.items()):
        statistics, mean = trace.binned(shown[name]), fitted[name].mean(0)
        yield name, TraceError(trace, weights[:, series], statistics, unknowns, mean, luck, rng)


def _scores(rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(even_scores(_DRAWS))


def _worst_alike(traces: Sequence[_Judged]) -> list[_Judged]:
    """One sensor's worst trace first, and then those whose errors cannot be told from its own."""
    group = sorted(traces, key=lambda trace: -trace.posterior.lenient.mean())
    least = np.quantile(group[0].posterior.lenient, _FALSE_ALARMS / len(group))
    while len(group) > 1 and _pooled([each.posterior for each in group]).lenient.mean() < least:
        group.pop()
    return group


def _pooled(group: Sequence[Views]) -> Views:
    """The lenient view takes the first trace to be worst by chance, and the strict one does not."""
    return Views(np.sqrt(np.mean([each.lenient**2 for each in group], 0)), group[0].strict)


def _of_worst_sensor(groups: Sequence[Sequence[Views]]) -> np.ndarray:
    """Views × draws. Likewise, only the strict view lets another sensor be worse than the first."""
    sensors = [_pooled(group) for group in groups]
    return np.array([sensors[0].lenient, np.max([each.strict for each in sensors], 0)])


def _for_even_odds(after: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, float]:
    """A weight for each posterior draw, and the Monte Carlo error of the resulting probability.

    `after` and `before` are views × draws of whether the error is within the size.
    """
    prior = np.clip(before.mean(), 1 / _DRAWS, 1 - 1 / _DRAWS)
    weights, share = np.where(after, 1 - prior, prior), after.mean()
    # P = share (1 − prior) / total, whose derivatives give its error to first order.
    errors = (
        prior * (1 - prior) * max(mean_error(after.mean(0, keepdims=True)), 1 / _DRAWS),
        share * (1 - share) * before.mean(0).std() / np.sqrt(_DRAWS),
    )
    return weights, float(np.hypot(*errors) / weights.mean() ** 2)


def _row(worst: _Judged, views: Views) -> dict[str, float]:
    error = ErrorSize.of(np.concatenate(views))
    degrees = error.mean * worst.degrees
    return error._asdict() | {"degrees": degrees, "share": degrees / (worst.rise or np.nan)}
