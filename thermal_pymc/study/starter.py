"""A commented study for a file of readings, with a blank wherever only the user can know."""

import json
import os
from os import PathLike
from pathlib import Path

from thermal_pymc.data.clock import is_clock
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
# joint = {{ discrepancy = "3%" }}   # one verdict, against a model error of the size that matters
# times = [100, 500]   # score only the readings nearest these times

# [calibrate]   # learn the inputs from the readings

# [compliance]
# limit = 900
# time = 1000
# requirement = 0.01
"""
_ROLES = {
    "depth": ("depth", "x", "x_m", "position"),
    "sensor": ("sensor", "channel", "thermocouple", "tc"),
    "specimen": ("specimen", "replicate", "sample", "run", "test"),
}


def starter_study(data: str | PathLike[str], out: str | PathLike[str] = "study.toml") -> Path:
    """Write a study for the table `data`, which runs once its priors and errors are filled in."""
    data, out = Path(data), Path(out)
    table = load_table(data)
    time = _time_column(table)
    roles = {
        role: name
        for role, words in _ROLES.items()
        for name in table.frame
        if without_unit(name).lower() in words
        and table.frame[name].nunique() < len(table.frame) / 2
    }
    numeric = table.frame.select_dtypes("number").dropna(axis=1, how="all")
    rest = [name for name in numeric if name not in (time, *roles.values())]
    heat = [name for name in rest if _is_temperature(table.unit_of(name))]
    readings = heat or [name for name in rest if numeric[name].nunique() > 1] or rest
    if not readings:
        raise InputError(f"{data} has no column of readings beside {time!r}; check the file")
    lines = [f"{role} = {_quoted(name)}" for role, name in roles.items()]
    if "depth" in roles or "sensor" in roles:
        readings = [max(readings, key=lambda name: numeric[name].nunique())]
        lines.append(f"temperature = {_quoted(readings[0])}")
        labels = [] if "depth" in roles else table.labels(roles["sensor"]).unique()
        lines += [f"sensors.{_quoted(label)} = {{ depth = {_quoted(BLANK)} }}" for label in labels]
    else:
        lines.append(
            "# Depth is below the heated face. Delete any column that is not a thermocouple."
        )
        for name in readings:
            column = f", column = {_quoted(name)}" * (name != without_unit(name))
            is_unique = list(map(without_unit, readings)).count(without_unit(name)) == 1
            short = without_unit(name) if is_unique else name
            lines.append(f"sensors.{_quoted(short)} = {{ depth = {_quoted(BLANK)}{column} }}")
    stated = table.unit_of(readings[0])
    scales = {parse_unit(name): name for name in ("degC", "K", "degF")} if stated else {}
    clock = is_clock(table.frame[time])
    text = _TEXT.format(
        blank=_quoted(BLANK),
        title=_quoted(data.stem),
        unit=_quoted(scales.get(stated and parse_unit(stated), BLANK)),
        start=f"   # the first reading is {numeric[readings[0]].dropna().iloc[0]:g}",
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


def _time_column(table: Table) -> str:
    def likeness(name: str) -> tuple[bool, ...]:
        plain, unit = without_unit(name).lower(), table.unit_of(name)
        is_timed = bool(unit) and parse_unit(unit).is_compatible_with("s")
        return is_timed, "time" in plain or plain in ("t_s", "seconds"), is_clock(table.frame[name])

    return max(table.frame, key=likeness)


def _is_temperature(unit: str | None) -> bool:
    return bool(unit) and parse_unit(unit).is_compatible_with("K")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
