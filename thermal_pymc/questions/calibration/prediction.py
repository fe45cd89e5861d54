"""What a calibrated model predicts of a test that has not been run."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Departure, Draws, Simulation, surrogate_variance
from thermal_pymc.questions import extrapolation
from thermal_pymc.questions.simulation import (
    meshed_for,
    new_inputs,
    simulate,
    summarised,
    typical_of,
)
from thermal_pymc.study import calling
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.preparation import direct_model, untrained
from thermal_pymc.study.prepared import PreparedStudy, covered, span_fault
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.training import simulator_runner

# Beyond a surrogate's runs the simulator itself is run, at so many draws.
_COSTLY_DRAWS = 64
_INTERPOLATION_TOLERANCE = 0.005  # of the range of the temperatures


def predict_conditions(
    campaign: Campaign,
    conditions: Experiment,
    thin: Callable[[int], Draws],
    count: int,
    level: float,
    rng: np.random.Generator,
    clamps: bool = False,
) -> xr.Dataset:
    """Over sensor and time. `thin` gives that many draws of the posterior.

    If it `clamps`, a time outside a sensor's outputs takes the nearest and is not refused.
    """
    prepared, asked = campaign.prepared, np.unique(conditions.table.time)
    draws = thin(count)
    inputs = new_inputs(campaign, conditions, draws, rng)
    if (model := _surrogate_that_serves(prepared, conditions, inputs)) is None:
        if prepared.surrogates:
            draws = thin(count := min(count, _COSTLY_DRAWS))
            inputs = new_inputs(campaign, conditions, draws, rng)
        model = _model_itself(prepared, conditions, inputs, count)
    for name in conditions.sensors if not clamps else ():
        if not covered(model, conditions, name, asked).all():
            raise InputError(span_fault(model, conditions, name))
    times = {
        name: _with_the_past(prepared, model, conditions, name, asked)
        for name in conditions.sensors
    }
    simulation = simulate(campaign, model, conditions, inputs, times, count)
    bare = {n: replace(s, lag=0.0, gain_input=None) for n, s in conditions.sensors.items()}
    true = simulation
    if bare != conditions.sensors:
        true = simulate(campaign, model, replace(conditions, sensors=bare), inputs, times, count)
    failed = np.any([~np.isfinite(each).all(1) for each in simulation.shown.values()], axis=0)
    if failed.all():
        raise InputError("the model fails at every draw in these conditions; check them")
    rows = []
    for name, departure in campaign.covariance.departures(simulation, draws, rng, None).items():
        columns = summarised(simulation.shown[name], departure, level, rng)
        columns |= _model_alone(true, name, failed, level, rng)
        columns["discrepancy"] = departure.mean[~failed].mean(0)
        picks = np.searchsorted(times[name], asked)
        rows.append({key: values[picks] for key, values in columns.items()})
    dims = "sensor", campaign.study.axis
    data = {key: (dims, np.array([row[key] for row in rows])) for key in rows[0]}
    result = xr.Dataset(data, dict(zip(dims, (list(times), asked), strict=True)))
    reached = [float(result["model"].min()), float(result["model"].max())]
    passed = extrapolation.temperatures_reached(campaign.study, model, conditions, inputs)
    beyond = extrapolation.in_words(
        extrapolation.extrapolation(campaign.study, conditions, [*reached, *passed])
    )
    outside = [
        f"The surrogate is unchecked here: {r}." for r in model.outside_domain(simulation.inputs)
    ]
    doubts = outside + _held(campaign, conditions)
    doubts += _solver_doubts(model, conditions, inputs, [*reached, *passed])
    if failed.any():
        doubts.append(f"The model failed on {failed.mean():.1%} of the draws, which are left out.")
    for doubt in doubts:
        warnings.warn(doubt, RuntimeWarning, stacklevel=3)
    return result.assign_attrs(extrapolated=int(bool(beyond or outside)), flags=beyond + doubts)


def _model_alone(
    true: Simulation, sensor: str, failed: np.ndarray, level: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """What the simulator would give. A surrogate knows that only to within its own error."""
    alone = true.shown[sensor][~failed]
    error_sd = np.broadcast_to(surrogate_variance(true, sensor) ** 0.5, true.shown[sensor].shape)
    if error_sd.any():
        band = summarised(alone, Departure(np.zeros(1), error_sd[~failed]), level, rng)
        sd, lower, upper = band["sd"], band["lower"], band["upper"]
    else:
        sd, (lower, upper) = alone.std(0), np.quantile(alone, [(1 - level) / 2, (1 + level) / 2], 0)
    return {"model": alone.mean(0), "model_sd": sd, "model_lower": lower, "model_upper": upper}


def _surrogate_that_serves(
    prepared: PreparedStudy, conditions: Experiment, inputs: Mapping[str, Any]
) -> ForwardModel | None:
    """The calibration's surrogate, if it spans the conditions or there is nothing else."""
    model = prepared.models.get(conditions.load)
    training = prepared.trainings.get(conditions.load)
    if not isinstance(model, Emulated) or not (training or prepared.study.is_bare):
        return None
    if not (training and training.runner):
        for name in model.emulator.fixed:
            model.emulator.check_fixed(name, inputs[name])
        return model
    times = conditions.table.time.to_numpy()
    for name, sensor in conditions.sensors.items():
        has_place = sensor.depth in model.places.values() and not sensor.depth_input
        if not has_place or (sensor.lag and model.output_times(sensor.depth)[0] > 0):
            return None
        if not covered(model, conditions, name, times).all():
            return None
    return None if model.outside_domain(inputs) else model


def _model_itself(
    prepared: PreparedStudy, conditions: Experiment, inputs: Mapping[str, Any], count: int
) -> ForwardModel:
    """A solver meshed for these conditions, a function to call, or runs at `inputs`."""
    study, model = prepared.study, prepared.study.model.under(conditions.load)
    if not isinstance(model, Simulator):
        end = max(conditions.table.time.max(), 1e-9)
        whole = conditions.at(np.union1d(conditions.table.time, np.linspace(0, end, 61)))
        model = _as_finely_as_fitted(model, prepared)
        return meshed_for(model, whole, [typical_of(inputs)], keeps_peaks=False)
    times = _longer_times(model, conditions.table.time.to_numpy())
    if not prepared.surrogates:
        return direct_model(model, [conditions], times)
    training = untrained(study, model, [conditions], prepared.work, True, "gp")
    if times is not None:
        longer = replace(model, keys=model.keys.model_copy(update={f"{study.axis}s": list(times)}))
        runner = simulator_runner(model, prepared.work, True, times)
        training = replace(training, original=longer, runner=runner)
    design = pd.DataFrame({name: np.resize(inputs[name], count) for name in model.inputs})
    return training.extended(design.drop_duplicates()).recorded()


def _as_finely_as_fitted(model: ForwardModel, prepared: PreparedStudy) -> ForwardModel:
    """Readings that needed a finer mesh give bands that are narrow enough to need it too."""
    if not isinstance(model, Conduction):
        return model
    solvers = [model, *(each for each in prepared.models.values() if isinstance(each, Conduction))]
    return replace(model, tolerance=min(each.tolerance for each in solvers))


def _longer_times(model: Simulator, asked: np.ndarray) -> np.ndarray | None:
    """For a function that takes its times: the stated ones, going on at their last spacing."""
    stated = np.sort(model.times or [])
    if len(stated) < 2 or asked.max() <= stated[-1] or not calling.takes_times(model):
        return None
    step = stated[-1] - stated[-2]
    count = int(np.ceil((asked.max() - stated[-1]) / step))
    if count > 1_000_000:
        raise InputError(f"{asked.max():g} is over a million of the function's steps; ask for less")
    return np.r_[stated, stated[-1] + step * np.arange(1, count + 1)]


def _with_the_past(
    prepared: PreparedStudy, model: ForwardModel, conditions: Experiment, name: str, asked: Any
) -> np.ndarray:
    """The model's error follows the largest rise so far, which may fall between the times asked."""
    outputs = model.output_times(conditions.sensors[name].depth)
    if outputs is None:
        outputs = np.linspace(0, max(asked.max(), 0), 61)
    if prepared.study.axis == "time":
        outputs = outputs[outputs <= asked.max()]
    return np.union1d(asked, outputs[thinned(len(outputs), 61)])


def _held(campaign: Campaign, conditions: Experiment) -> list[str]:
    end, study = conditions.table.time.max(), campaign.study
    records = (*study.records, *conditions.records.values())
    held = [
        f"{words}. Its nearest value is held over the gap."
        for record in records
        for gap, words in record.gaps(end, study.time_unit)
        if gap > record.longest_hold(end, 0.0)
    ]
    return held + [note for r in records for note in r.bridged(np.array([end]), study.time_unit)]


def _solver_doubts(
    model: ForwardModel, conditions: Experiment, inputs: Mapping[str, Any], reached: Sequence[float]
) -> list[str]:
    typical = typical_of(inputs)
    if not isinstance(model, Conduction):
        error = model.largest_interpolation_error(conditions.case(typical))
        doubt = f"Interpolating the model's outputs errs by about {error:.2g} here."
        return [doubt] if error > max(_INTERPOLATION_TOLERANCE * np.ptp(reached), 0.01) else []
    rise = max(abs(value - typical["initial"]) for value in reached)
    if (error := model.discretisation_error(conditions.case(typical))) <= max(
        2 * model.tolerance * rise, 0.01
    ):
        return []
    return [f"The solver's error here is {error:.2g}, over twice its tolerance."]
