"""From a wide or long table to one row per reading, specimen by specimen."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from thermal_pymc.data.table import Table, label_of
from thermal_pymc.data.traces import crossing
from thermal_pymc.data.units import convert
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study.clock import TableClock
from thermal_pymc.study.exclusions import excluded
from thermal_pymc.study.schema import ExperimentSection, FromColumn
from thermal_pymc.study.tables import Tables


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
    table, _ = table.without_codes(name, (), unit in SCALES)
    values = table.numbers(name, unit).dropna().drop_duplicates()
    if values.empty:
        raise InputError(f"{table.source}: column {name!r} is empty; fill it in")
    if len(values) > 1:
        raise InputError(
            f"{table.place(values.index[1])}: column {name!r} changes within one specimen; "
            "tell the specimens apart with `specimen` or `where`"
        )
    return float(values.iloc[0])


def column_of(sensor: str, section: ExperimentSection) -> str:
    """The name that the study gives the column of that sensor's readings."""
    return section.temperature or getattr(section.sensors.get(sensor), "column", None) or sensor


def readings_in(
    clock: TableClock,
    section: ExperimentSection,
    depths: Mapping[str, float],
    unit: str,
    tables: Tables,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The readings up to the end, and those that are codes or excluded, indexed by their lines.

    Both have the columns sensor, depth, time and value. The first is ordered by sensor and time,
    and has a column sigma if any sensor's error names one. The second has a column reason.
    """
    times = clock.until(section.end)
    table, codes = replace(clock.table, frame=clock.table.frame.loc[times.index]), {}
    for column in dict.fromkeys(column_of(name, section) for name in depths or [""]):
        if column:
            table, codes[column] = tables.without_codes(
                table, column, section.missing, unit in SCALES
            )
    if section.temperature is None:
        rows = _wide(table, section, depths, unit)
    else:
        rows = _long(table, section, depths, table.numbers(section.temperature, unit))
    rows = rows.assign(time=times)
    is_code, is_read = np.zeros(len(rows), bool), rows.value.notna().to_numpy()
    for name in rows.sensor.unique() if any(map(len, codes.values())) else ():
        is_code |= (rows.sensor == name).values & rows.index.isin(codes[column_of(name, section)])
    present = set(rows.sensor[is_read | is_code].unique())
    for name in depths or [section.temperature]:
        if not present or (depths and name not in present):
            raise InputError(f"{table.source} has no readings for {name!r}; add some or remove it")
    is_left = is_code | (is_read & excluded(rows, section, clock))
    left = rows[is_left].assign(reason=np.where(is_code[is_left], "code", "excluded"))
    if (rows := rows[is_read & ~is_left]).empty:
        raise InputError(
            f"{table.places(left.index)}: every reading is a logger's code or is excluded; "
            "remove this experiment"
        )
    rows = _with_sigmas(rows, table, section, unit)
    for name in ("time", "depth"):
        if (empty := rows[name].isna()).any():
            raise InputError(f"{table.place(empty.idxmax())}: the {name} is empty; fill it in")
    rows = _distinct(rows, table, section)
    return rows.sort_values(["depth", "sensor", "time"], kind="stable"), left


def crossing_time(rows: pd.DataFrame, sensor: str, level: float, source: str) -> float:
    """When `sensor` first crosses `level`."""
    trace = rows[rows.sensor == sensor].set_index("time").value.to_frame(sensor)
    return crossing(trace, sensor, level, source)


def _with_sigmas(
    rows: pd.DataFrame, table: Table, section: ExperimentSection, unit: str
) -> pd.DataFrame:
    sigmas = np.full(len(rows), np.nan)
    for name in rows.sensor.unique():
        error = getattr(section.sensors.get(name), "error", None) or section.error
        if not (error and isinstance(error.sigma, FromColumn)):
            continue
        column, is_own = error.sigma.column, (rows.sensor == name).to_numpy()
        valid, _ = table.without_codes(column, section.missing, False)
        values = valid.numbers(column, None)[rows.index[is_own]]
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
        table.numbers(column_of(name, section), unit)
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
