"""The keys of a study, as written. `study.py` gives them their meaning."""

import math
import re
from collections.abc import Iterator
from datetime import date
from datetime import time as time_of_day
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import pandas as pd
from pydantic import ConfigDict, Discriminator, Field, PlainValidator, Tag, ValidationError

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.study.model_schema import HistorySection, Model
from thermal_pymc.study.section import Quantity, Section, TableSection, number_or

BLANK = "FILL IN"
Keys = TypeVar("Keys", bound=Section)


class HyperpriorSection(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Quantity]

    dist: str


if TYPE_CHECKING:
    Parameter = float | str | HyperpriorSection
else:
    Parameter = number_or(HyperpriorSection)


class PriorSection(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Parameter]

    dist: str
    per_experiment: bool = False

    def written(self) -> dict[str, Any]:
        return {key: dict(v) if isinstance(v, Section) else v for key, v in self}


class FromColumn(Section):
    column: str


def _kind_of_input(value: Any) -> str:
    if not isinstance(value, dict):
        return "<number>"
    if "dist" not in value and value.keys() & HistorySection.model_fields.keys() - {"column"}:
        return "<history>"
    return "<column>" if "column" in value else "<prior>"


def _kind_of_sigma(value: Any) -> str:
    if not isinstance(value, dict):
        return "<number>"
    return "<column>" if "column" in value else "<prior>"


def _kind_of_start(value: Any) -> str:
    return "<prior>" if isinstance(value, dict) else "<time>"


if TYPE_CHECKING:
    Input = float | str | FromColumn | PriorSection | HistorySection
    Sigma = float | str | FromColumn | PriorSection
    Value = float | str | FromColumn
    Uncertain = float | str | PriorSection
    Start = Any
else:
    _PRIOR = Annotated[PriorSection, Tag("<prior>")]
    _FIXED = Annotated[Quantity, Tag("<number>")] | Annotated[FromColumn, Tag("<column>")]
    _HISTORY = Annotated[HistorySection, Tag("<history>")]
    Input = Annotated[_FIXED | _PRIOR | _HISTORY, Discriminator(_kind_of_input)]
    Sigma = Annotated[_FIXED | _PRIOR, Discriminator(_kind_of_sigma)]
    Value, Uncertain = number_or(FromColumn), number_or(PriorSection)
    Start = Annotated[Annotated[Any, Tag("<time>")] | _PRIOR, Discriminator(_kind_of_start)]


def _time_range(written: Any) -> tuple[Any, Any]:
    """An open end is written as an infinity or, from Python, as None. It is kept as None."""
    if not isinstance(written, list | tuple) or len(written) != 2:
        raise ValueError("write a list of ranges, as in [[100, 150], [700, inf]]")
    start, end = written
    for time in written:
        is_time = isinstance(time, str | Real | date | time_of_day) and not pd.isna(time)
        if time is not None and not is_time:
            raise ValueError(f"{time!r} is not a time; write one, or inf for an open end")
    return None if start == -math.inf else start, None if end == math.inf else end


TimeRange = Annotated[tuple[Any, Any], PlainValidator(_time_range)]


class ErrorSection(Section):
    sigma: Sigma | None = None
    bias: Quantity = 0.0
    gain: Quantity = 0.0
    floor: Quantity = 0.0


class MeasuredSection(Section):
    value: Value
    sigma: Quantity
    bias: Quantity = 0.0


class SensorSection(Section):
    depth: Uncertain | None = None
    lag: Uncertain | None = None
    column: str | None = None
    error: ErrorSection | None = None
    exclude: list[TimeRange] = []


class ExperimentSection(TableSection):
    name: str | None = None
    regime: Literal["validation", "application"] = "validation"
    time: str = "time"
    position: str | None = None
    start: Start = None
    end: Any = None
    exclude: list[TimeRange] = []
    repeated: Literal["average"] | None = None
    temperature: str | None = None
    depth: str | None = None
    sensor: str | None = None
    specimen: str | None = None
    where: dict[str, Quantity] = {}
    sensors: dict[str, SensorSection] = {}
    inputs: dict[str, Input] = {}
    measured: dict[str, MeasuredSection] = {}
    error: ErrorSection | None = None


class MaterialSection(TableSection):
    temperature: str = "temperature"
    columns: dict[str, str] = Field(min_length=1)
    sigma: dict[str, Quantity] = {}
    layer: int = Field(default=1, ge=1)


class JointSection(Section):
    discrepancy: Quantity


class ValidateSection(Section):
    tolerance: Quantity | None = None
    times: list[Quantity] | None = None
    networks: int = Field(default=3, ge=0)
    joint: JointSection | None = None


class HoldOutSection(Section):
    after: Quantity | None = None
    sensors: list[str] = []
    experiments: list[str] = []


class CalibrateSection(Section):
    likelihood: Literal["latent", "independent", "bias", "diagonal"] | None = None
    algorithm: Literal["binned", "spectral"] | None = None
    hold_out: HoldOutSection | None = None
    level: float = Field(default=0.95, gt=0, lt=1)


class ComplianceSection(Section):
    limit: Quantity | None = None
    lower_limit: Quantity | None = None
    time: Quantity | None = None
    peak_from: Quantity | None = None
    peak_until: Quantity | None = None
    position: Quantity | None = None
    depth: Quantity | list[Quantity] | None = None
    sensor: str | list[str] | None = None
    requirement: float | None = Field(default=None, gt=0, lt=1)
    inputs: dict[str, Input] = {}


class CorrelationSection(Section):
    inputs: list[str] = Field(min_length=2, max_length=2)
    correlation: Uncertain


class PredictionSection(Section):
    inputs: dict[str, Input] = {}
    sensors: dict[str, SensorSection] = {}
    times: list[Quantity] = []


class RivalSection(Section):
    name: str
    model: Model
    inputs: dict[str, Input] = {}


class SamplerSection(Section):
    method: Literal["metropolis", "nuts", "slice", "smc", "isa", "iisga", "nested"] | None = None
    draws: int | None = Field(default=None, ge=10)
    chains: int = Field(default=4, ge=1)
    random_seed: int | None = Field(default=None, ge=0, lt=2**63)


class StudySection(Section):
    title: str = "Untitled study"
    notes: str = ""
    temperature_unit: Literal["degC", "K", "degF"] = "degC"
    model: Model
    inputs: dict[str, Input] = {}
    experiments: list[ExperimentSection] = []
    materials: list[MaterialSection] = []
    rivals: list[RivalSection] = []
    correlations: list[CorrelationSection] = []
    errors: dict[str, Uncertain] = {}
    validation: ValidateSection | None = Field(default=None, alias="validate")
    calibrate: CalibrateSection | None = None
    compliance: ComplianceSection | None = None
    sampler: SamplerSection = SamplerSection()


def _blanks(written: Any, place: str) -> Iterator[str]:
    if isinstance(written, dict):
        for key, value in written.items():
            yield from _blanks(value, f"{place}.{key}".lstrip("."))
    elif isinstance(written, list):
        for index, value in enumerate(written):
            yield from _blanks(value, f"{place}[{index}]")
    elif isinstance(written, str) and written == BLANK:
        yield place


def parse_study(written: dict[str, Any]) -> StudySection:
    """Check the keys and types of a study, and report the first fault on one line."""
    if blanks := list(_blanks(written, "")):
        others = f", and {len(blanks) - 1} more" * (len(blanks) > 1)
        raise InputError(f'{blanks[0]}: is still "{BLANK}"{others}; state your own value')
    return parsed(StudySection, written)


def parsed(section: type[Keys], written: dict[str, Any]) -> Keys:
    """`written` as that kind of section. Its first fault is reported on one line."""
    try:
        return section.model_validate(written)
    except ValidationError as error:
        fault = error.errors()[0]
    steps = [step for step in fault["loc"] if not re.fullmatch("<[a-z]+>", str(step))]
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
    if fault["type"] == "missing":
        written = fault["input"] if isinstance(fault["input"], dict) else {}
        given = [key for key in written if suggestion(key, steps[-1:]).startswith("did")]
        message = "is missing; " + (f"is {given[0]!r} a misspelling of it?" if given else "add it")
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] in {"model_type", "dict_type"}:
        message = "should be a table of keys, written { key = value }"
    else:
        found = f", not {fault['input']!r}" if pd.api.types.is_scalar(fault["input"]) else ""
        message = fault["msg"].removeprefix("Input ") + found
    raise InputError(f"{place}: {message}" if place else message)
