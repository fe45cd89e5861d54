"""Histories, stated or measured, on the clock of the test that they belong to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.data.clock import clock_seconds, is_clock
from thermal_pymc.data.dropouts import find_dropouts
from thermal_pymc.data.table import Table
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics.description import SCALES, History
from thermal_pymc.study.model_schema import HistorySection
from thermal_pymc.study.plain_times import check_unambiguous
from thermal_pymc.study.records import Record
from thermal_pymc.study.section import TableSection
from thermal_pymc.study.slots import Slots
from thermal_pymc.study.tables import Tables


@dataclass(frozen=True)
class Logger:
    """One specimen's rows of readings. `start` is when its test began, on their clock."""

    section: TableSection
    table: Table
    time: str
    start: Any
    is_start_known: bool

    def holds(self, history: HistorySection) -> bool:
        """Whether the history is a column of this same table."""
        if history.file is None:
            return history.data is None or history.data is self.section.data
        return history.file == self.section.file


def read_history(
    written: HistorySection,
    spec: InputSpec,
    slots: Slots,
    tables: Tables,
    time_unit: str = "s",
    logger: Logger | None = None,
) -> tuple[History, Record | None]:
    """The history in the input's unit and, if it was measured, its record."""
    spec, record = replace(spec, takes_history=False), None
    times, values = [magnitude(time, time_unit) for time in written.times], written.values
    is_measured = written.file is not None or written.data is not None
    if written.column and not (times or values) and (is_measured or logger):
        table = logger.table if logger and logger.holds(written) else tables(written)
        is_shared = logger is not None and table is logger.table
        listed = written.missing + (logger.section.missing if logger and is_shared else [])
        valid, _ = tables.without_codes(table, written.column, listed, spec.unit in SCALES)
        samples = valid.numbers(written.column, spec.unit or None)
        clock = _clock(written, table, time_unit, logger, tables).dropna()
        clock = clock.sort_values(kind="stable")
        is_blank = samples[clock.index].isna()
        times, values = clock[~is_blank].tolist(), samples[clock.index][~is_blank].tolist()
        if not times:
            raise InputError(
                f"{table.source} has no row with a time and {written.column!r}; add some"
            )
        record = _record(written, table, np.array(times), clock[is_blank].to_numpy())
    elif is_measured or written.column:
        times = []
    elif written.start is not None:
        raise InputError("stated `times` count from the test's start; remove `start`")
    elif written.missing:
        raise InputError("stated `values` have none missing; remove `missing`")
    elif written.gaps:
        raise InputError("stated `times` are always joined by straight lines; remove `gaps`")
    if not 0 < len(times) == len(values):
        raise InputError("give `times` and as many `values`, or a `file` and its `column`")
    if np.any(np.diff(times) < 0):
        raise InputError("`times` must not fall; sort them")
    if written.scale is not None and spec.unit in SCALES:
        raise InputError("a temperature takes no `scale`; remove it")
    spec = replace(spec, may_be_least=True)
    entries = tuple(slots("values", value, spec) for value in values)
    return History(entries, tuple(times), slots.factors(written.scale)), record


def _record(written: HistorySection, table: Table, times: np.ndarray, blank: np.ndarray) -> Record:
    step = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    dropouts = find_dropouts(times, blank)
    if written.gaps == "bridge":
        dropouts = tuple(each._replace(is_sure=False) for each in dropouts)
    return Record(Path(table.source).name, float(times[0]), float(times[-1]), step, dropouts)


def _clock(
    written: HistorySection, table: Table, unit: str, logger: Logger | None, tables: Tables
) -> pd.Series:
    """Each row's time since the test began."""
    is_shared = logger is not None and table is logger.table
    column = written.time
    if logger and is_shared and "time" not in written.model_fields_set:
        column = logger.time
    check_unambiguous("start", written.start, table, column, unit)
    tables.note_axis(table, column, unit)
    if logger is None or written.start is not None:
        return table.times(column, unit, written.start)
    own = table.frame[table.column(column)]
    theirs = logger.table.frame[logger.table.column(logger.time)]
    is_stamped = is_clock(own) and is_clock(theirs)
    if not logger.is_start_known:
        raise InputError(
            "the readings' `start` is a prior or an input, which a measured history cannot follow; "
            "state that `start` as a time, or give the history a `start` of its own"
        )
    if logger.start is not None and not (is_shared or is_stamped):
        raise InputError(
            "the readings have a `start`, and this history may or may not be on their clock; "
            "give it a `start` of its own, which is when the test began on its clock"
        )
    if not is_stamped:
        return table.times(column, unit, logger.start)
    # Two loggers' stamps are read as one column, so that both get the same zero and date order.
    since_start = logger.table.times(logger.time, unit, logger.start)
    anchor = since_start.idxmin()
    together = pd.concat([pd.Series([theirs[anchor]], [-1], theirs.dtype), own])
    seconds = clock_seconds(together, None, table.place)
    per_second = 1.0 if unit == "s" else magnitude("1 s", unit)
    return (seconds.iloc[1:] - seconds.iloc[0]) * per_second + since_start[anchor]
