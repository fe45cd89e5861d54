"""A study: a model, its inputs and its experiments, checked and in consistent units."""

import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.table import Table, load_table, table_from_frame
from thermal_pymc.data.text import read_text
from thermal_pymc.data.units import DEGREES_PER_KELVIN, magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.forward import ForwardModel, InputSpec
from thermal_pymc.physics.models import Slab
from thermal_pymc.study import layout, schema
from thermal_pymc.study.experiment import Experiment, Sensor, nominal_inputs
from thermal_pymc.study.measurement import Measurement, MeasurementError, Size
from thermal_pymc.study.priors import Prior, make_prior

_ABSOLUTE_ZERO = {"degC": -273.15, "K": 0.0, "degF": -459.67}


class Study:
    """A study built from the keys of a study file, given as keyword arguments.

    An experiment takes `data`, a DataFrame, in place of `file`. Relative paths start at `folder`.
    """

    def __init__(self, folder: str | PathLike[str] = ".", /, **keys: Any) -> None:
        written = schema.parse_study(keys)
        self.title = written.title
        self.notes = written.notes
        self.temperature_unit = unit = written.temperature_unit
        self.model: ForwardModel = Slab(unit, DEGREES_PER_KELVIN[unit])
        self.sampler = written.sampler
        self.networks = written.validation.networks
        self.tolerance = self._tolerance(written.validation.tolerance)
        self.files: list[Path] = []
        self.experiments: list[Experiment] = []
        for index, section in enumerate(written.experiments):
            self.experiments += self._experiments(index, section, written.inputs, Path(folder))
        name, count = Counter(e.name for e in self.experiments).most_common(1)[0]
        if count > 1:
            raise InputError(f"experiments: {count} are named {name!r}; give each its own name")

    def experiment(self, which: int | str) -> Experiment:
        """An experiment by name, or by position from zero."""
        by_name = {experiment.name: experiment for experiment in self.experiments}
        if isinstance(which, Integral) and -len(by_name) <= int(which) < len(by_name):
            return self.experiments[int(which)]
        if which not in by_name:
            raise InputError(f"there is no experiment {which!r}; {suggestion(which, by_name)}")
        return by_name[str(which)]

    def __repr__(self) -> str:
        readings = sum(experiment.readings.size for experiment in self.experiments)
        return f"<Study {self.title!r}: {len(self.experiments)} experiments, {readings} readings>"

    def _tolerance(self, written: float | str | None) -> Size | None:
        if written is None:
            return None
        with at_place("validate.tolerance"):
            size = Size.parse(written, self.temperature_unit)
            if not size.amount:
                raise InputError("must be positive; leave it out for the point factor alone")
        return size

    def _experiments(
        self, index: int, section: schema.ExperimentSection, common: Mapping[str, Any], folder: Path
    ) -> Iterator[Experiment]:
        place = f"experiments[{index}]"
        with at_place(place):
            if section.file is not None and section.data is None:
                self.files.append(folder / section.file.expanduser())
                whole = load_table(self.files[-1])
            elif section.data is not None and section.file is None:
                whole = table_from_frame(section.data)
            else:
                raise InputError("give either `file` or, from Python, `data`")
            tables = list(layout.specimens(whole, section))
        name = section.name or f"experiment {index + 1}"
        written = {key: (f"inputs.{key}", value) for key, value in common.items()}
        written |= {key: (f"{place}.inputs.{key}", value) for key, value in section.inputs.items()}
        for specimen, table in tables:
            inputs = self._inputs(written, table, place)
            measured = {}
            for key, entry in section.measured.items():
                with at_place(f"{place}.measured.{key}"):
                    measured[key] = self._measurement(key, entry, inputs, table)
            sensors, rows = self._sensors(section, nominal_inputs(inputs, measured), table, place)
            coords = {key: ("reading", rows[key].to_numpy()) for key in ("sensor", "time")}
            yield Experiment(
                name if specimen is None else f"{name}, {section.specimen} {specimen}",
                inputs,
                measured,
                sensors,
                xr.DataArray(rows["value"].to_numpy(), dims="reading", coords=coords),
                Path(table.source).name,
            )

    def _spec(self, name: str) -> InputSpec:
        if name not in self.model.inputs:
            raise InputError(f"unknown input {name!r}; {suggestion(name, self.model.inputs)}")
        return self.model.inputs[name]

    def _inputs(
        self, written: Mapping[str, tuple[str, Any]], table: Table, place: str
    ) -> dict[str, float | Prior]:
        inputs: dict[str, float | Prior] = {}
        for name, (where, value) in written.items():
            with at_place(where):
                spec = self._spec(name)
                if isinstance(value, schema.PriorSection):
                    parameters = value.model_extra or {}
                    inputs[name] = make_prior(value.dist, parameters, spec, value.per_experiment)
                else:
                    inputs[name] = _known(value, spec, table)
        if missing := [name for name in self.model.inputs if name not in inputs]:
            raise InputError(f"{place}: no value for {', '.join(missing)}; add it under `inputs`")
        return {name: inputs[name] for name in self.model.inputs}

    def _measurement(
        self, name: str, entry: schema.MeasuredSection, inputs: Mapping[str, Any], table: Table
    ) -> Measurement:
        spec = self._spec(name)
        if not isinstance(prior := inputs[name], Prior):
            raise InputError(f"{name} is given as known; give it a prior, or drop the measurement")
        value = _known(entry.value, spec, table)
        sigma, bias = (Size(Size.parse(s, spec.unit).of(value)) for s in (entry.sigma, entry.bias))
        if not sigma.amount:
            raise InputError("sigma must be positive; an exact value belongs under `inputs`")
        least, most = prior.at_scores(np.array([-20.0, 20.0]))
        if not least - (slack := bias.amount + 6 * sigma.amount) < value < most + slack:
            raise InputError(f"{value:g} is impossible under its prior, {prior}; check the units")
        return Measurement(value, MeasurementError(sigma, bias))

    def _sensors(
        self,
        section: schema.ExperimentSection,
        nominal: Mapping[str, float],
        table: Table,
        place: str,
    ) -> tuple[dict[str, Sensor], pd.DataFrame]:
        depths = {}
        for name, entry in section.sensors.items():
            with at_place(f"{place}.sensors.{name}.depth"):
                depths[name] = magnitude(entry.depth, "m")
        with at_place(place):
            rows = layout.readings_in(table, section, depths, self.temperature_unit)
            self._check_plausible(rows, nominal["initial"], table)
        sensors = {}
        deepest = self.model.deepest(nominal)
        for name, depth in rows.groupby("sensor", sort=False).depth.first().items():
            if not 0 <= depth <= deepest * (1 + 1e-9):
                raise InputError(
                    f"{place}.sensors.{name}: depth {depth:g} m is outside the specimen, which is "
                    f'{deepest:g} m thick; give metres, or a unit as in "9.5 mm"'
                )
            own = section.sensors[name].error if name in section.sensors else None
            with at_place(f"{place}.sensors.{name}.error" if own else f"{place}.error"):
                error = self._error(own or section.error, nominal["initial"])
            sensors[name] = Sensor(name, min(depth, deepest), error)
        return sensors, rows

    def _error(self, written: schema.ErrorSection | None, initial: float) -> MeasurementError:
        if written is None:
            raise InputError("is missing; state the sensors' error, as in error = { sigma = 0.5 }")
        sigma, bias, floor = (
            Size.parse(size, self.temperature_unit)
            for size in (written.sigma, written.bias, written.floor)
        )
        if floor.relative:
            raise InputError("floor must be in degrees, not a share")
        if not (sigma.amount or floor.amount):
            raise InputError("sigma or floor must be positive")
        return MeasurementError(sigma, bias, floor.amount, initial)

    def _check_plausible(self, rows: pd.DataFrame, initial: float, table: Table) -> None:
        unit = self.temperature_unit
        frozen = rows.value < _ABSOLUTE_ZERO[unit]
        if frozen.any():
            raise InputError(
                f"{table.place(frozen.idxmax())}: {rows.value[frozen].iloc[0]:g} {unit} is below "
                "absolute zero; if it marks a missing reading, leave the cell empty"
            )
        before = rows[rows.time < 0] if (rows.time < 0).any() else rows[rows.time == 0]
        if abs((start := before.value.median()) - initial) > 30 * DEGREES_PER_KELVIN[unit]:
            raise InputError(
                f"{table.place(before.index[0])}: the test starts at {start:g} but `initial` is "
                f"{initial:g} {unit}; correct `initial` or `temperature_unit`, or put the "
                'readings\' unit in their header, as in "face (K)"'
            )


def load_study(path: str | PathLike[str]) -> Study:
    """Read a study file and the tables that it names. Raises `InputError` on the first fault."""
    path = Path(path)
    text = read_text(path)
    with at_place(str(path)):
        try:
            keys = tomllib.loads("\n".join(text.splitlines()))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None
        study = Study(path.parent, **keys)
    study.files.insert(0, path)
    return study


def _known(written: float | str | schema.FromColumn, spec: InputSpec, table: Table) -> float:
    if isinstance(written, schema.FromColumn):
        value = layout.constant_in(table, written.column, spec.unit)
    else:
        value = magnitude(written, spec.unit)
    if value <= spec.lower:
        raise InputError(f"must be greater than {spec.lower:g}, not {value:g}")
    return value
