"""From an entry under `[[experiments]]` to one experiment for each of its specimens."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import Table, table_from_frame
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.interface import ForwardModel, InputSpec
from thermal_pymc.models.priors import STANDARD_NORMAL, Prior, prior_from_keys
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study import layout, schema
from thermal_pymc.study.experiment import Experiment, Sensor, depth_input, nominal_inputs
from thermal_pymc.study.measurement import Measurement, MeasurementError, Size
from thermal_pymc.study.simulator import Simulator

_FAR_FROM_START = 30  # kelvin


@dataclass
class Reader:
    """Reads tables and inputs in one study's units. `files` lists what it has opened."""

    model: ForwardModel
    common: Mapping[str, Any]
    unit: str
    time_unit: str
    folder: Path
    files: list[Path] = field(default_factory=list)
    assumed: dict[str, float | Prior] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    _priors: dict[str, Prior] = field(default_factory=dict)
    _tables: dict[Path, Table] = field(default_factory=dict)

    def table(self, section: schema.TableSection) -> Table:
        if section.file is not None and section.data is None:
            if (path := self.folder / section.file.expanduser()) not in self._tables:
                self._tables[path] = load_table(path)
                self.files.append(path)
            return self._tables[path]
        if section.data is not None and section.file is None:
            return table_from_frame(section.data)
        raise InputError("give either `file` or, from Python, `data`")

    def experiments(self, index: int, section: schema.ExperimentSection) -> Iterator[Experiment]:
        place = f"experiments[{index}]"
        with at_place(place):
            tables = list(layout.specimens(self.table(section), section))
        name = section.name or f"experiment {index + 1}"
        for specimen, table in tables:
            inputs, own = self.inputs(section.inputs, table, place)
            measured = {}
            for key, entry in section.measured.items():
                with at_place(f"{place}.measured.{key}"):
                    measured[key] = self._measurement(key, entry, inputs, table)
            places = {}
            for key, sensor in section.sensors.items():
                with at_place(f"{place}.sensors.{key}"):
                    places[key] = self.place(key, sensor.depth)
                if isinstance(prior := places[key], Prior):
                    inputs[depth_input(key)], places[key] = prior, prior.mean
                    own |= {depth_input(key)}
            nominal = nominal_inputs(inputs, measured)
            sensors, rows = self._sensors(section, places, nominal, table, place)
            coords = {key: ("reading", rows[key].to_numpy()) for key in ("sensor", "time")}
            yield Experiment(
                name if specimen is None else f"{name}, {section.specimen} {specimen}",
                inputs,
                measured,
                sensors,
                xr.DataArray(rows["value"].to_numpy(), dims="reading", coords=coords),
                Path(table.source).name,
                own,
                section.regime,
            )

    def inputs(
        self, given: Mapping[str, Any], table: Table | None, place: str
    ) -> tuple[dict[str, float | Prior], frozenset[str]]:
        """Every input, and the names of those that are this experiment's own unknowns."""
        written = {key: (f"inputs.{key}", value) for key, value in self.common.items()}
        written |= {key: (f"{place}.inputs.{key}", value) for key, value in given.items()}
        inputs: dict[str, float | Prior] = {
            name: STANDARD_NORMAL for name, spec in self.model.inputs.items() if spec.is_internal
        }
        for name, (where, value) in written.items():
            with at_place(where):
                spec = self._spec(name)
                if not isinstance(value, schema.PriorSection):
                    inputs[name] = _known(value, spec, table)
                    continue
                if where not in self._priors:
                    self._priors[where] = prior_from_keys(value.written(), spec)
                inputs[name] = self._priors[where]
        if isinstance(self.model, Simulator):
            self.assumed |= {
                k: v for k, v in self.model.assumed_inputs().items() if k not in inputs
            }
            inputs = self.assumed | inputs
        if missing := [name for name in self.model.inputs if name not in inputs]:
            raise InputError(f"{place}: no value for {', '.join(missing)}; add it under `inputs`")
        priors = {name: value for name, value in inputs.items() if isinstance(value, Prior)}
        own = frozenset(name for name, p in priors.items() if p.per_experiment or name in given)
        return {name: inputs[name] for name in self.model.inputs}, own

    def place(self, name: str | None, depth: Any) -> Any:
        """A number, or the prior of an uncertain depth."""
        if (named := self.model.sensors) is not None:
            if depth is not None:
                raise InputError("this model's sensors have names, not depths; remove `depth`")
            if name not in named:
                raise InputError(f"the model has no sensor {name!r}; {suggestion(name, named)}")
            return float(list(named).index(str(name)))
        if depth is None:
            raise InputError("`depth` is missing; add it")
        with at_place("depth"):
            if isinstance(depth, schema.PriorSection):
                return prior_from_keys(depth.written(), InputSpec("m", 0.0))
            return magnitude(depth, "m")

    def check_depth(self, depth: float, nominal: Mapping[str, float]) -> float:
        deepest = self.model.deepest(nominal)
        if not 0 <= depth <= deepest * (1 + 1e-9):
            raise InputError(
                f"depth {depth:g} m is outside the specimen, which is {deepest:g} m thick; "
                'give metres, or a unit as in "9.5 mm"'
            )
        return min(depth, deepest)

    def _spec(self, name: str) -> InputSpec:
        if name not in self.model.inputs:
            raise InputError(f"unknown input {name!r}; {suggestion(name, self.model.inputs)}")
        return self.model.inputs[name]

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
        places: Mapping[str, float],
        nominal: Mapping[str, float],
        table: Table,
        place: str,
    ) -> tuple[dict[str, Sensor], pd.DataFrame]:
        with at_place(place):
            if not places and (named := self.model.sensors):
                places = {name: float(i) for i, name in enumerate(named) if table.has(name)}
            rows = layout.readings_in(table, section, places, self.unit, self.time_unit)
            rows = self._without_dead_sensors(rows, nominal.get("initial", np.nan), table)
            if not isinstance(self.model, Simulator):
                self._check_plausible(rows, nominal["initial"], nominal.get("q", 0.0), table)
            elif align := self.model.keys.align:
                rows = layout.aligned(rows, align.sensor, align.level, table.source)
        sensors = {}
        for name, depth in rows.groupby("sensor", sort=False, observed=True).depth.first().items():
            own = section.sensors[name].error if name in section.sensors else None
            with at_place(f"{place}.sensors.{name}.error" if own else f"{place}.error"):
                error = self._error(own or section.error, nominal.get("initial", 0.0))
            with at_place(f"{place}.sensors.{name}"):
                sensors[name] = Sensor(name, self.check_depth(depth, nominal), error)
        return sensors, rows

    def _without_dead_sensors(
        self, rows: pd.DataFrame, initial: float, table: Table
    ) -> pd.DataFrame:
        """A sensor is dead if it never moves while others do, away from where the test began."""
        traces = rows.groupby("sensor", sort=False, observed=True).value.agg(
            ["min", "max", "count", "first"]
        )
        is_stuck = (traces["min"] == traces["max"]) & (traces["count"] >= 10)
        start = traces["first"][~is_stuck].median() if np.isnan(initial) else initial
        dead = traces.index[is_stuck & (abs(traces["min"] - start) > 5)]
        if not len(dead) or is_stuck.all():
            return rows
        self.cautions += [
            f"{name!r} in {table.source} is stuck, and was left out." for name in dead
        ]
        return rows[~rows.sensor.isin(dead)]

    def _error(self, written: schema.ErrorSection | None, initial: float) -> MeasurementError:
        if written is None and isinstance(self.model, Simulator):
            return MeasurementError(Size(), origin=initial)
        if written is None:
            raise InputError("is missing; state the sensors' error, as in error = { sigma = 0.5 }")
        sigma, bias, floor = (
            Size.parse(size, self.unit) for size in (written.sigma, written.bias, written.floor)
        )
        if floor.relative:
            raise InputError("floor must be in degrees, not a share")
        if not (sigma.amount or floor.amount):
            raise InputError("sigma or floor must be positive")
        return MeasurementError(sigma, bias, floor.amount, initial)

    def _check_plausible(
        self, rows: pd.DataFrame, initial: float, flux: float, table: Table
    ) -> None:
        unit, scale = self.unit, SCALES[self.unit]
        frozen = rows.value < scale.absolute_zero
        if frozen.any():
            raise InputError(
                f"{table.place(frozen.idxmax())}: {rows.value[frozen].iloc[0]:g} {unit} is below "
                "absolute zero; if it marks a missing reading, leave the cell empty"
            )
        before = rows[rows.time < 0] if (rows.time < 0).any() else rows[rows.time == 0]
        if before.empty and isinstance(self.model, Slab):
            # Heating cannot cool a slab.
            before = rows[(rows.value - initial) * np.sign(flux) < 0]
        start = before.value.median()
        if abs(start - initial) > _FAR_FROM_START * scale.degrees_per_kelvin:
            raise InputError(
                f"{table.place(before.index[0])}: the test starts at {start:g} but `initial` is "
                f"{initial:g} {unit}; correct `initial` or `temperature_unit`, or put the "
                'readings\' unit in their header, as in "face (K)"'
            )


def _known(written: float | str | schema.FromColumn, spec: InputSpec, table: Table | None) -> float:
    if not isinstance(written, schema.FromColumn):
        return spec.checked(magnitude(written, spec.unit))
    if table is None:
        raise InputError("comes from a column, so state it under `compliance.inputs` too")
    return spec.checked(layout.constant_in(table, written.column, spec.unit or None))
