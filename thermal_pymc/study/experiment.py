"""One test of one specimen, with everything converted to the model's units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.interface import Case
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.measurement import Measurement, MeasurementError


@dataclass(frozen=True)
class Sensor:
    """`depth` is the sensor's nominal place in the model."""

    name: str
    depth: float
    error: MeasurementError

    @property
    def depth_input(self) -> str:
        return depth_input(self.name)

    def place(self, inputs: Mapping[str, Any]) -> Any:
        return inputs.get(self.depth_input, self.depth)


@dataclass(frozen=True)
class Reading:
    sensor: Sensor
    time: float
    value: float


@dataclass(frozen=True)
class Experiment:
    """`readings` has one dimension, `reading`, with coordinates `sensor` and `time`.

    `own` names the inputs with priors whose values are this specimen's alone.
    """

    name: str
    inputs: Mapping[str, float | Prior]
    measured: Mapping[str, Measurement]
    sensors: Mapping[str, Sensor]
    readings: xr.DataArray = field(repr=False)
    source: str
    own: frozenset[str] = frozenset()
    regime: str = "validation"

    @property
    def held_out(self) -> np.ndarray:
        """Which readings a calibration does not see."""
        if "held_out" in self.readings.coords:
            return self.readings.held_out.values
        return np.zeros(self.readings.size, bool)

    @cached_property
    def table(self) -> pd.DataFrame:
        columns = {name: self.readings[name].values for name in ("sensor", "time")}
        values = {"observed": self.readings.values, "held_out": self.held_out}
        return pd.DataFrame({"experiment": self.name} | columns | values)

    @cached_property
    def traces(self) -> dict[str, pd.DataFrame]:
        return dict(iter(self.table.groupby("sensor", sort=False)))

    def case(self, inputs: Mapping[str, float] | None = None) -> Case:
        """At `inputs`, by default the nominal ones. A long trace is thinned."""
        inputs = self.nominal | dict(inputs or {})
        times = [t.time.to_numpy()[thinned(len(t), 200)] for t in self.traces.values()]
        places = [self.sensors[name].place(inputs) for name in self.traces]
        return Case(inputs, np.repeat(places, list(map(len, times))), np.concatenate(times))

    @property
    def priors(self) -> dict[str, Prior]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Prior)}

    @property
    def nominal(self) -> dict[str, float]:
        """The inputs of the prediction: measured values, else prior means."""
        return nominal_inputs(self.inputs, self.measured)

    def __iter__(self) -> Iterator[Reading]:
        columns = self.readings.sensor.values, self.readings.time.values, self.readings.values
        for sensor, time, value in zip(*columns, strict=True):
            yield Reading(self.sensors[sensor], float(time), float(value))

    def reading(self, sensor: str | None, time: float | None) -> Reading:
        """The one reading of `sensor` at `time`. Either may be None where there is no choice."""
        if sensor is None and len(self.sensors) == 1:
            [sensor] = self.sensors
        if sensor not in self.sensors:
            remedy = suggestion(sensor, self.sensors)
            raise InputError(f"experiment {self.name!r} has no sensor {sensor!r}; {remedy}")
        trace = [reading for reading in self if reading.sensor.name == sensor]
        if time is None:
            found = [reading for reading in trace if reading.time > 0]
        else:
            found = [reading for reading in trace if np.isclose(reading.time, time, 1e-9, 0)]
        if len(found) == 1:
            return found[0]
        place = f"sensor {sensor!r} of experiment {self.name!r}"
        if time is None:
            raise InputError(f"{place} has {len(found)} readings; choose one with time=")
        nearest = min(trace, key=lambda reading: abs(reading.time - time)).time
        raise InputError(f"{place} has no reading at {time:g} s; the nearest is at {nearest:g} s")


def depth_input(sensor: str) -> str:
    """The name of the input that an uncertain depth becomes."""
    return "depth_" + sensor.replace("/", "\N{DIVISION SLASH}")


def thinned(count: int, most: int) -> np.ndarray:
    """Evenly spread indices, which include the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def nominal_inputs(
    inputs: Mapping[str, float | Prior], measured: Mapping[str, Measurement]
) -> dict[str, float]:
    means = {name: v.mean if isinstance(v, Prior) else v for name, v in inputs.items()}
    return means | {name: measurement.value for name, measurement in measured.items()}
