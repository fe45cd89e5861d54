"""A study: a model, its inputs and its experiments, checked and in consistent units."""

import tomllib
from collections import Counter
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from thermal_pymc.data.text import read_text
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.builtin.battery import Battery
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study import model_schema, questions, schema
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import Size, share_of
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.wall import WallBuilder

MOST_READINGS = 20_000_000
_FEW_READINGS = 1000  # beside other questions, more would get factors only if `times` asks


class Study:
    """A study built from the keys of a study file, given as keyword arguments.

    An experiment takes `data`, a DataFrame, in place of `file`. Relative paths start at `folder`.
    """

    def __init__(self, folder: str | PathLike[str] = ".", /, **keys: Any) -> None:
        self.keys = written = schema.parse_study(keys)
        self.folder, self.title, self.notes = Path(folder), written.title, written.notes
        self.text = ""
        self.temperature_unit: str = (
            getattr(written.model, "unit", None) or written.temperature_unit
        )
        self.time_unit: str = getattr(written.model, "time_unit", "s")
        self.sampler = written.sampler
        # Work that several questions share, such as the model on its mesh.
        self.built: dict[str, Any] = {}
        walls = WallBuilder(SCALES[written.temperature_unit], self.folder)
        with at_place("model"):
            self.model = self._model(written.model, walls)
        reader = Reader(
            self.model, written.inputs, self.temperature_unit, self.time_unit, self.folder
        )
        self.experiments = self._experiments(reader)
        self.materials: list[questions.MaterialTests] = []
        for index, section in enumerate(written.materials):
            with at_place(f"materials[{index}]"):
                self.materials += questions.material_tests(reader, section)
        self.requirement = (
            questions.requirement(reader, written.compliance) if written.compliance else None
        )
        if not self.experiments and not self.requirement:
            raise InputError("experiments: is missing; add one, or ask for `compliance` alone")
        self.assumed, self.cautions = list(reader.assumed), reader.cautions
        self.files = [*getattr(self.model, "files", ()), *walls.record_ends, *reader.files]
        self._check_records(walls.record_ends)
        self._read_validation(written.validation or schema.ValidateSection())
        self.rivals = {
            rival.name: self._rival(rival, keys, i) for i, rival in enumerate(written.rivals)
        }

    def experiment(self, which: int | str) -> Experiment:
        """An experiment by name, or by position from zero."""
        by_name = {experiment.name: experiment for experiment in self.experiments}
        if isinstance(which, Integral) and -len(by_name) <= int(which) < len(by_name):
            return self.experiments[int(which)]
        if which not in by_name:
            raise InputError(f"there is no experiment {which!r}; {suggestion(which, by_name)}")
        return by_name[str(which)]

    @property
    def conditions(self) -> list[Experiment]:
        """The experiments, then the conditions of the requirement if there is one."""
        return self.experiments + ([self.requirement.conditions] if self.requirement else [])

    @property
    def input_units(self) -> dict[str, str]:
        """Of the model's inputs, and of each sensor's depth."""
        depths = {s.depth_input: "m" for each in self.conditions for s in each.sensors.values()}
        return {name: spec.unit for name, spec in self.model.inputs.items()} | depths

    @property
    def questions(self) -> list[str]:
        """What `run` answers. A study that asks nothing gets what suits its model."""
        keys, is_cheap = self.keys, self.model.is_closed_form and not self.keys.model.surrogate
        has_data = bool(self.experiments or self.materials)
        asked = {
            "joint": self.joint,
            "rivals": self.rivals,
            "calibration": keys.calibrate or (self.requirement and has_data),
            "compliance": self.requirement,
        }
        names = [name for name, is_asked in asked.items() if is_asked]
        is_few = sum(each.readings.size for each in self.experiments) <= _FEW_READINGS
        if self.times or (is_cheap and is_few and self.times is None and keys.validation):
            return ["validation", *names]
        return names or ["validation" if is_cheap else "calibration"]

    def __repr__(self) -> str:
        readings = sum(experiment.readings.size for experiment in self.experiments)
        return f"<Study {self.title!r}: {len(self.experiments)} experiments, {readings} readings>"

    def _model(self, keys: model_schema.ModelSection, walls: WallBuilder) -> ForwardModel:
        scale = SCALES[self.keys.temperature_unit]
        if isinstance(keys, model_schema.WallSection):
            return walls.build(keys)
        if isinstance(keys, model_schema.BatterySection):
            return Battery(scale=scale, tolerance=share_of(keys.tolerance, "tolerance"))
        if isinstance(keys, model_schema.SimulatorSection):
            sections = self.keys.experiments
            inputs = {**self.keys.inputs, **{k: 0 for section in sections for k in section.inputs}}
            sensors = {name: 0 for section in sections for name in section.sensors}
            return Simulator(keys, self.folder, list(inputs), list(sensors), self.temperature_unit)
        return Slab(scale)

    def _experiments(self, reader: Reader) -> list[Experiment]:
        experiments = [
            experiment
            for index, section in enumerate(self.keys.experiments)
            for experiment in reader.experiments(index, section)
        ]
        for name, count in Counter(e.name for e in experiments).most_common(1):
            if count > 1:
                raise InputError(f"experiments: {count} are named {name!r}; give each its own name")
        if (total := sum(e.readings.size for e in experiments)) > MOST_READINGS:
            raise InputError(
                f"{total:,} readings are over the limit of {MOST_READINGS:,}; thin them"
            )
        if self.keys.calibrate and (hold_out := self.keys.calibrate.hold_out):
            with at_place("calibrate.hold_out"):
                return questions.with_hold_out(experiments, hold_out, self.time_unit)
        return experiments

    def _check_records(self, ends: dict[Path, float]) -> None:
        last = max(float(experiment.readings.time.max()) for experiment in self.conditions)
        for path, end in ends.items():
            if end < 0.99 * last:
                raise InputError(
                    f"{path} ends at {end:g} s, but the study runs to {last:g} s; extend it, or "
                    "check its unit of time"
                )

    def _read_validation(self, keys: schema.ValidateSection) -> None:
        def size(key: str, written: float | str) -> Size:
            with at_place(f"validate.{key}"):
                if not (parsed := Size.parse(written, self.temperature_unit)).amount:
                    raise InputError("must be positive; leave it out if it is not wanted")
            return parsed

        self.networks = keys.networks
        self.tolerance = None if keys.tolerance is None else size("tolerance", keys.tolerance)
        self.joint = size("joint.discrepancy", keys.joint.discrepancy) if keys.joint else None
        self.times = (
            None if keys.times is None else [magnitude(t, self.time_unit) for t in keys.times]
        )
        if not self.experiments and (self.keys.validation or self.keys.rivals):
            raise InputError("there is nothing to validate against; add `experiments`")

    def _rival(self, rival: schema.RivalSection, keys: dict[str, Any], index: int) -> "Study":
        """It takes the study's inputs that its own model has a use for."""
        written = keys["rivals"][index]
        with at_place(f"rivals[{index}]"):
            if [other.name for other in self.keys.rivals].count(rival.name) > 1:
                raise InputError("give each rival its own name")
            walls = WallBuilder(SCALES[self.keys.temperature_unit], self.folder)
            used = self._model(rival.model, walls).inputs
            common = {name: value for name, value in keys.get("inputs", {}).items() if name in used}
            changed = {"title": rival.name, "model": written["model"], "rivals": []}
            study = Study(
                self.folder, **keys | changed | {"inputs": common | written.get("inputs", {})}
            )
        self.files += study.files
        return study


def load_study(path: str | PathLike[str]) -> Study:
    """Read a study file and the tables that it names. Raises `InputError` on the first fault."""
    path = Path(path)
    text = "\n".join(read_text(path).splitlines())
    with at_place(str(path)):
        try:
            keys = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None
        study = Study(path.parent, **keys)
    study.files.insert(0, path)
    study.text = text
    return study
