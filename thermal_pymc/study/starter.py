"""A commented study for a file of readings, with a blank wherever only the user can know."""

import json
import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from thermal_pymc.data.clock import is_clock
from thermal_pymc.data.codes import find_codes
from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import Table, without_unit
from thermal_pymc.data.units import parse_unit
from thermal_pymc.errors import InputError
from thermal_pymc.study.schema import BLANK

_TEXT = """\
# Replace every {blank}. `thermal-pymc check` names the next one, then shows what is read.
title = {title}
temperature_unit = {unit}   # degC, K or degF, for results and for numbers with no unit

[model]
kind = "slab"   # constant flux on one face, the other insulated; "wall" adds layers and losses

# A number is known, and a table is a prior. Numbers are SI unless written as in "25.4 mm".
# per_experiment = true gives each specimen its own value.
[inputs]
initial = {blank}{start}
thickness = {blank}
q = {{ dist = "Normal", mu = {blank}, sigma = {blank} }}   # W/m²
k = {{ dist = "Normal", mu = {blank}, sigma = {blank}, per_experiment = true }}   # W/m/K
rho_c = {{ dist = "Normal", mu = {blank}, sigma = {blank}, per_experiment = true }}   # J/m³/K

[[experiments]]
file = {file}
time = {time}
# start = {example}   # when heating began, if not at {zero}
{layout}
# The noise's standard deviation and the half-width of any bias: degrees, or a share as in "0.5%".
error = {{ sigma = {blank}, bias = {blank} }}

[validate]
# joint = {{ discrepancy = "3%" }}   # is the model's error within this size?
# times = [100, 500]   # score only the readings nearest these times

# [calibrate]   # learn the inputs from the readings

# [compliance]
# limit = 900
# time = 1000
# requirement = 0.01
"""
# In a long table, with a row for each reading, these headers mark the columns that label it.
_ROLES = {
    "depth": ("depth", "x", "x_m", "position"),
    "sensor": ("sensor", "channel", "thermocouple", "tc"),
    "specimen": ("specimen", "replicate", "sample", "run", "test"),
}


def starter_study(data: str | PathLike[str], out: str | PathLike[str] = "study.toml") -> Path:
    """Write a commented study file for a table of readings.

    The columns of times and temperatures are guessed from their names and units. What only you can
    know, such as the priors, the depths and the sensors' errors, is left blank, and `load_study`
    names the next blank until all are filled in.

    Parameters
    ----------
    data : path
        The file of readings, in any format that `read_table` takes.
    out : path, default "study.toml"
        The file to write. It must not exist.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    InputError
        If `out` exists, or the table has no column of readings.

    Examples
    --------
    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> readings = pd.DataFrame({"time (s)": [0, 100, 200], "face (degC)": [25.0, 98.0, 128.0]})
    >>> readings.to_csv("readings.csv", index=False)
    >>> text = tp.starter_study("readings.csv").read_text("utf-8")
    >>> [line for line in text.splitlines() if line.startswith(("file", "time"))]
    ['file = "readings.csv"', 'time = "time (s)"']
    """
    data, out = Path(data), Path(out)
    table = _without_codes(load_table(data))
    time = _time_column(table)
    roles = _label_columns(table)
    readings = _reading_columns(table, taken=[time, *roles.values()])
    if not readings:
        raise InputError(f"{data} has no column of readings beside {time!r}; check the file")
    lines = [f"{role} = {_quoted(name)}" for role, name in roles.items()]
    if "depth" in roles or "sensor" in roles:
        # A long table has one column of readings. Any others are settings, which vary less.
        readings = [max(readings, key=lambda name: table.frame[name].nunique())]
        lines += _long_layout(table, roles, readings[0])
    else:
        lines += _wide_layout(readings)
    first_reading = table.frame[readings[0]].dropna().iloc[0]
    clock = is_clock(table.frame[time])
    text = _TEXT.format(
        blank=_quoted(BLANK),
        title=_quoted(data.stem),
        unit=_quoted(_temperature_unit(table.unit_of(readings[0]))),
        start=f"   # the first reading is {first_reading:g}",
        file=_quoted(Path(os.path.relpath(data.resolve(), out.resolve().parent)).as_posix()),
        time=_quoted(time),
        example='"14:05:00"' if clock else 10,
        zero="the first row" if clock else "zero",
        layout="\n".join(lines),
    )
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{out} exists; name another file with --out") from None
    return out


def _without_codes(table: Table) -> Table:
    """So that a column of readings is known for one though it holds "OVLD"."""
    frame = table.frame.copy()
    for position, (_, cells) in enumerate(table.frame.items()):
        if cells.dtype.kind == "O":
            valid = cells.mask(find_codes(cells, (), False))
            if (numbers := pd.to_numeric(valid, errors="coerce")).count() == valid.count() > 0:
                frame.isetitem(position, numbers)
    return replace(table, frame=frame)


def _time_column(table: Table) -> str:
    """The likeliest column: by its unit, then by its name, then by holding clock times."""

    def likeness(name: str) -> tuple[bool, ...]:
        plain, unit = without_unit(name).lower(), table.unit_of(name)
        has_time_unit = bool(unit) and parse_unit(unit).is_compatible_with("s")
        has_time_name = "time" in plain or plain in ("t_s", "seconds")
        return has_time_unit, has_time_name, is_clock(table.frame[name])

    return max(table.frame, key=likeness)


def _label_columns(table: Table) -> dict[str, str]:
    """The column for each of `_ROLES` that has one. Labels repeat, as a sensor's readings don't."""
    return {
        role: name
        for role, words in _ROLES.items()
        for name in table.frame
        if without_unit(name).lower() in words
        and table.frame[name].nunique() < len(table.frame) / 2
    }


def _reading_columns(table: Table, taken: list[str]) -> list[str]:
    """The numeric columns with a temperature's unit, or else those that vary, or else all."""
    numeric = table.frame.select_dtypes("number").dropna(axis=1, how="all")
    candidates = [name for name in numeric if name not in taken]
    temperatures = [name for name in candidates if _is_temperature(table.unit_of(name))]
    varying = [name for name in candidates if numeric[name].nunique() > 1]
    return temperatures or varying or candidates


def _long_layout(table: Table, roles: dict[str, str], readings: str) -> list[str]:
    """The study's lines for a table that has every sensor's readings in one column."""
    lines = [f"temperature = {_quoted(readings)}"]
    if "depth" not in roles:
        for label in table.labels(roles["sensor"]).unique():
            lines.append(f"sensors.{_quoted(label)} = {{ depth = {_quoted(BLANK)} }}")
    return lines


def _wide_layout(columns: list[str]) -> list[str]:
    """The study's lines for a table that has a column for each sensor."""
    lines = ["# Depth is below the heated face. Delete any column that is not a thermocouple."]
    short_names = [without_unit(column) for column in columns]
    for column, short in zip(columns, short_names, strict=True):
        sensor = short if short_names.count(short) == 1 else column
        keys = f"depth = {_quoted(BLANK)}"
        if column != short:
            keys += f", column = {_quoted(column)}"
        lines.append(f"sensors.{_quoted(sensor)} = {{ {keys} }}")
    return lines


def _temperature_unit(stated: str | None) -> str:
    """A study's spelling of the unit that a column states, or a blank if it has none."""
    if not stated:
        return BLANK
    spellings = {parse_unit(name): name for name in ("degC", "K", "degF")}
    return spellings.get(parse_unit(stated), BLANK)


def _is_temperature(unit: str | None) -> bool:
    return bool(unit) and parse_unit(unit).is_compatible_with("K")


def _quoted(text: str) -> str:
    """`text` as a TOML string, whose escapes include JSON's."""
    return json.dumps(text, ensure_ascii=False)
