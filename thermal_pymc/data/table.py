"""Tables as people save them: finding the header, the units and the numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from thermal_pymc.data.clock import clock_seconds, is_clock
from thermal_pymc.data.text import Rows, is_number, read_rows
from thermal_pymc.data.units import convert, magnitude, parse_unit
from thermal_pymc.errors import InputError, at_place, suggestion

_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "—"}
_BRACKETED = re.compile(r"(.*?)\s*[(\[](.+)[)\]]")
_COMMENT_MARKS = ("#", "%", "//", "!")
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


@dataclass(frozen=True)
class Table:
    """A table that remembers its origin: `frame` is indexed by line number for a file."""

    frame: pd.DataFrame
    source: str
    units: dict[str, str] = field(default_factory=dict)
    row_word: str = "line"

    def column(self, name: str) -> str:
        """The column that `name` means, whatever its case, spacing or bracketed unit."""
        columns = list(self.frame.columns)
        for key in (str, _plain, lambda label: _plain(without_unit(label))):
            matches = [column for column in columns if key(column) == key(name)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(f"{self.source}: several columns match {name!r}; rename one")
        if columns[:1] == ["column 1"] and columns[-1].startswith("column "):
            raise InputError(f"{self.source} has no header; put column names above the numbers")
        raise InputError(f"{self.source} has no column {name!r}; {suggestion(name, columns)}")

    def has(self, name: str) -> bool:
        return _plain(name) in {_plain(without_unit(column)) for column in self.frame.columns}

    def times(self, name: str, unit: str, start: object = None) -> pd.Series:
        """The column `name` as time since `start`. A clock starts, by default, at its earliest."""
        cells = self.frame[self.column(name)]
        if not is_clock(cells):
            with at_place("start"):
                zero = 0.0 if start is None else magnitude(str(start), unit)
            return self.numbers(name, unit) - zero
        seconds = clock_seconds(cells, start, self.place)
        return seconds if unit == "s" else seconds * magnitude("1 s", unit)

    def labels(self, name: str) -> pd.Series:
        cells = self.frame[self.column(name)]
        if (empty := cells.isna()).any():
            raise InputError(f"{self.place(empty.idxmax())}: column {name!r} is empty; fill it in")
        return cells.map({cell: label_of(cell) for cell in cells.unique()})

    def unit_of(self, column: str) -> str | None:
        return self.units.get(column) or _unit_in(column)

    def place(self, row: object) -> str:
        return f"{self.source}, {self.row_word} {row}"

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
                "is not a number; correct it or leave the cell empty"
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
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a CSV, TSV, whitespace-separated or xlsx table.

    Title lines, comments and empty rows are skipped. A row of units under the header goes to
    `.attrs["units"]`; values are not converted.
    """
    table = load_table(Path(path))
    frame = table.frame.reset_index(drop=True)
    frame.attrs["units"] = table.units
    return frame


def table_from_frame(frame: pd.DataFrame) -> Table:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    plain = frame.reset_index(drop=True).rename(columns=str)
    return Table(plain, "the DataFrame", frame.attrs.get("units", {}), row_word="row")


def load_table(path: Path) -> Table:
    rows, delimiter = read_rows(path)
    header, units, body = _find_header(rows, path)
    if header is None:
        header, body = _numeric_header(body)
    names = _rejoined(header) if delimiter == " " else header
    width = len(names)
    for line, row in body.items():
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under a header of {width}; "
                "look for a stray delimiter or a decimal comma"
            )
        if delimiter == " " and len(row) < width:
            raise InputError(f"{path}, line {line}: a cell is missing; write NaN in its place")
    cells = pd.DataFrame(list(body.values()), index=list(body), dtype=object)
    cells = cells.reindex(columns=range(width)).fillna("").astype(str)
    frame = _parse(cells, path, delimiter)
    frame.columns = [name or f"column {i + 1}" for i, name in enumerate(names)]
    filled = frame.loc[:, frame.notna().any().to_numpy() | np.array(names, dtype=bool)]
    return Table(filled, str(path), {n: u for n, u in zip(names, units, strict=False) if u})


def _find_header(rows: Rows, path: Path) -> tuple[list[str] | None, list[str], Rows]:
    """Column names, their units if a row gives them, and the rows of data."""

    def filled(row: list[str]) -> int:
        return sum(map(bool, row))

    numeric = [
        line
        for line, row in rows.items()
        if any(map(is_number, row)) and not row[0].startswith(_COMMENT_MARKS)
    ]
    if not numeric:
        raise InputError(f"{path}: there are no rows of numbers; check that this is the data file")
    usual_width = Counter(filled(rows[line]) for line in numeric).most_common(1)[0][0]
    usual_numbers = Counter(sum(map(is_number, rows[n])) for n in numeric[-100:]).most_common(1)
    first_full = next(n for n in numeric if sum(map(is_number, rows[n])) >= usual_numbers[0][0])

    # Walk up from the first full row of numbers, past rows with gaps, to the labels.
    above = [(line, row) for line, row in rows.items() if line < first_full]
    labels = [
        (line, row)
        for line, row in above
        if not _is_data(row) and (filled(row) >= usual_width or _is_units(row))
    ]
    uncommented = [entry for entry in labels if not entry[1][0].startswith(_COMMENT_MARKS)]
    if uncommented != labels and not all(_is_units(row) for _, row in uncommented):
        labels = uncommented
    if not labels:
        return None, [], {n: row for n, row in rows.items() if not _is_comment(row, usual_width)}
    last_label, names = labels[-1]
    units: list[str] = []
    if len(labels) > 1 and _is_units(names):
        units, names = [_unbracketed(cell) for cell in names], labels[-2][1]
    if names[0].startswith(_COMMENT_MARKS):
        first = names[0].lstrip("#%/! ")
        names = [first, *names[1:]] if first else names[1:]
    body = {
        line: row
        for line, row in rows.items()
        if line > last_label and row != names and not _is_comment(row, usual_width)
    }
    return names, units, body


def _numeric_header(body: Rows) -> tuple[list[str], Rows]:
    """A first row that alone rises steadily holds the columns' times. Any other is data."""
    (line, first), *others = body.items()

    def rises(row: list[str]) -> bool:
        values = pd.to_numeric(pd.Series(row).str.replace(",", "."), errors="coerce")
        return len(row) >= 8 and bool((values.diff().iloc[1:] > 0).all())

    if rises(first) and not any(rises(row) for _, row in others[:20]):
        return first, {n: row for n, row in body.items() if n != line}
    return [""] * len(first), body


def _rejoined(names: list[str]) -> list[str]:
    """Where spaces separate the cells, "time [s]" arrives as two."""
    joined: list[str] = []
    for name in names:
        if joined and name[:1] in {"(", "["}:
            joined[-1] += f" {name}"
        else:
            joined.append(name)
    return joined


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(is_number, row))
    words = sum(cell.lower() not in _MISSING for cell in row) - numbers
    return numbers > 0 and (words == 0 or is_number(row[0]))


def _is_comment(row: list[str], usual_width: int) -> bool:
    """A marked line, unless it is a row whose first cell is a label such as "#3" or "#N/A"."""
    if not row[0].startswith(_COMMENT_MARKS):
        return False
    label = re.fullmatch(r"#(\d+|N/A|[A-Z/0]+[!?])", row[0])
    return not (label and len(row) >= usual_width)


def _is_units(row: list[str]) -> bool:
    stated = [_unbracketed(cell) for cell in row if _unbracketed(cell) not in {"", "-", "#"}]
    return all(not is_number(u) and parse_unit(u) is not None for u in stated)


def _unbracketed(cell: str) -> str:
    return cell[1:-1].strip() if cell[:1] in {"(", "["} else cell.strip("-")


def _unit_in(label: str) -> str | None:
    match = _BRACKETED.fullmatch(label)
    return match[2] if match and parse_unit(match[2]) is not None else None


def without_unit(label: str) -> str:
    return _BRACKETED.sub(r"\1", label) if _unit_in(label) else label


def _plain(label: str) -> str:
    return re.sub(r"[\s_]+", " ", label).strip().casefold()


def _parse(cells: pd.DataFrame, path: Path, delimiter: str) -> pd.DataFrame:
    """Numbers where a whole column holds them, and text elsewhere."""
    columns = {}
    awkward = {}
    for name, column in cells.items():
        try:
            columns[name] = pd.to_numeric(column)
        except ValueError:
            awkward[name] = column.mask(column.str.lower().isin(_MISSING))
    if not awkward:
        return pd.DataFrame(columns)
    comma = _has_decimal_comma(cells, path, delimiter)
    if comma:
        awkward = {name: awkward.get(name, column) for name, column in cells.items()}
    grouping, decimal = (".", ",") if comma else (",", ".")
    grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{grouping}' \u00a0\u202f]\d{{3}})+(?:[{decimal}]\d*)?"
    for name, column in awkward.items():
        text = column.str.replace("−", "-")
        ungrouped = text.str.replace(rf"[^-+\d{decimal}]", "", regex=True)
        text = text.mask(text.str.fullmatch(grouped, na=False), ungrouped).str.replace(decimal, ".")
        values = pd.to_numeric(text.str.replace(r"(?<=\d)[dD]", "e", regex=True), errors="coerce")
        is_text = values.isna() & column.notna()
        columns[name] = column.astype(object).where(is_text, values) if is_text.any() else values
    return pd.DataFrame(columns)[cells.columns]


def _has_decimal_comma(cells: pd.DataFrame, path: Path, delimiter: str) -> bool:
    flat = cells.stack()
    numbers = flat[flat.str.fullmatch(r"[-+−]?[\d.,' \u00a0\u202f]*\d([eE][-+]?\d+)?")]
    with_comma = numbers[numbers.str.contains(",")]
    if with_comma.empty:
        return False
    telling = numbers[~numbers.str.fullmatch(_GROUPED)]
    last_marks = telling.str.extract(r"^[^.,]*(?:\..*(,)|,.*(\.)|([.,]))[^.,]*$").stack().dropna()
    marks = set(last_marks)
    if len(marks) == 1:
        return marks == {","}
    if not marks and delimiter == ";" and not numbers.str.contains(".", regex=False).any():
        return True
    (line, _), value = next(iter(with_comma.items()))
    raise InputError(
        f"{path}, line {line}: the comma in {value!r} could mark decimals or thousands; "
        "save the file with decimal points only"
    )
