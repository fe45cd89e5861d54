"""What every part of a study's schema is built from."""

from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BaseModel, ConfigDict, Discriminator, PlainValidator, Tag, model_validator

from thermal_pymc.errors import suggestion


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
                if key == "dist":
                    raise ValueError("write a name here, and give it this prior under [inputs]")
                if key not in keys:
                    raise ValueError(f"unknown key {key!r}; {suggestion(key, keys)}")
        return written


class TableSection(Section):
    file: Path | None = None
    data: pd.DataFrame | None = None
    missing: list[Quantity] = []


def number_or(table: Any) -> Any:
    """The type of a key that takes either a quantity or a table."""
    return Annotated[
        Annotated[Quantity, Tag("<number>")] | Annotated[table, Tag("<table>")],
        Discriminator(lambda value: "<table>" if isinstance(value, dict) else "<number>"),
    ]
