"""From an entry under `[[experiments]]`, or conditions to predict, to `Experiment`s."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.table import Table
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study import layout, plain_times, plausibility, schema
from thermal_pymc.study.clock import TableClock
from thermal_pymc.study.duplicates import Listing
from thermal_pymc.study.experiment import Experiment, nominal_inputs, readings_array
from thermal_pymc.study.first_readings import StartCheck
from thermal_pymc.study.histories import Logger
from thermal_pymc.study.inputs import InputReader, Inputs, known_value
from thermal_pymc.study.instruments import DEPTH, Instruments
from thermal_pymc.study.measurement import Measurement, MeasurementError, Size
from thermal_pymc.study.screening import Screen, drive_of, left_out_table, traces_in
from thermal_pymc.study.sensor import Sensor
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.slots import is_name
from thermal_pymc.study.unresponsive import ResponseCheck


@dataclass
class Reader:
    """Reads one study's experiments.

    Attributes
    ----------
    screened
        The experiments of the study that this one is a rival in, by name. Rivals must be judged
        on the same readings, so their spikes are taken from those.
    listings
        Collects where each sensor's readings came from.
    cautions
        Collects what the analyst should know of them.
    unlabelled
        Collects the columns of readings that state no unit.
    other_units
        Collects the units of the tables' times that are not the study's.
    """

    inputs: InputReader
    instruments: Instruments
    screened: Mapping[str, Experiment] = field(default_factory=dict)
    listings: list[Listing] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    unlabelled: dict[str, None] = field(default_factory=dict)
    other_units: set[str] = field(default_factory=set)

    def experiments(self, index: int, section: schema.ExperimentSection) -> Iterator[Experiment]:
        """One for each of the entry's specimens."""
        place, name = f"experiments[{index}]", section.name or f"experiment {index + 1}"
        with at_place(place):
            section = self._along_the_axis(section)
            whole, unit = self.inputs.tables(section), self.instruments.time_unit
            tables = list(layout.specimens(whole, section))
            plain_times.check_experiment(section, self.inputs.common, whole, unit)
            self.inputs.tables.note_axis(whole, section.time, unit)
            if other := plain_times.other_unit(whole, section.time, unit):
                self.other_units.add(other)
        for specimen, table in tables:
            label = name if specimen is None else f"{name}, {section.specimen} {specimen}"
            yield replace(self._experiment(section, table, place, label), entry=index)

    def conditions(
        self,
        name: str,
        given: Mapping[str, Any],
        sensors: Mapping[str, schema.SensorSection],
        times: np.ndarray,
        like: Mapping[str, Sensor] | None = None,
    ) -> Experiment:
        """A test that has not been run, to be read by `sensors` at `times`.

        `like` has a sensor of the study for each of those, which supplies whatever is not stated.
        """
        instruments, like = self.instruments, like or {}
        named = instruments.named(sensors, None)
        for key, template in like.items():
            if sensors[key].lag is None and isinstance(template.lag, str):
                named.setdefault(template.lag, instruments.lag_spec)
            if sensors[key].depth is None and template.depth_input:
                named.setdefault(template.depth_input, DEPTH)
        inputs = self.inputs.read(given, name, named)
        self._check_records(name, inputs, given, times)
        nominal, made = nominal_inputs(inputs.values, {}), {}
        blank = MeasurementError(Size(), origin=nominal.get("initial", 0.0))
        for key, written in sensors.items():
            with at_place(f"{name}.sensors.{key}" if like else name):
                if written.exclude:
                    raise InputError("there are no readings to `exclude` here; remove it")
                sensor = like.get(key) or Sensor(key, 0.0, blank)
                error = replace(sensor.error, origin=blank.origin)
                sensor = replace(sensor, name=key, error=error, start=None)
                is_named = self.inputs.model.sensors is not None
                if is_named or written.depth is not None or key not in like:
                    depth, depth_input = instruments.place(key, written.depth, inputs, nominal)
                    sensor = replace(sensor, depth=depth, depth_input=depth_input)
                depth = nominal.get(sensor.depth_input or "", sensor.depth)
                sensor = replace(sensor, depth=instruments.checked_depth(depth, nominal))
                instruments.check_prior_of_depth(sensor, inputs, nominal)
                sensor = instruments.with_lag(sensor, written.lag, inputs)
                if written.error:
                    sensor = instruments.with_error(sensor, written.error, inputs)
                    if sensor.noise:
                        raise InputError("a new sensor's noise cannot be learnt; state its sigma")
                elif gain := sensor.gain_input:
                    # It is another sensor of the same kind, with a gain of its own.
                    inputs.values[gain] = self.inputs.defaults.values[gain]
                    inputs.own.add(gain)
                made[key] = sensor
        conditions = _assembled(inputs, made, pd.DataFrame(columns=["sensor", "time", "value"]))
        return replace(conditions, name=name, regime="application").at(times)

    def _check_records(
        self, place: str, inputs: Inputs, given: Mapping[str, Any], times: np.ndarray
    ) -> None:
        """With no `times`, a history that is given will be followed to its end."""
        for name, record in inputs.records.items():
            if len(times) or name in given:
                end = times.max(keepdims=True) if len(times) else np.array([record.last])
                with at_place(f"{place}.inputs.{name}"):
                    record.bridged(end, self.instruments.time_unit)

    def _along_the_axis(self, section: schema.ExperimentSection) -> schema.ExperimentSection:
        """With `time` naming the column that the readings run along, whatever that measures."""
        if self.instruments.has_time:
            if section.position is not None:
                raise InputError(
                    "`position` needs a model with `positions`; add those, or remove it"
                )
            return section
        if "time" in section.model_fields_set:
            raise InputError("the model runs along `positions`; name that column as `position`")
        return section.model_copy(update={"time": section.position or "position"})

    def _experiment(
        self, section: schema.ExperimentSection, table: Table, place: str, label: str
    ) -> Experiment:
        instruments = self.instruments
        is_start_known = not (
            is_name(section.start) or isinstance(section.start, schema.PriorSection)
        )
        logger = Logger(section, table, section.time, section.start, is_start_known)
        with at_place(place):
            named = instruments.named(section.sensors, section.start)
        inputs = self.inputs.read(section.inputs, place, named, logger)
        measured = {}
        for key, entry in section.measured.items():
            with at_place(f"{place}.measured.{key}"):
                measured[key] = self._measurement(key, entry, inputs, table)
        nominal = nominal_inputs(inputs.values, measured)
        places = {}
        for key, written in section.sensors.items():
            with at_place(f"{place}.sensors.{key}"):
                places[key] = instruments.place(key, written.depth, inputs, nominal)
        with at_place(f"{place}.start"):
            start = instruments.start(section.start, inputs)
        with at_place(place):
            zero = section.start
            if not is_start_known:
                zero = start.nominal if start else nominal[section.start]
            depths = {key: depth for key, (depth, _) in places.items()}
            clock = TableClock(table, section.time, instruments.time_unit, zero, is_start_known)
            rows, left = self._rows(section, clock, depths, nominal)
        blank, sensors = MeasurementError(Size(), origin=nominal.get("initial", 0.0)), {}
        for name, trace in rows.groupby("sensor", sort=False, observed=True):
            written = section.sensors.get(name) or schema.SensorSection()
            with at_place(f"{place}.sensors.{name}"):
                depth = instruments.checked_depth(trace.depth.iloc[0], nominal)
                depth_input = places[name][1] if name in places else None
                sensor = Sensor(name, depth, blank, depth_input, start=start)
                if depth_input not in measured:
                    instruments.check_prior_of_depth(sensor, inputs, nominal)
                sensor = instruments.with_lag(sensor, written.lag, inputs)
            with at_place(f"{place}.sensors.{name}.error" if written.error else f"{place}.error"):
                sigmas = (
                    trace.sigma.to_numpy() if "sigma" in trace and trace.sigma.count() else None
                )
                error = written.error or section.error
                sensors[name] = instruments.with_error(sensor, error, inputs, sigmas)
        labels: dict[str, Any] = {"source": Path(table.source).name, "regime": section.regime}
        read = replace(_assembled(inputs, sensors, rows), name=label, measured=measured, **labels)
        with at_place(place):
            return self._screened(read, rows, left, section, clock, place)

    def _rows(
        self,
        section: schema.ExperimentSection,
        clock: TableClock,
        depths: Mapping[str, float],
        nominal: Mapping[str, float],
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The readings of the sensors that work, and those that are codes or are excluded."""
        model, unit, table = self.inputs.model, self.instruments.unit, clock.table
        if not depths and model.sensors:
            depths = {name: float(i) for i, name in enumerate(model.sensors) if table.has(name)}
        rows, left = layout.readings_in(clock, section, depths, unit, self.inputs.tables)
        for name in depths or [""]:
            if not table.unit_of(column := table.column(layout.column_of(name, section))):
                self.unlabelled[f"{column!r} in {Path(table.source).name}"] = None
        for name in sorted(set(left.sensor) - set(rows.sensor.unique())) if len(left) else ():
            self.cautions.append(f"{name!r} in {table.source} has no readings left to use.")
        dead = plausibility.dead_sensors(rows, nominal.get("initial", np.nan))
        self.cautions += [
            f"{name!r} in {table.source} is stuck, and was left out." for name in dead
        ]
        return rows[~rows.sensor.isin(dead)], left

    def _screened(
        self,
        read: Experiment,
        rows: pd.DataFrame,
        left: pd.DataFrame,
        section: schema.ExperimentSection,
        clock: TableClock,
        place: str,
    ) -> Experiment:
        """Without its spikes, on its final clock, and checked against where it should start."""
        model, unit, table = self.inputs.model, self.instruments.unit, clock.table
        align = model.keys.align if isinstance(model, Simulator) else None
        has_start = self.instruments.has_time and unit in SCALES and not align
        initial = read.nominal.get("initial", np.nan) if has_start else np.nan
        screen = Screen(clock, drive_of(model, read.load), read.sensors, initial, unit)
        if (original := self.screened.get(read.name)) is None:
            is_spike = screen.spikes(rows)
        else:
            spikes = original.left_out[original.left_out.reason == "spike"]
            cells = pd.MultiIndex.from_arrays([rows.sensor, rows.index])
            is_spike = cells.isin(list(zip(spikes.sensor, spikes.line, strict=True)))
        if is_spike.any():
            left, rows = pd.concat([left, rows[is_spike].assign(reason="spike")]), rows[~is_spike]
        if not isinstance(model, Simulator):
            plausibility.check_above_absolute_zero(rows, unit, table)
        if not np.isnan(initial):
            self.cautions += StartCheck(read, model, screen.drive, table, unit).notes(rows)
        self.cautions += ResponseCheck(read, model, screen.drive, table, unit).notes(rows)
        excursions = screen.excursions(rows)
        self.cautions += screen.notes
        if align:
            if not clock.is_on_the_clock:
                raise InputError(
                    "`align` restarts the clock, so `start` would do nothing; remove it"
                )
            zero = layout.crossing_time(rows, align.sensor, align.level, table.source)
            rows, left = rows.assign(time=rows.time - zero), left.assign(time=left.time - zero)
            excursions[["start", "end"]] -= zero
        self.listings += self._listings(read, rows, section, table, place, screen.drive)
        readings, left = readings_array(rows), left_out_table(left)
        return replace(read, readings=readings, left_out=left, excursions=excursions)

    def _listings(
        self,
        read: Experiment,
        rows: pd.DataFrame,
        section: schema.ExperimentSection,
        table: Table,
        place: str,
        drive: Drive,
    ) -> Iterator[Listing]:
        """Readings before the start are no part of a test, and may be an earlier test's."""
        origin = id(section.data) if section.file is None else Path(table.source).resolve()
        for sensor, own, trace in traces_in(rows, read.sensors):
            counts = (trace.times > 0) | (not self.instruments.has_time)
            column = table.column(layout.column_of(sensor.name, section))
            words = f"{place}, sensor {sensor.name!r} in {table.source}"
            lines = rows.index.to_numpy()[own[counts]]
            conditions = read.nominal, read.load, sensor.depth
            yield Listing(
                words, (origin, column), lines, table.row_word, trace[counts], drive, conditions
            )

    def _measurement(
        self, name: str, entry: schema.MeasuredSection, inputs: Inputs, table: Table
    ) -> Measurement:
        if name not in inputs.values:
            raise InputError(f"unknown input {name!r}; {suggestion(name, inputs.values)}")
        if not isinstance(prior := inputs.values[name], Prior):
            raise InputError(f"{name} is given as known; give it a prior, or drop the measurement")
        spec = self.inputs.model.inputs.get(name) or InputSpec(self.inputs.units[name])
        value = known_value(entry.value, spec, table)
        sigma, bias = (Size(Size.parse(s, spec.unit).of(value)) for s in (entry.sigma, entry.bias))
        if not sigma.amount:
            raise InputError("sigma must be positive; an exact value belongs under `inputs`")
        least, most = prior.at_scores(np.array([-20.0, 20.0]))
        if not least - (slack := bias.amount + 6 * sigma.amount) < value < most + slack:
            raise InputError(f"{value:g} is impossible under its prior, {prior}; check the units")
        return Measurement(value, MeasurementError(sigma, bias))


def _assembled(inputs: Inputs, sensors: Mapping[str, Sensor], rows: pd.DataFrame) -> Experiment:
    return Experiment(
        "",
        inputs.values,
        sensors,
        readings_array(rows),
        own=frozenset(inputs.own),
        load=inputs.load,
        records=inputs.records,
    )
