"""The model and its errors in one experiment, at draws of the posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from thermal_pymc.errors import InputError
from thermal_pymc.inference.coordinates import specimen_at
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Departure, Draws, Simulation
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.meshing import whole_case
from thermal_pymc.study.prepared import baseline_of
from thermal_pymc.study.sensor import shown

_LEAST_ROWS = 1200  # from which a band's ends are taken


def new_inputs(
    campaign: Campaign, conditions: Experiment, draws: Draws, rng: np.random.Generator
) -> dict[str, Any]:
    """For each of `draws`, the inputs of a new specimen in `conditions`.

    What was learnt is taken from the draw. The rest comes from its population or its prior.
    """
    count, fresh = len(next(iter(draws.values()))), {}
    inputs: dict[str, Any] = dict(conditions.inputs)
    for name, prior in conditions.priors.items():
        if name in campaign.stated and name not in conditions.own:
            inputs[name] = draws[name]
        else:
            is_known = campaign.knows_population(name, prior)
            fresh[name] = prior if is_known else replace(prior, hyper=(), stated=())
    scores = {name: rng.permutation(even_scores(count)) for name in fresh}
    return inputs | specimen_at(campaign, fresh, draws, scores)


def inputs_at(inputs: Mapping[str, Any], picks: np.ndarray) -> dict[str, Any]:
    """At some of their draws. An input that is known stays one number."""
    return {name: v[picks] if np.size(v) > 1 else v for name, v in inputs.items()}


def typical_of(inputs: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(np.median(values)) for name, values in inputs.items()}


def meshed_for(
    model: ForwardModel,
    conditions: Experiment,
    specimens: Sequence[Mapping[str, float]],
    keeps_peaks: bool = True,
) -> ForwardModel:
    """A built-in model, on a mesh and steps that suit those inputs in `conditions`.

    The study's own mesh was made for the priors, which the data may have left far behind. If it
    `keeps_peaks`, the extremes on its `fine_times` are the true ones, to within its tolerance, at
    each place of `conditions`, even if they come before the first of its times.
    """
    if not isinstance(model, Conduction):
        return model
    cases = [whole_case(conditions, inputs) for inputs in specimens]
    return replace(model, keeps_early_peaks=keeps_peaks).resolved(cases)


def simulate(
    campaign: Campaign,
    model: ForwardModel,
    experiment: Experiment,
    inputs: Mapping[str, Any],
    times: Mapping[str, np.ndarray],
    count: int,
) -> Simulation:
    """Every sensor in `times`, from one solve for each of `count` draws."""
    inputs = {name: np.resize(value, count) for name, value in inputs.items()}
    probes = [experiment.sensors[name].probe(model, inputs, at) for name, at in times.items()]
    ends = np.cumsum([len(at) for at in times.values()])[:-1]
    traces = np.split(shown(model, inputs, probes, np), ends, axis=-1)
    prepared, outline, typical = campaign.prepared, model, {n: v[:1] for n, v in inputs.items()}
    if model is prepared.models.get(experiment.load):
        outline, typical = prepared.outlines[experiment.load], dict(experiment.nominal)
    baselines = {
        name: baseline_of(prepared.study, outline, experiment, name, typical) for name in times
    }
    return Simulation(
        experiment, model, inputs, times, dict(zip(times, traces, strict=True)), baselines
    )


def summarised(
    model: np.ndarray, departure: Departure, level: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The reading's mean, sd and band at each time, from draws × times of the model and its error.

    Draws at which the model failed are left out.
    """
    is_solved = np.isfinite(model + departure.mean).all(1)
    if not is_solved.any():
        raise InputError("the model fails at every draw in these conditions; check them")
    centre = (model + departure.mean)[is_solved]
    sd = np.broadcast_to(departure.sd, model.shape)[is_solved]
    repeats = -(-_LEAST_ROWS // (2 * len(centre)))
    # Each draw meets evenly spread scores and their mirror images, which steadies the quantiles.
    scores = rng.permutation(even_scores(repeats * len(centre))).reshape(repeats, -1, 1)
    readings = (centre + sd * np.concatenate([scores, -scores])).reshape(-1, model.shape[1])
    lower, upper = np.quantile(readings, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return {
        "mean": centre.mean(0),
        "sd": np.sqrt(centre.var(0) + np.mean(sd**2, 0)),
        "lower": lower,
        "upper": upper,
    }


def even_scores(count: int) -> np.ndarray:
    return ndtri((np.arange(count) + 0.5) / count)
