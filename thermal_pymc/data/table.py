"""A table's columns, found by name and converted to the units asked for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from thermal_pymc.data.clock import clock_seconds, is_clock
from thermal_pymc.data.codes import find_codes
from thermal_pymc.data.units import convert, magnitude, parse_unit
from thermal_pymc.errors import InputError, at_place, suggestion

# A header such as "face (degC)" or "time [s]", split into its name and what is in the brackets.
# East Asian keyboards type wide brackets.
_BRACKETED = re.compile(r"(.*?)\s*[(\[（［](.+)[)\]）］]")
_MOST_PLACES = 8  # A message names no more runs of rows than this.


@dataclass(frozen=True)
class Table:
    """A table that remembers where it came from, so that a message can point to the faulty cell.

    Attributes
    ----------
    frame
        The cells. For a file, its index holds the line numbers.
    source, row_word
        What a message calls the table, and one of its rows.
    units
        The unit of each column that states one somewhere other than in its name.
    """

    frame: pd.DataFrame
    source: str
    units: dict[str, str] = field(default_factory=dict)
    row_word: str = "line"

    def column(self, name: str) -> str:
        """The column that `name` means, whatever its case, spacing or bracketed unit."""
        columns = list(self.frame.columns)
        # The strictest match comes first, so that an exact name settles any doubt.
        for key in (str, plain_name, lambda label: plain_name(without_unit(label))):
            matches = [column for column in columns if key(column) == key(name)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(f"{self.source}: several columns match {name!r}; rename one")
        # The reader gives these names to the columns of a file that has no header.
        if columns[:1] == ["column 1"] and columns[-1].startswith("column "):
            raise InputError(f"{self.source} has no header; put column names above the numbers")
        raise InputError(f"{self.source} has no column {name!r}; {suggestion(name, columns)}")

    def has(self, name: str) -> bool:
        """Whether a column is called `name`, apart from its case, spacing and bracketed unit."""
        return plain_name(name) in {
            plain_name(without_unit(column)) for column in self.frame.columns
        }

    def times(self, name: str, unit: str, start: object = None) -> pd.Series:
        """The column `name` as time since `start`. A clock starts, by default, at its earliest."""
        cells = self.frame[self.column(name)]
        if not is_clock(cells):
            with at_place("start"):
                zero = 0.0 if start is None else magnitude(str(start), unit)
            times = self.numbers(name, unit)
            span = times.max() - times.min()
            # Spreadsheet days and Unix seconds are huge beside the length of any test.
            is_like_date = span and times.min() > max(1e4, 20 * span)
            if start is None and is_like_date:
                raise InputError(
                    f"{self.source}: {name!r} starts at {times.min():.9g}, like a date; save it as "
                    "dates, or give `start` and, if these are days, put (day) in its header"
                )
            return times - zero
        seconds = clock_seconds(cells, start, self.place)
        return seconds if unit == "s" else seconds * magnitude("1 s", unit)

    def labels(self, name: str) -> pd.Series:
        """The column `name` as text, for naming sensors or specimens. No cell may be empty."""
        cells = self.frame[self.column(name)]
        if (empty := cells.isna()).any():
            raise InputError(f"{self.place(empty.idxmax())}: column {name!r} is empty; fill it in")
        return cells.map({cell: label_of(cell) for cell in cells.unique()})

    def unit_of(self, column: str) -> str | None:
        """The unit that the table states for `column`, if it states one."""
        return self.units.get(column) or _unit_in(column)

    def place(self, row: object) -> str:
        """Where a row is, in words such as "readings.csv, line 12"."""
        return f"{self.source}, {self.row_word} {row}"

    def places(self, rows: Sequence[int] | pd.Index) -> str:
        """Where several rows are, in words such as "readings.csv, lines 12, 20 to 25"."""
        lines = np.unique(rows)
        if len(lines) == 1:
            return self.place(lines[0])
        runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1)[:_MOST_PLACES] + 1)
        named = [f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in runs[:_MOST_PLACES]]
        more = f" and {len(runs[-1])} more" * (len(runs) > _MOST_PLACES)
        return f"{self.source}, {self.row_word}s {', '.join(named)}{more}"

    def without_codes(
        self, name: str, listed: Collection[float | str], is_temperature: bool
    ) -> tuple["Table", pd.Series]:
        """The table with the loggers' codes in column `name` emptied, and the cells that were.

        `listed` are further codes, which the user gives.
        """
        cells = self.frame[column := self.column(name)]
        if cells.dtype.kind in "mMb":
            return self, cells[:0]
        if not (is_code := find_codes(cells, listed, is_temperature)).any():
            return self, cells[:0]
        frame = self.frame.copy(deep=False)
        frame[column] = cells.astype(object if cells.dtype.kind == "O" else float).mask(is_code)
        return replace(self, frame=frame), cells[is_code]

    def numbers(self, name: str, unit: str | None) -> pd.Series:
        """The column `name` in `unit`. Empty cells are NaN; any other text is an error."""
        column = self.column(name)
        cells = self.frame[column]
        if cells.dtype.kind in "mMb":
            raise InputError(f"{self.source}: column {column!r} must hold plain numbers")
        values = pd.to_numeric(cells, errors="coerce").astype(float)
        if (bad := cells.notna() & ~np.isfinite(values)).any():
            raise InputError(
                f"{self.place(bad.idxmax())}: {str(cells[bad].iloc[0])!r} in column {column!r} "
                "is not a number; correct it, leave the cell empty, or if it marks a missing "
                "reading list it under `missing`"
            )
        stated = self.unit_of(column)
        if stated is None or unit is None:
            return values
        try:
            # Rounding drops the noise of conversion, so that 366.15 K is the same as 93 °C.
            return pd.Series(convert(values.to_numpy(), stated, unit), values.index).round(11)
        except InputError as error:
            raise InputError(f"{self.source}, column {column!r}: {error}") from None


def label_of(cell: object) -> str:
    """A cell as text. The number 1.0 gives "1", so that it matches the label as it was typed."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def table_from_frame(frame: pd.DataFrame) -> Table:
    """A DataFrame as a table. A named index becomes a column, since it may hold the times."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    plain = frame.reset_index(drop=True).rename(columns=str)
    return Table(plain, "the DataFrame", frame.attrs.get("units", {}), row_word="row")


def _unit_in(label: str) -> str | None:
    """The unit in a header's brackets. "TC (1)" and "face (left)" have none."""
    match = _BRACKETED.fullmatch(label)
    if not match:
        return None
    bracketed = match[2]
    is_unit = not bracketed.isdigit() and parse_unit(bracketed) is not None
    return bracketed if is_unit else None


def without_unit(label: str) -> str:
    """A header without its bracketed unit. Brackets that hold anything else stay."""
    return _BRACKETED.sub(r"\1", label) if _unit_in(label) else label


def plain_name(label: str) -> str:
    """A header in lower case, with each run of spaces or underscores as one space."""
    return re.sub(r"[\s_]+", " ", label).strip().casefold()
