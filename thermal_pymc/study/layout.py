"""From a wide or long table to one row per reading, specimen by specimen."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from thermal_pymc.data.clock import STAMP, TIME_OF_DAY, is_clock
from thermal_pymc.data.table import Table, label_of
from thermal_pymc.data.traces import crossing
from thermal_pymc.data.units import convert, magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.study.schema import ExperimentSection, FromColumn


def specimens(table: Table, section: ExperimentSection) -> Iterator[tuple[str | None, Table]]:
    """The rows that `where` keeps, split by the `specimen` column if there is one."""
    for name, wanted in section.where.items():
        labels = table.labels(name)
        if not (kept := labels == label_of(wanted)).any():
            remedy = suggestion(label_of(wanted), labels.unique())
            raise InputError(f"{table.source} has no row with {name} = {wanted!r}; {remedy}")
        table = replace(table, frame=table.frame[kept])
    if section.specimen is None:
        yield None, table
        return
    for label, frame in table.frame.groupby(table.labels(section.specimen), sort=False):
        yield label, replace(table, frame=frame)


def constant_in(table: Table, name: str, unit: str | None) -> float:
    """The one value that column `name` holds for this specimen."""
    values = table.numbers(name, unit).dropna().drop_duplicates()
    if values.empty:
        raise InputError(f"{table.source}: column {name!r} is empty; fill it in")
    if len(values) > 1:
        raise InputError(
            f"{table.place(values.index[1])}: column {name!r} changes within one specimen; "
            "tell the specimens apart with `specimen` or `where`"
        )
    return float(values.iloc[0])


def clock_of(
    table: Table, section: ExperimentSection, zero: object, is_on_the_clock: bool, unit: str
) -> pd.Series:
    """The time since the start of each row up to the end.

    `zero` is the start as it is written, or else an offset: on a clock, from its earliest stamp.
    """
    is_stamped = is_clock(table.frame[table.column(section.time)])
    if is_stamped and not is_on_the_clock:
        times = table.times(section.time, unit) - zero
    else:
        times = table.times(section.time, unit, zero)
    if section.end is None:
        return times
    with at_place("end"):
        if not is_stamped:
            last = magnitude(str(section.end), unit) - magnitude(str(zero or 0), unit)
        elif STAMP.fullmatch(str(section.end)):
            last = (times - table.times(section.time, unit, section.end)).median()
            if last <= 0 and re.fullmatch(TIME_OF_DAY, str(section.end)):
                last += magnitude("1 day", unit)
        else:
            raise InputError('the table has clock times, so write one, such as "14:05:00"')
        if not last > 0:
            raise InputError("is not after the start; correct it")
    return times[~(times > last * (1 + 1e-9))]


def readings_in(
    table: Table,
    section: ExperimentSection,
    depths: Mapping[str, float],
    unit: str,
    clock: pd.Series,
) -> pd.DataFrame:
    """Columns sensor, depth, time and value, ordered by sensor and time, without empty cells.

    There is also a column sigma, if any sensor's error names one.
    """
    if section.temperature is None:
        rows = _wide(table, section, depths, unit)
    else:
        rows = _long(table, section, depths, table.numbers(section.temperature, unit))
    rows = _with_sigmas(rows.assign(time=clock).dropna(subset="value"), table, section, unit)
    present = set(rows.sensor.unique())
    for name in depths or [section.temperature]:
        if rows.empty or (depths and name not in present):
            raise InputError(f"{table.source} has no readings for {name!r}; add some or remove it")
    for name in ("time", "depth"):
        if (empty := rows[name].isna()).any():
            raise InputError(f"{table.place(empty.idxmax())}: the {name} is empty; fill it in")
    return _distinct(rows, table, section).sort_values(["depth", "sensor", "time"], kind="stable")


def aligned(rows: pd.DataFrame, sensor: str, level: float, source: str) -> pd.DataFrame:
    """With the clock restarted where `sensor` first crosses `level`."""
    trace = rows[rows.sensor == sensor].set_index("time").value.to_frame(sensor)
    return rows.assign(time=rows.time - crossing(trace, sensor, level, source))


def _with_sigmas(
    rows: pd.DataFrame, table: Table, section: ExperimentSection, unit: str
) -> pd.DataFrame:
    sigmas = np.full(len(rows), np.nan)
    for name in rows.sensor.unique():
        error = getattr(section.sensors.get(name), "error", None) or section.error
        if not (error and isinstance(error.sigma, FromColumn)):
            continue
        column, is_own = error.sigma.column, (rows.sensor == name).to_numpy()
        values = table.numbers(column, None)[rows.index[is_own]]
        if stated := table.unit_of(table.column(column)):
            with at_place(f"{table.source}, column {column!r}"):
                values[:] = convert(values.to_numpy(), stated, unit, difference=True)
        if (empty := values.isna()).any():
            raise InputError(
                f"{table.place(empty.idxmax())}: column {column!r} is empty beside a reading; fill "
                "in its uncertainty, or empty the reading too"
            )
        # A standard deviation of repeats is zero where they happen to agree, as at the start.
        if (bad := (values < 0) | ((values == 0) & (not error.floor))).any():
            raise InputError(
                f"{table.place(bad.idxmax())}: the uncertainty in column {column!r} must be "
                "positive; correct it, or if it is zero add a `floor`"
            )
        sigmas[is_own] = values
    return rows if np.isnan(sigmas).all() else rows.assign(sigma=sigmas)


def _distinct(rows: pd.DataFrame, table: Table, section: ExperimentSection) -> pd.DataFrame:
    """A row written twice is one reading, and a clock too coarse for a few is averaged over.

    Two values at most times are more likely two tests run together.
    """
    if not rows.duplicated(["sensor", "time"]).any():
        return rows
    rows = rows.drop_duplicates()
    clash = rows.duplicated(["sensor", "time"])
    if section.repeated is None and clash.sum() > 0.25 * len(rows):
        row = rows[clash].iloc[0]
        raise InputError(
            f"{table.place(row.name)}: a second, different reading of {row.sensor!r} at time "
            f"{row.time:g}; name the `specimen`, `depth` or `sensor` column, or if this is one "
            'test add repeated = "average"'
        )
    return rows.assign(
        value=rows.groupby(["sensor", "time"], observed=True).value.transform("mean")
    )[~clash]


def _wide(
    table: Table, section: ExperimentSection, depths: Mapping[str, float], unit: str
) -> pd.DataFrame:
    if section.depth or section.sensor:
        raise InputError("`depth` and `sensor` need `temperature`, the column of readings; add it")
    if not depths:
        raise InputError("no sensors; add one such as sensors.face = { depth = 0.0 }")
    traces = (
        table.numbers(getattr(section.sensors.get(name), "column", None) or name, unit)
        .to_frame("value")
        .assign(
            sensor=pd.Categorical.from_codes(np.full(len(table.frame), i), list(depths)),
            depth=depth,
        )
        for i, (name, depth) in enumerate(depths.items())
    )
    return pd.concat(traces)


def _long(
    table: Table, section: ExperimentSection, depths: Mapping[str, float], values: pd.Series
) -> pd.DataFrame:
    rows = values.to_frame("value")
    if section.depth:
        rows["depth"] = table.numbers(section.depth, "m")
    if section.sensor:
        rows["sensor"] = table.labels(section.sensor)
    elif section.depth:
        rows["sensor"] = rows.depth.map(lambda depth: f"{1000 * depth:.9g} mm")
        for name, depth in depths.items():
            rows.loc[np.isclose(rows.depth, depth, rtol=1e-9, atol=0), "sensor"] = name
    elif len(depths) == 1:
        rows["sensor"] = next(iter(depths))
    else:
        raise InputError("name the `depth` or `sensor` column, or list exactly one sensor")
    stated = rows.sensor.map(depths).astype(float)
    if not section.depth:
        if stated.isna().any():
            name = rows.sensor[stated.isna()].iloc[0]
            raise InputError(f"sensor {name!r} in {table.source} has no depth; add it to `sensors`")
        return rows.assign(depth=stated)
    expected = stated.fillna(rows.groupby("sensor").depth.transform("first"))
    if (moved := rows.depth.notna() & ~np.isclose(rows.depth, expected, 1e-9, 0)).any():
        raise InputError(f"{table.place(moved.idxmax())}: this sensor has two depths; correct one")
    return rows
