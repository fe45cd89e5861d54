"""The keys of a study, as written. `study.py` gives them their meaning."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidationError,
    model_validator,
)

from thermal_pymc.errors import InputError, suggestion


def _number_or_text(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    if pd.api.types.is_bool(value) or not pd.api.types.is_number(value) or not abs(value) < 1e300:
        raise ValueError(f'{value!r} is not a finite number; write one, or a string like "25 mm"')
    return float(value)


Quantity = Annotated[float | str, PlainValidator(_number_or_text)]


class Section(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, written: Any) -> Any:
        if isinstance(written, dict) and cls.model_config.get("extra") != "allow":
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in written:
                if key not in keys:
                    raise ValueError(f"unknown key {key!r}; {suggestion(key, keys)}")
        return written


class PriorSection(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Quantity]

    dist: str
    per_experiment: bool = False


class FromColumn(Section):
    column: str


def _kind_of_input(value: Any) -> str:
    if isinstance(value, dict):
        return "<column>" if "column" in value else "<prior>"
    return "<number>"


_Number = Annotated[Quantity, Tag("<number>")]
_Column = Annotated[FromColumn, Tag("<column>")]
Input = Annotated[
    _Number | _Column | Annotated[PriorSection, Tag("<prior>")], Discriminator(_kind_of_input)
]
Value = Annotated[
    _Number | _Column,
    Discriminator(lambda value: "<column>" if isinstance(value, dict) else "<number>"),
]


class ErrorSection(Section):
    sigma: Quantity
    bias: Quantity = 0.0
    floor: Quantity = 0.0


class MeasuredSection(Section):
    value: Value
    sigma: Quantity
    bias: Quantity = 0.0


class SensorSection(Section):
    depth: Quantity
    column: str | None = None
    error: ErrorSection | None = None


class ExperimentSection(Section):
    name: str | None = None
    file: Path | None = None
    data: pd.DataFrame | None = None
    time: str = "time"
    temperature: str | None = None
    depth: str | None = None
    sensor: str | None = None
    specimen: str | None = None
    where: dict[str, Quantity] = {}
    sensors: dict[str, SensorSection] = {}
    inputs: dict[str, Input] = {}
    measured: dict[str, MeasuredSection] = {}
    error: ErrorSection | None = None


class ModelSection(Section):
    kind: Literal["slab"]


class ValidateSection(Section):
    tolerance: Quantity | None = None
    networks: int = Field(default=3, ge=0)


class SamplerSection(Section):
    method: Literal["metropolis", "nuts", "slice", "smc", "isa", "iisga"] = "iisga"
    draws: int | None = Field(default=None, ge=10)
    chains: int = Field(default=4, ge=1)
    random_seed: int | None = Field(default=None, ge=0, lt=2**63)

    def options(self, seed: int) -> dict[str, Any]:
        return self.model_dump() | {"random_seed": seed}


class StudySection(Section):
    title: str = "Untitled study"
    notes: str = ""
    temperature_unit: Literal["degC", "K", "degF"] = "degC"
    model: ModelSection
    inputs: dict[str, Input] = {}
    experiments: list[ExperimentSection] = Field(min_length=1)
    validation: ValidateSection = Field(default=ValidateSection(), alias="validate")
    sampler: SamplerSection = SamplerSection()


def parse_study(written: dict[str, Any]) -> StudySection:
    """Check the keys and types of a study, and report the first fault on one line."""
    try:
        return StudySection.model_validate(written)
    except ValidationError as error:
        fault = error.errors()[0]
    steps = [step for step in fault["loc"] if step not in {"<number>", "<column>", "<prior>"}]
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
    if fault["type"] == "missing":
        given = [key for key in fault["input"] if suggestion(key, steps[-1:]).startswith("did")]
        message = "is missing; " + (f"is {given[0]!r} a misspelling of it?" if given else "add it")
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] in {"model_type", "dict_type"}:
        message = "should be a table of keys, written { key = value }"
    else:
        found = f", not {fault['input']!r}" if pd.api.types.is_scalar(fault["input"]) else ""
        message = fault["msg"].removeprefix("Input ") + found
    raise InputError(f"{place}: {message}" if place else message)
