"""Times written with no unit beside a table whose times are in another unit than the study's."""

from collections.abc import Iterator, Mapping
from typing import Any

from thermal_pymc.data.table import Table
from thermal_pymc.data.units import is_plain_number, is_same_unit
from thermal_pymc.errors import InputError
from thermal_pymc.study import schema
from thermal_pymc.study.model_schema import HistorySection
from thermal_pymc.study.slots import is_name

# The parameters of a prior that can be written with a unit, unless it is a log-normal.
_WITH_UNITS = ("mu", "sigma", "lower", "upper", "c")


def other_unit(table: Table, column: str, unit: str) -> str | None:
    """The unit that the table states for that column, if it is not `unit`."""
    stated = table.unit_of(table.column(column))
    return None if stated is None or is_same_unit(stated, unit) else stated


def check_unambiguous(key: str, written: Any, table: Table, column: str, unit: str) -> None:
    """Refuses a number that could be in the unit of the table's `column`, or in `unit`."""
    if not (theirs := other_unit(table, column, unit)):
        return
    if isinstance(written, schema.PriorSection) and written.dist != "LogNormal":
        for name, value in written:
            if name in _WITH_UNITS:
                check_unambiguous(f"{key}.{name}", value, table, column, unit)
    elif isinstance(written, schema.FromColumn):
        if not table.unit_of(table.column(written.column)):
            raise InputError(
                f"{key}: column {written.column!r} of {table.source} could be in {theirs} or in "
                f'{unit}; put the unit in its header, as in "{written.column} ({theirs})"'
            )
    elif _needs_unit(written):
        number = f"{float(written):.12g}"
        raise InputError(
            f"{key}: {number} could be in {theirs}, as {table.source} is, or in {unit}; write "
            f'"{number} {theirs}" or "{number} {unit}"'
        )


def check_experiment(
    section: schema.ExperimentSection, common: Mapping[str, Any], table: Table, unit: str
) -> None:
    """Its start, end and lags, or the inputs that those name. `common` are the shared inputs."""
    inputs, keys = {**common, **section.inputs}, {"start": section.start, "end": section.end}
    keys |= {f"sensors.{name}.lag": sensor.lag for name, sensor in section.sensors.items()}
    for key, written in keys.items():
        if is_name(written):
            key, written = f"{key}: inputs.{written}", inputs.get(written)
        check_unambiguous(key, written, table, section.time, unit)


def plain_time_notes(keys: schema.StudySection, theirs: set[str], unit: str) -> list[str]:
    """Of the times that belong to no one table. `theirs` are the other units of the tables."""
    places = [place for place, times in _times(keys) if any(map(_needs_unit, times))]
    if not (theirs and places):
        return []
    return [
        f"The readings run in {' and '.join(sorted(theirs))}, but the plain numbers of "
        f"{', '.join(places)} are assumed to be in {unit}. Write their unit to be sure."
    ]


def _times(keys: schema.StudySection) -> Iterator[tuple[str, list[Any]]]:
    groups = {"inputs": keys.inputs}
    groups |= {f"experiments[{i}].inputs": each.inputs for i, each in enumerate(keys.experiments)}
    if keys.compliance:
        groups["compliance.inputs"] = keys.compliance.inputs
        for key in ("time", "peak_from", "peak_until", "position"):
            yield f"compliance.{key}", [getattr(keys.compliance, key)]
    for place, inputs in groups.items():
        for name, value in inputs.items():
            if isinstance(value, HistorySection):
                yield f"{place}.{name}.times", value.times
    if keys.calibrate and keys.calibrate.hold_out:
        yield "calibrate.hold_out.after", [keys.calibrate.hold_out.after]
    if keys.validation:
        yield "validate.times", keys.validation.times or []


def _needs_unit(written: Any) -> bool:
    """Zero is the same in every unit."""
    return is_plain_number(written) and float(written) != 0
