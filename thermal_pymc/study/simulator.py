"""A user's own model, as a study describes it. Reading one runs none of its code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from thermal_pymc.data.outputs import stack
from thermal_pymc.data.runs import Runs, read_runs
from thermal_pymc.data.table import plain_name
from thermal_pymc.data.units import convert, parse_unit, spelt_unit
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.interface import ForwardModel, InputSpec, Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.model_schema import SimulatorSection

_NEEDS = {
    "runs": ("file",),
    "python": ("function",),
    "pytensor": ("function",),
    "command": ("command", "output_file"),
}


@dataclass(frozen=True)
class Simulator(ForwardModel):
    """It gives no temperatures itself. Preparing the study puts a model that does in its place."""

    keys: SimulatorSection
    folder: Path
    input_names: Sequence[str]
    sensor_names: Sequence[str]
    unit: str
    load: Load = field(default_factory=Load)

    def __post_init__(self) -> None:
        for key in _NEEDS[self.keys.kind]:
            if getattr(self.keys, key) is None:
                raise InputError(f"a model of kind {self.keys.kind!r} needs `{key}`; add it")
        if self.keys.kind == "pytensor" and self.times is None:
            raise InputError("a model of kind 'pytensor' needs `times` or `positions`; add them")
        if self.keys.positions and (self.keys.times or self.keys.align):
            raise InputError("a model with `positions` has no `times` and no `align`; remove them")
        if self.keys.surrogate == "none" and self.keys.kind == "runs":
            raise InputError(
                "a table cannot be called, so it needs a surrogate; remove `surrogate`"
            )
        if self.keys.surrogate == "none" and (self.keys.align or self.keys.timeout):
            raise InputError('`align` and `timeout` need a surrogate; remove them, or "none"')
        if isinstance(self.keys.function, str) and ":" not in self.keys.function:
            raise InputError('write `function` as "file.py:name"')
        for key in ("unit", "time_unit", "position_unit"):
            if (unit := getattr(self.keys, key)) and parse_unit(unit) is None:
                raise InputError(f"{key}: {unit!r} is not a unit; correct it")
        if missing := [file for file in self.files if not file.is_file()]:
            raise InputError(f"{missing[0]} does not exist; check the path")

    @property
    def axis(self) -> tuple[str, str]:
        """What the outputs run along, and its unit."""
        keys = self.keys
        return ("position", keys.position_unit) if keys.positions else ("time", keys.time_unit)

    @property
    def times(self) -> list[float] | None:
        """The stated values along that axis."""
        return self.keys.positions or self.keys.times

    def under(self, load: Load) -> "Simulator":
        return replace(self, load=load) if load.histories else self

    @cached_property
    def table(self) -> Runs | None:
        if self.keys.file is None:
            return None
        outputs = self.files[1] if len(self.files) > 1 else self.keys.outputs
        runs = read_runs(self.files[0], outputs, unit=self.unit)
        spelt = {plain_name(name): name for name in self.input_names if name not in runs.inputs}
        names = {c: spelt.get(plain_name(c), c) for c in runs.inputs if c not in self.input_names}
        inputs = runs.inputs.rename(columns=names)
        units = {names.get(name, name): spelt_unit(unit) for name, unit in runs.units.items()}
        if "initial" in units:  # rises are measured from it, so it shares the outputs' unit
            with at_place(f"{self.files[0]}, input 'initial'"):
                inputs["initial"] = convert(inputs.initial.to_numpy(), units["initial"], self.unit)
            units["initial"] = self.unit
        return replace(runs, inputs=inputs, units=units)

    @cached_property
    def inputs(self) -> Mapping[str, InputSpec]:
        if self.table is None:
            spec = InputSpec("", takes_history=self.axis[0] == "time")
            return self.load.inputs_of(dict.fromkeys(self.input_names, spec))
        return {name: InputSpec(self.table.units.get(name, "")) for name in self.table.inputs}

    @cached_property
    def sensors(self) -> Sequence[str]:
        """A model with one output serves one sensor, whatever that is called."""
        named = self.keys.sensors or (
            list(stack(self.table.outputs)[1].traces) if self.table else []
        )
        is_lone = len(named) == len(self.sensor_names) == 1
        return self.sensor_names if is_lone or not named else named

    @property
    def files(self) -> list[Path]:
        keys = self.keys
        source = keys.function.rpartition(":")[0] if isinstance(keys.function, str) else None
        named = (keys.file, keys.outputs, keys.template, source)
        return [self.folder / Path(n).expanduser() for n in named if isinstance(n, str | Path)]

    @property
    def code(self) -> str:
        """What running the study would execute."""
        if self.keys.kind == "runs":
            return ""
        if self.keys.command:
            return f"the command {self.keys.command}"
        return f"the Python function {getattr(self.keys.function, '__name__', self.keys.function)}"

    def assumed_inputs(self) -> dict[str, float | Prior]:
        """Uniform over the runs' range, for an input that the study leaves out."""
        assumed: dict[str, float | Prior] = {}
        for name, values in self.table.inputs.items() if self.table else ():
            ends = ("lower", float(values.min())), ("upper", float(values.max()))
            assumed[name] = Prior("Uniform", ends) if np.ptp(values) else ends[0][1]
        return assumed

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> Any:
        raise InputError("this model is not ready; take it from tp.forward_model(study)")
