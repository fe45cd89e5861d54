"""From times as a table has them, in its rows or in a study's keys, to times since the start."""

import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from thermal_pymc.data.clock import STAMP, TIME_OF_DAY, is_clock
from thermal_pymc.data.table import Table, label_of
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.study.plain_times import check_unambiguous


@dataclass(frozen=True)
class TableClock:
    """The times in a table's `column`, in `unit`.

    `zero` is the start as it is written if it `is_on_the_clock`, and otherwise an offset: on a
    clock, from its earliest stamp.
    """

    table: Table
    column: str
    unit: str
    zero: object
    is_on_the_clock: bool

    @cached_property
    def times(self) -> pd.Series:
        """The time since the start of each row."""
        if self._is_stamped and not self.is_on_the_clock:
            return self.table.times(self.column, self.unit) - self.zero
        return self.table.times(self.column, self.unit, self.zero)

    def until(self, end: object) -> pd.Series:
        """`times`, for the rows up to `end`."""
        times = self.times
        if end is None:
            return times
        with at_place("end"):
            last = self.since_start("it", end)
            if last <= 0 and re.fullmatch(TIME_OF_DAY, str(end)):
                last += magnitude("1 day", self.unit)
            if not last > 0:
                raise InputError("is not after the start; correct it")
        return times[~(times > last * (1 + 1e-9))]

    def since_start(self, key: str, written: object) -> float:
        """A time that the study writes on the table's clock. `key` names it in a message."""
        if not self._is_stamped:
            check_unambiguous(key, written, self.table, self.column, self.unit)
            return magnitude(str(written), self.unit) - magnitude(str(self.zero or 0), self.unit)
        if not STAMP.fullmatch(str(written)):
            raise InputError('the table has clock times, so write one, such as "14:05:00"')
        moment = float((self.times - self.table.times(self.column, self.unit, written)).median())
        if re.fullmatch(TIME_OF_DAY, str(written)):
            # A time of day is that of the next day, if the table is nearer to it then.
            next_day = moment + magnitude("1 day", self.unit)
            if next_day - self.times.max() < self.times.min() - moment:
                return next_day
        return moment

    def as_written(self, row: object) -> str:
        """A row's time as a study would write it."""
        column = self.table.column(self.column)
        cell, unit = label_of(self.table.frame[column][row]), self.table.unit_of(column)
        if self._is_stamped:
            return f'"{cell.removeprefix("0 days ")}"'
        return f'"{cell} {unit}"' if unit else cell

    @cached_property
    def _is_stamped(self) -> bool:
        return is_clock(self.table.frame[self.table.column(self.column)])
