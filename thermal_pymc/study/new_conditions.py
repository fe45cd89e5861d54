"""The conditions of a prediction, read as an experiment's are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.inputs import InputReader, Inputs, named_inputs
from thermal_pymc.study.instruments import Instruments
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.sensor import Sensor
from thermal_pymc.study.study import Study
from thermal_pymc.study.tables import Tables

_MOST_USUAL_TIMES = 400


def read_conditions(
    prepared: PreparedStudy,
    is_own: Callable[[Experiment], Any],
    inputs: Mapping[str, Any],
    sensors: Any,
    times: Any,
    like: Sequence[Experiment],
) -> Experiment:
    """The arguments are those of `Calibration.predict`, for one test.

    What they leave out is taken from the experiments in `like`, if all of those agree on it.
    `is_own` gives the inputs that are an experiment's own.
    """
    study, known = prepared.study, _sensors(like)
    if sensors is None or isinstance(sensors, str):
        sensors = known if sensors is None else [sensors]
    if not isinstance(sensors, Mapping) or sensors is known:
        sensors = {name: {} for name in sensors}
    written = {
        "inputs": {name: _as_keys(value) for name, value in inputs.items()},
        "sensors": dict(sensors),
        "times": [] if times is None else np.atleast_1d(np.asarray(times, object)).tolist(),
    }
    with at_place("predict"):
        keys = schema.parsed(schema.PredictionSection, written)
        if not keys.sensors or (times is not None and not keys.times):
            raise InputError(f"there is nothing to predict; give `sensors` and `{study.axis}s`")
        templates = {
            name: _template(study, name, keys.sensors[name], known) for name in keys.sensors
        }
        asked = np.unique([magnitude(time, study.time_unit) for time in keys.times])
    source = InputReader(
        study.model,
        study.keys.inputs,
        named_inputs(study.keys),
        Tables(study.folder),
        study.time_unit or "s",
        _agreed(study, like, is_own),
        units=dict(study.input_units),
    )
    units = study.temperature_unit, study.time_unit or "s"
    reader = Reader(source, Instruments(study.model, *units, study.axis == "time"))
    found = {name: sensor for name, sensor in templates.items() if sensor}
    conditions = reader.conditions("predict", keys.inputs, keys.sensors, asked, found)
    return conditions if len(asked) else conditions.at(_usual_times(prepared, conditions, like))


def _as_keys(value: Any) -> Any:
    """A Series indexed by time is a history."""
    if isinstance(value, pd.Series):
        return {"times": value.index.tolist(), "values": value.tolist()}
    return value


def _sensors(experiments: Sequence[Experiment]) -> dict[str, list[Sensor]]:
    found: dict[str, list[Sensor]] = {}
    for sensor in (sensor for each in experiments for sensor in each.sensors.values()):
        found.setdefault(sensor.name, []).append(sensor)
    return found


def _template(
    study: Study, name: str, written: schema.SensorSection, known: Mapping[str, list[Sensor]]
) -> Sensor | None:
    """The study's sensor of that name. A new one has the first sensor's error, and no lag."""
    needs_depth = study.model.sensors is None and written.depth is None
    if name in known:
        first, *others = known[name]
        places = {sensor.depth_input or sensor.depth for sensor in (first, *others)}
        if needs_depth and len(places) > 1:
            raise InputError(
                f"{name!r} is at different depths in the experiments; give its `depth`"
            )
        if written.lag is None and any(sensor.lag != first.lag for sensor in others):
            raise InputError(f"{name!r} has different lags in the experiments; give its `lag`")
        return first
    if needs_depth:
        remedy = f", or {suggestion(name, known)}" if known else ""
        raise InputError(f"the study has no sensor {name!r}; give its `depth`{remedy}")
    first_sensors = (sensors[0] for sensors in known.values())
    return next((replace(sensor, lag=0.0, depth_input=None) for sensor in first_sensors), None)


def _agreed(
    study: Study, experiments: Sequence[Experiment], is_own: Callable[[Experiment], Any]
) -> Inputs:
    """The inputs that are the same in all of `experiments`, and those of their sensors."""
    agreed = Inputs()
    for each in experiments:
        for name, value in each.inputs.items():
            is_same = all(other.inputs.get(name) == value for other in experiments)
            if name not in agreed.values and (is_same or name not in study.model.inputs):
                agreed.values[name] = value
                agreed.own |= {name} & set(is_own(each))
    if experiments:
        load = experiments[0].load
        kept = [
            pair for pair in load.histories if all(pair in e.load.histories for e in experiments)
        ]
        agreed.load = replace(load, histories=tuple(kept))
        agreed.records = {n: r for n, r in experiments[0].records.items() if n in dict(kept)}
    return agreed


def _usual_times(
    prepared: PreparedStudy, conditions: Experiment, like: Sequence[Experiment]
) -> np.ndarray:
    """The whole of a history that no experiment had, or else the times that were read."""
    same_load = [each for each in like if each.load == conditions.load]
    if not same_load and conditions.records:
        return np.linspace(0, min(record.last for record in conditions.records.values()), 401)
    rows = [prepared.rows(each, name).time for each in same_load or like for name in each.traces]
    if not rows:
        raise InputError("predict: the study has no readings to take them from; give `times`")
    times = np.unique(np.concatenate(rows))
    return times[thinned(len(times), _MOST_USUAL_TIMES)]
