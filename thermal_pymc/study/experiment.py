"""One test of one specimen, with everything converted to the model's units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.interface import Case, Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.measurement import Measurement, Size
from thermal_pymc.study.records import Record
from thermal_pymc.study.sensor import Sensor

LEFT_OUT = {"sensor": object, "time": float, "observed": float, "line": int, "reason": object}
EXCURSIONS = {"sensor": object, "start": float, "end": float, "size": float}


def no_rows(columns: Mapping[str, type]) -> pd.DataFrame:
    """An empty table with columns of these types."""
    return pd.DataFrame({name: np.empty(0, kind) for name, kind in columns.items()})


@dataclass(frozen=True)
class Reading:
    sensor: Sensor
    time: float
    value: float


@dataclass(frozen=True, eq=False)
class Experiment:
    """A test that was run or, if its readings are NaN, conditions to predict.

    Attributes
    ----------
    inputs, load
        The inputs that are numbers or have priors, and those that are histories.
    measured
        Readings of some of the inputs.
    readings
        It has one dimension, `reading`, with the coordinates `sensor` and `time`. It may also have
        `held_out`, and `sigma` where a reading has an uncertainty of its own.
    own
        The inputs with priors whose values are this specimen's alone.
    records
        Of the histories that were measured, by input.
    entry
        Its place under `[[experiments]]`, which the specimens of one table share.
    left_out
        What the table holds and `readings` does not: `sensor`, `time`, `observed`, the `line` of
        the table, and the `reason`, which is "spike", "excluded" or "code". A code is no
        temperature, so its `observed` is NaN.
    excursions
        Stretches of `readings` that look like a sensor's fault: `sensor`, the times `start` and
        `end`, and `size`, the step away from the trace in the model's degrees.
    """

    name: str
    inputs: Mapping[str, float | Prior]
    sensors: Mapping[str, Sensor]
    readings: xr.DataArray = field(repr=False)
    measured: Mapping[str, Measurement] = field(default_factory=dict)
    source: str = ""
    own: frozenset[str] = frozenset()
    regime: str = "validation"
    load: Load = field(default=Load(), repr=False)
    records: Mapping[str, Record] = field(default_factory=dict)
    entry: int = 0
    left_out: pd.DataFrame = field(default_factory=lambda: no_rows(LEFT_OUT), repr=False)
    excursions: pd.DataFrame = field(default_factory=lambda: no_rows(EXCURSIONS), repr=False)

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
        if "sigma" in self.readings.coords:
            values["sigma"] = self.readings.sigma.values
        return pd.DataFrame({"experiment": self.name} | columns | values)

    @cached_property
    def traces(self) -> dict[str, pd.DataFrame]:
        """The rows of `table` for each sensor."""
        return dict(iter(self.table.groupby("sensor", sort=False)))

    def case(self, inputs: Mapping[str, float] | None = None) -> Case:
        """At `inputs`, by default the nominal ones. A long trace is thinned."""
        inputs = self.nominal | dict(inputs or {})
        times, places = [], []
        for name, trace in self.traces.items():
            sensor, read = self.sensors[name], trace.time.to_numpy()[thinned(len(trace), 200)]
            # If the test started early, the last reading is later on the model's clock.
            times.append(np.append(read, read[-1] - sensor.delays[0]) if sensor.start else read)
            places.append(sensor.place(inputs))
        return Case(inputs, np.repeat(places, list(map(len, times))), np.concatenate(times))

    def at(self, times: np.ndarray) -> "Experiment":
        """The same conditions, to be predicted by every sensor at `times`."""
        sensors = np.repeat(list(self.sensors), len(times))
        rows = pd.DataFrame({"sensor": sensors, "time": np.resize(times, len(sensors))})
        return replace(
            self,
            readings=readings_array(rows.assign(value=np.nan)),
            left_out=no_rows(LEFT_OUT),
            excursions=no_rows(EXCURSIONS),
        )

    @property
    def priors(self) -> dict[str, Prior]:
        return {name: value for name, value in self.inputs.items() if isinstance(value, Prior)}

    @property
    def nominal(self) -> dict[str, float]:
        """The inputs of the prediction: measured values, else prior means."""
        return nominal_inputs(self.inputs, self.measured)

    def __iter__(self) -> Iterator[Reading]:
        table = self.table
        sigmas = table.get("sigma", np.full(len(table), np.nan))
        for name, time, value, sigma in zip(
            table.sensor, table.time, table.observed, sigmas, strict=True
        ):
            sensor = self.sensors[name]
            if not np.isnan(sigma):
                sensor = replace(sensor, error=replace(sensor.error, sigma=Size(sigma)))
            yield Reading(sensor, float(time), float(value))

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


def readings_array(rows: pd.DataFrame) -> xr.DataArray:
    """An experiment's readings, from the columns sensor, time, value and perhaps sigma."""
    labels = [key for key in ("sensor", "time", "sigma") if key in rows]
    coords = {key: ("reading", rows[key].to_numpy()) for key in labels}
    return xr.DataArray(rows["value"].to_numpy(float), coords, "reading")


def thinned(count: int, most: int) -> np.ndarray:
    """Evenly spread indices, which include the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def nominal_inputs(
    inputs: Mapping[str, float | Prior], measured: Mapping[str, Measurement]
) -> dict[str, float]:
    means = {name: v.mean if isinstance(v, Prior) else v for name, v in inputs.items()}
    return means | {name: measurement.value for name, measurement in measured.items()}
