"""A study: a model, its inputs and its experiments, checked and in consistent units."""

import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from thermal_pymc.data.text import read_text
from thermal_pymc.data.units import is_plain_number, magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.builtin.battery import Battery
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study import model_schema, model_units, schema
from thermal_pymc.study.asked import questions_of
from thermal_pymc.study.correlations import Correlation, correlations_of_rival, read_correlations
from thermal_pymc.study.duplicates import check_distinct_readings, check_distinct_tests
from thermal_pymc.study.errors import (
    SURROGATE_TERMS,
    ErrorStatement,
    read_errors,
    with_named_noises,
)
from thermal_pymc.study.experiment import LEFT_OUT, Experiment, no_rows
from thermal_pymc.study.hold_out import with_hold_out
from thermal_pymc.study.inputs import InputReader, Inputs, named_inputs
from thermal_pymc.study.instruments import Instruments
from thermal_pymc.study.materials import MaterialTests, material_tests
from thermal_pymc.study.measurement import Size, share_of
from thermal_pymc.study.plain_times import plain_time_notes
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.records import Record
from thermal_pymc.study.requirement import Requirement, read_requirement
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.tables import Tables
from thermal_pymc.study.wall import WallBuilder

MOST_READINGS = 20_000_000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Study:
    """A model, its inputs, its experiments and the questions asked of them. It never changes.

    Parameters
    ----------
    folder : path
        Where relative paths start.
    **keys
        The keys of a study file. An experiment may give `data`, a DataFrame, in place of `file`.

    Returns
    -------
    Study
        Its `experiments` hold what was read, and its `questions` what `run` would answer.

    Raises
    ------
    InputError
        On the first fault, naming its place and remedy.

    Examples
    --------
    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> k = {"dist": "Normal", "mu": 0.06, "sigma": 0.01}
    >>> readings = pd.DataFrame({"time": [100, 200], "face": [98.0, 128.0]})
    >>> tp.Study(
    ...     model={"kind": "slab"},
    ...     inputs={"initial": 25, "q": 1000, "k": k, "rho_c": 4e5, "thickness": "25 mm"},
    ...     experiments=[{"data": readings, "sensors": {"face": {"depth": 0}}}],
    ... )
    <Study 'Untitled study': 1 experiments, 2 readings>
    """

    keys: schema.StudySection
    model: ForwardModel
    experiments: Sequence[Experiment]
    errors: ErrorStatement
    input_units: Mapping[str, str]
    temperature_unit: str
    # The unit of the axis that the readings run along, which is "time" or "position".
    time_unit: str
    axis: str = "time"
    folder: Path = Path()
    text: str = ""
    materials: Sequence[MaterialTests] = ()
    correlations: Sequence[Correlation] = ()
    requirement: Requirement | None = None
    # The measured histories that the model itself holds.
    records: Sequence[Record] = ()
    # The inputs whose priors the study left out, and what the analyst should know of its files.
    assumed: Sequence[str] = ()
    cautions: Sequence[str] = ()
    files: Sequence[Path] = ()
    # The keys under `[validate]`, in the study's units.
    tolerance: Size | None = None
    joint: Size | None = None
    times: Sequence[float] | None = None
    # Whether it was made from a surrogate and an array of readings, with no keys of its own.
    is_bare: bool = False
    _rivals: Sequence["Study"] = ()

    def __init__(self, folder: str | PathLike[str] = ".", /, **keys: Any) -> None:
        written = schema.parse_study(keys)
        vars(self).update(_read(written, Path(folder)))
        rivals = tuple(self._rival(keys, index) for index in range(len(written.rivals)))
        files = (*self.files, *(file for rival in rivals for file in rival.files))
        vars(self).update(_rivals=rivals, files=files)
        self._check_noise()

    @classmethod
    def of_fields(cls, **fields: Any) -> Self:
        """A study whose parts have been read already."""
        study = object.__new__(cls)
        vars(study).update(fields)
        return study

    @property
    def title(self) -> str:
        return self.keys.title

    @property
    def notes(self) -> str:
        return self.keys.notes

    @property
    def sampler(self) -> schema.SamplerSection:
        return self.keys.sampler

    @property
    def level(self) -> float:
        """The share of readings that a band should hold."""
        return (self.keys.calibrate or schema.CalibrateSection()).level

    @property
    def rivals(self) -> dict[str, "Study"]:
        return {rival.title: rival for rival in self._rivals}

    @property
    def conditions(self) -> list[Experiment]:
        """The experiments, then the conditions of the requirement if there is one."""
        return [*self.experiments, *([self.requirement.conditions] if self.requirement else [])]

    @property
    def left_out(self) -> pd.DataFrame:
        """Every experiment's `left_out`, with its name in a further column, `experiment`."""
        tables = [e.left_out.assign(experiment=e.name) for e in self.experiments if len(e.left_out)]
        columns = {"experiment": object} | LEFT_OUT
        return pd.concat(tables, ignore_index=True)[list(columns)] if tables else no_rows(columns)

    @property
    def questions(self) -> list[str]:
        """What `run` answers."""
        return [question.name for question in questions_of(self)]

    @property
    def is_closed_form(self) -> bool:
        return isinstance(self.model, Slab) and not self.surrogate_kind

    @property
    def surrogate_kind(self) -> str | None:
        return _surrogate_kind(self.keys)

    @property
    def states_every_noise(self) -> bool:
        return not any(s.noise for each in self.experiments for s in each.sensors.values())

    def experiment(self, which: int | str) -> Experiment:
        """An experiment by name, or by position from zero."""
        by_name = {experiment.name: experiment for experiment in self.experiments}
        if isinstance(which, Integral) and -len(by_name) <= int(which) < len(by_name):
            return self.experiments[int(which)]
        if which not in by_name:
            raise InputError(f"there is no experiment {which!r}; {suggestion(which, by_name)}")
        return by_name[str(which)]

    def require_noise_for(self, questions: Sequence[str]) -> None:
        """A noise that could be of any size would excuse any model, so a verdict needs it stated.

        A prior serves for the verdict. A reading's own factor needs a number.
        """
        for each in self.experiments:
            for name, sensor in each.sensors.items():
                place = f"experiments[{each.entry}].error"
                if sensor.noise and sensor.noise.is_assumed:
                    if {"validation", "joint", "rivals"} & set(questions):
                        raise InputError(
                            f"{place}: is missing for {name!r}, and validating a model needs the "
                            "sensor's `error`; state it, as in error = { sigma = 0.5 }"
                        )
                elif sensor.noise and "validation" in questions:
                    raise InputError(
                        f"{place}: a reading's own factor needs a known sigma for {name!r}; state "
                        "it, or ask only for `joint`"
                    )

    def _check_noise(self) -> None:
        if not isinstance(self.model, Simulator):
            self.require_noise_for(self.questions)

    def __repr__(self) -> str:
        readings = sum(experiment.readings.size for experiment in self.experiments)
        return f"<Study {self.title!r}: {len(self.experiments)} experiments, {readings} readings>"

    def _rival(self, keys: dict[str, Any], index: int) -> "Study":
        """It takes the study's inputs that its own model, or the sensors, have a use for."""
        rival, written = self.keys.rivals[index], keys["rivals"][index]
        with at_place(f"rivals[{index}]"):
            if [other.name for other in self.keys.rivals].count(rival.name) > 1:
                raise InputError("give each rival its own name")
            model, _ = _model(self.keys, rival.model, Tables(self.folder), self.temperature_unit)
            used = model.inputs.keys() | named_inputs(self.keys)
            common = {name: value for name, value in keys.get("inputs", {}).items() if name in used}
            changed = {"title": rival.name, "model": written["model"], "rivals": []}
            changed["inputs"] = common | written.get("inputs", {})
            changed["correlations"] = correlations_of_rival(self.keys, rival, used)
            if not (rival.model.surrogate or isinstance(model, Simulator)):
                errors = keys.get("errors", {})
                changed["errors"] = {k: v for k, v in errors.items() if k not in SURROGATE_TERMS}
            if self.temperature_unit in SCALES and not getattr(rival.model, "unit", None):
                changed["temperature_unit"] = self.temperature_unit
            own_keys = schema.parse_study(keys | changed)
            study = Study.of_fields(**_read(own_keys, self.folder, self.experiments))
            study._check_noise()
            model_units.check_rival_units(
                (self.temperature_unit, self.time_unit), (study.temperature_unit, study.time_unit)
            )
            return study


def load_study(path: str | PathLike[str]) -> Study:
    """Read a study file and the tables that it names. None of the study's code is run.

    Parameters
    ----------
    path : path
        A TOML file.

    Returns
    -------
    Study

    Raises
    ------
    InputError
        On the first fault, naming its file, place and remedy.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> tp.load_study(tp.copy_example("sandia-2005", "my-study")).questions
    ['validation']
    """
    path = Path(path)
    text = "\n".join(read_text(path).splitlines())
    with at_place(str(path)):
        try:
            keys = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None
        study = Study(path.parent, **keys)
    return Study.of_fields(**vars(study) | {"text": text, "files": (path, *study.files)})


def _read(
    keys: schema.StudySection, folder: Path, screened: Sequence[Experiment] = ()
) -> dict[str, Any]:
    """The fields of a study, but for its rivals. A rival takes its spikes from `screened`."""
    unit = model_units.output_unit(keys)
    tables = Tables(folder)
    with at_place("model"):
        model, records = _model(keys, keys.model, tables, unit)
    axis, time_unit = model.axis if isinstance(model, Simulator) else ("time", "s")
    defaults = Inputs(model.assumed_inputs() if isinstance(model, Simulator) else {})
    inputs = InputReader(model, keys.inputs, named_inputs(keys), tables, time_unit, defaults)
    instruments = Instruments(model, unit, time_unit, axis == "time")
    reader = Reader(inputs, instruments, {each.name: each for each in screened})
    experiments = _experiments(keys, reader)
    materials = _materials(keys, model, tables, unit)
    requirement = read_requirement(reader, keys.compliance) if keys.compliance else None
    if not experiments and not requirement:
        raise InputError("experiments: is missing; add one, or ask for `compliance` alone")
    if not experiments and (keys.validation or keys.rivals):
        raise InputError("there is nothing to validate against; add `experiments`")
    conditions = [*experiments, *([requirement.conditions] if requirement else [])]
    cautions = [*tables.notes, *reader.cautions, *_assumed_units(keys, reader), *_idle_keys(keys)]
    cautions += [note for each in conditions for note in _uncovered(each, records, time_unit)]
    may_have_surrogate = bool(_surrogate_kind(keys)) or (
        keys.model.kind == "python" and keys.model.surrogate != "none"
    )
    units = dict(inputs.units)
    for sensor in (sensor for each in conditions for sensor in each.sensors.values()):
        slots = sensor.depth_input, sensor.lag, sensor.start and sensor.start.input
        named = zip(slots, ("m", time_unit, time_unit), strict=True)
        units |= {slot: its_unit for slot, its_unit in named if isinstance(slot, str)}
    return _validation(keys.validation or schema.ValidateSection(), unit, time_unit) | {
        "keys": keys,
        "model": model,
        "experiments": tuple(experiments),
        "errors": read_errors(keys, conditions, may_have_surrogate),
        "correlations": read_correlations(keys, conditions),
        "input_units": units,
        "temperature_unit": unit,
        "time_unit": time_unit,
        "axis": axis,
        "folder": folder,
        "materials": tuple(materials),
        "requirement": requirement,
        "records": tuple(records),
        "assumed": tuple(inputs.defaulted),
        "cautions": tuple(dict.fromkeys(cautions)),
        "files": (*getattr(model, "files", ()), *tables.files),
    }


def _model(
    study: schema.StudySection, keys: model_schema.ModelSection, tables: Tables, unit: str
) -> tuple[ForwardModel, list[Record]]:
    """The model as it is described, and the measured histories that it holds."""
    scale = SCALES[study.temperature_unit]
    if isinstance(keys, model_schema.WallSection):
        builder = WallBuilder(scale, tables)
        return builder.build(keys), builder.records
    if isinstance(keys, model_schema.BatterySection):
        return Battery(scale=scale, tolerance=share_of(keys.tolerance, "tolerance")), []
    if isinstance(keys, model_schema.SimulatorSection):
        written = [*study.inputs, *(name for each in study.experiments for name in each.inputs)]
        sensors = dict.fromkeys(name for each in study.experiments for name in each.sensors)
        if study.compliance and not study.experiments:
            # Nothing else names the inputs of the design, or the output that is wanted.
            written += study.compliance.inputs
            if keys.kind != "runs" and not keys.sensors:
                asked = study.compliance.sensor or "output"
                sensors = dict.fromkeys([asked] if isinstance(asked, str) else asked)
        named = named_inputs(study)
        inputs = [name for name in dict.fromkeys(written) if name not in named]
        return Simulator(keys, tables.folder, inputs, list(sensors), unit), []
    return Slab(scale), []


def _surrogate_kind(keys: schema.StudySection) -> str | None:
    """The surrogate that the study is sure to have. A Python function may yet get one."""
    model = keys.model
    if model.surrogate == "none" or model.kind == "pytensor":
        return None
    is_implied = model.kind in ("runs", "command")
    if isinstance(model, model_schema.SimulatorSection):
        # Each of these keys works on runs that are made apart from the sampler.
        is_implied |= any([model.components, model.align, model.timeout])
        is_implied |= bool(SURROGATE_TERMS & keys.errors.keys())
    return model.surrogate or ("gp" if is_implied else None)


def _idle_keys(keys: schema.StudySection) -> list[str]:
    is_sure_to_have_none = keys.model.kind != "python" or keys.model.surrogate == "none"
    if _surrogate_kind(keys) or not is_sure_to_have_none:
        return []
    idle = {"runs", "components", "timeout", "align"} & keys.model.model_fields_set
    idle |= {"surrogate"} if keys.model.surrogate not in (None, "none") else set()
    return [f"model.{key} does nothing, since no surrogate is fitted." for key in sorted(idle)]


def _experiments(keys: schema.StudySection, reader: Reader) -> list[Experiment]:
    experiments = [
        experiment
        for index, section in enumerate(keys.experiments)
        for experiment in reader.experiments(index, section)
    ]
    for name, count in Counter(e.name for e in experiments).most_common(1):
        if count > 1:
            raise InputError(f"experiments: {count} are named {name!r}; give each its own name")
    if (total := sum(e.readings.size for e in experiments)) > MOST_READINGS:
        raise InputError(f"{total:,} readings are over the limit of {MOST_READINGS:,}; thin them")
    is_scored_alone = keys.validation and not (keys.validation.joint or keys.rivals)
    is_pooled = bool(keys.calibrate or keys.compliance or not is_scored_alone)
    reader.cautions += check_distinct_readings(reader.listings, is_pooled)
    if keys.calibrate and (hold_out := keys.calibrate.hold_out):
        with at_place("calibrate.hold_out"):
            experiments = with_hold_out(experiments, hold_out, reader.instruments.time_unit)
    return with_named_noises(experiments)


def _materials(
    keys: schema.StudySection, model: ForwardModel, tables: Tables, unit: str
) -> list[MaterialTests]:
    found = []
    for index, section in enumerate(keys.materials):
        with at_place(place := f"materials[{index}]"):
            table, listed = tables(section), section.missing
            # A test whose temperature is a code cannot be placed, so its whole row goes.
            table, unplaced = tables.without_codes(table, section.temperature, listed, True)
            table = replace(table, frame=table.frame.drop(unplaced))
            for column in section.columns.values():
                table, _ = tables.without_codes(table, column, listed, False)
            tests = material_tests(model, table, section, unit)
            found += [(f"{place} ({table.source})", each) for each in tests]
    check_distinct_tests(found)
    return [tests for _, tests in found]


def _assumed_units(keys: schema.StudySection, reader: Reader) -> list[str]:
    """Notes of the numbers with no unit that the analyst may have meant in another."""
    unit, time_unit = reader.instruments.unit, reader.instruments.time_unit
    notes = model_units.idle_unit(keys) + plain_time_notes(keys, reader.other_units, time_unit)
    unlabelled = {time_unit: list(reader.inputs.tables.assumed_axes)}
    if model_units.takes_model_unit(keys):
        limits = {key: getattr(keys.compliance, key, None) for key in ("limit", "lower_limit")}
        plain = [f"compliance.{key}" for key, limit in limits.items() if is_plain_number(limit)]
        unlabelled[unit] = [*reader.unlabelled, *plain]
    return notes + [
        f"With no unit stated, the model's {assumed} is assumed for {', '.join(places)}."
        for assumed, places in unlabelled.items()
        if places
    ]


def _uncovered(experiment: Experiment, of_model: Sequence[Record], unit: str) -> list[str]:
    """A note for each history that misses a little of the test. More than that is refused."""
    times, notes = experiment.readings.time.values, []
    with at_place(experiment.name):
        for record in (*of_model, *experiment.records.values()):
            # A model's own history may begin late, as one does whose load is switched on late.
            notes += record.held(times, unit, may_start_late=record in of_model)
            notes += record.bridged(times, unit)
    return notes


def _validation(keys: schema.ValidateSection, unit: str, time_unit: str) -> dict[str, Any]:
    def size(key: str, written: float | str) -> Size:
        with at_place(f"validate.{key}"):
            if not (parsed := Size.parse(written, unit)).amount:
                raise InputError("must be positive; leave it out if it is not wanted")
        return parsed

    return {
        "tolerance": None if keys.tolerance is None else size("tolerance", keys.tolerance),
        "joint": size("joint.discrepancy", keys.joint.discrepancy) if keys.joint else None,
        "times": None if keys.times is None else [magnitude(t, time_unit) for t in keys.times],
    }
