"""Histories, stated or measured, on the clock of the test that they belong to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.data.clock import clock_seconds, is_clock
from thermal_pymc.data.table import Table
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics.description import SCALES, History
from thermal_pymc.study.model_schema import HistorySection
from thermal_pymc.study.section import TableSection
from thermal_pymc.study.slots import Slots
from thermal_pymc.study.tables import Tables

_FEW_SAMPLES = 5


@dataclass(frozen=True)
class Record:
    """When a measured history begins and ends, and the usual time between its samples."""

    source: str
    first: float
    last: float
    step: float

    def gaps(self, end: float, unit: str) -> list[tuple[float, str]]:
        """How much of a test from zero to `end` it misses at either end, and that in words."""
        gaps = [
            (self.first, f"{self.source} starts at {self.first:g} {unit}, but the test at 0"),
            (
                end - self.last,
                f"{self.source} ends at {self.last:g} {unit}, but the test runs to {end:g} {unit}",
            ),
        ]
        return [(gap, words) for gap, words in gaps if gap > 1e-9 * abs(end)]

    def longest_hold(self, end: float, reading_step: float) -> float:
        """A few samples of either logger, unless those would be much of the test."""
        of_history = min(_FEW_SAMPLES * self.step, 0.1 * end)
        return max(0.01 * end, of_history, min(_FEW_SAMPLES * reading_step, 0.05 * end))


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
        samples = table.numbers(written.column, spec.unit or None).dropna()
        clock = _clock(written, table, time_unit, logger)[samples.index].dropna()
        clock = clock.sort_values(kind="stable")
        times, values = clock.tolist(), samples[clock.index].tolist()
        if times:
            step = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
            record = Record(Path(table.source).name, times[0], times[-1], step)
    elif is_measured or written.column:
        times = []
    elif written.start is not None:
        raise InputError("stated `times` count from the test's start; remove `start`")
    if not 0 < len(times) == len(values):
        raise InputError("give `times` and as many `values`, or a `file` and its `column`")
    if np.any(np.diff(times) < 0):
        raise InputError("`times` must not fall; sort them")
    if written.scale is not None and spec.unit in SCALES:
        raise InputError("a temperature takes no `scale`; remove it")
    entries = tuple(slots("values", value, spec, may_be_zero=True) for value in values)
    return History(entries, tuple(times), slots.factors(written.scale)), record


def _clock(written: HistorySection, table: Table, unit: str, logger: Logger | None) -> pd.Series:
    """Each row's time since the test began."""
    is_shared = logger is not None and table is logger.table
    column = written.time
    if logger and is_shared and "time" not in written.model_fields_set:
        column = logger.time
    if logger is None or written.start is not None:
        return table.times(column, unit, written.start)
    own = table.frame[table.column(column)]
    theirs = logger.table.frame[logger.table.column(logger.time)]
    is_stamped = is_clock(own) and is_clock(theirs)
    if logger.start is not None and not (logger.is_start_known and (is_shared or is_stamped)):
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
