"""Tables as people save them: finding the header, the units and the rows of data."""

import io
import re
from os import PathLike
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.data.cells import MISSING, has_decimal_comma, parse_cells
from thermal_pymc.data.clock import STAMP
from thermal_pymc.data.codes import is_code_word
from thermal_pymc.data.table import Table
from thermal_pymc.data.text import WORKBOOKS, Rows, is_number, read_text, text_rows, workbook_rows
from thermal_pymc.data.units import parse_unit
from thermal_pymc.errors import InputError

_COMMENT_MARKS = ("#", "%", "//", "!")
# In a long file, this many lines at the top and at the bottom are read with full care.
_HEAD_LINES = 2000
_TAIL_LINES = 50


class _Columns(NamedTuple):
    """A table whose header has been found, but whose cells are still text."""

    # Each column's name, which is empty if it has none.
    names: list[str]
    # Each column's unit. The list is empty if no row gives them.
    units: list[str]
    # The data, indexed by line number, with the columns numbered from zero.
    cells: pd.DataFrame


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    r"""Read a table as a logger or a spreadsheet saved it.

    The encoding, the delimiter, the decimal mark and the header are found from the contents. Title
    lines, comments and empty rows are skipped.

    Parameters
    ----------
    path : str or path-like
        A text file whose cells are separated by commas, semicolons, tabs, bars or spaces. It may
        also be an `.xlsx` or `.xlsm` workbook in which one sheet holds numbers.

    Returns
    -------
    pandas.DataFrame
        The data, with NaN for missing values. Columns that have no name are called `column 1`,
        `column 2` and so on. A row of units under the header goes to `.attrs["units"]`, by column
        name; the values are not converted.

    Raises
    ------
    InputError
        If the file cannot be read, holds no numbers, has a row that does not fit its header, or has
        commas that could mark either decimals or thousands.

    Examples
    --------
    >>> from pathlib import Path
    >>> import thermal_pymc as tp
    >>> _ = Path("run.csv").write_text("Oven test\ntime;face\ns;degC\n0;20,5\n10;31,25\n")
    >>> table = tp.read_table("run.csv")
    >>> table
       time   face
    0     0  20.50
    1    10  31.25
    >>> table.attrs["units"]
    {'time': 's', 'face': 'degC'}
    """
    table = load_table(Path(path))
    frame = table.frame.reset_index(drop=True)
    frame.attrs["units"] = table.units
    return frame


def load_table(path: Path) -> Table:
    """The file as a `Table`, which remembers each row's line so that messages can point to it."""
    if path.suffix.lower() in WORKBOOKS:
        rows, delimiter = workbook_rows(path), ""
    else:
        text = read_text(path)
        is_long = text.count("\n") > 2 * _HEAD_LINES
        if is_long and (table := _long_table(text, path)):
            return table
        rows, delimiter = text_rows(text, path)
    names, units, cells = _columns(rows, delimiter, path)
    return _named(parse_cells(cells, path, delimiter), names, units, path)


def _long_table(text: str, path: Path) -> Table | None:
    """Reads a long file quickly: its ends with full care, and its middle by pandas in their format.

    It gives None if the middle is not like the ends, or anything is wrong. The caller then reads
    every line with care, which also finds the line to blame.
    """
    *head, rest = text.split("\n", _HEAD_LINES)
    middle_text, *tail = rest.rsplit("\n", _TAIL_LINES)
    rows, delimiter = text_rows("\n".join(head + tail), path)
    # The tail's rows get back the line numbers that they have in the file.
    skipped = middle_text.count("\n") + 1
    rows = {line + skipped if line > len(head) else line: row for line, row in rows.items()}
    try:
        names, units, cells = _columns(rows, delimiter, path)
        ends = parse_cells(cells, path, delimiter)
        decimal = "," if has_decimal_comma(cells, path, delimiter) else "."
        middle = _read_by_pandas(middle_text, len(names), delimiter, decimal)
    except (InputError, pd.errors.ParserError):
        return None
    middle = middle.set_axis(middle.index + len(head)).dropna(how="all")

    has_long_rows = middle.pop(len(names)).notna().any()
    # With spaces as the delimiter, there is no telling which cell a short row lacks.
    has_short_rows = delimiter == " " and middle[len(names) - 1].isna().any()
    is_text = np.array([dtype.kind == "O" for dtype in middle.dtypes])
    is_text_at_ends = np.array([ends[c].map(type).eq(str).sum() > 0.9 * len(ends) for c in ends])
    if has_long_rows or has_short_rows or (is_text != is_text_at_ends).any():
        return None
    for column in middle.columns[is_text]:
        middle[column] = middle[column].str.strip()
        # A comment or a repeated header would pass unnoticed in a column of text.
        not_data = (*_COMMENT_MARKS, names[column]) if names[column] else _COMMENT_MARKS
        if middle[column].str.startswith(not_data, na=False).any():
            return None
    frame = pd.concat([ends.loc[: len(head)], middle, ends.loc[len(head) + 1 :]])
    return _named(frame, names, units, path)


def _read_by_pandas(text: str, width: int, delimiter: str, decimal: str) -> pd.DataFrame:
    """Lines of data, indexed from one, with one more column than `width` to catch long rows."""
    # Pandas takes the number of columns from the first line, so a dummy line sets it.
    dummy_line = delimiter.join("0" * (width + 1))
    missing = [spelling for word in MISSING for spelling in (word, word.upper())] + ["NaN"]
    frame = pd.read_csv(
        io.BytesIO(f"{dummy_line}\n{text}\n".encode()),
        sep=r"\s+" if delimiter == " " else delimiter,
        header=None,
        decimal=decimal,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=missing,
        low_memory=False,
    )
    return frame.iloc[1:]


def _columns(rows: Rows, delimiter: str, path: Path) -> _Columns:
    """Separates the header from the data, and checks that every row fits under it."""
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
    return _Columns(names, units, cells.reindex(columns=range(width)).fillna("").astype(str))


def _named(frame: pd.DataFrame, names: list[str], units: list[str], path: Path) -> Table:
    """Labels the columns. One with neither a name nor a value, as a spare delimiter makes, goes."""
    frame.columns = [name or f"column {i + 1}" for i, name in enumerate(names)]
    has_values, has_name = frame.notna().any().to_numpy(), np.array(names, dtype=bool)
    stated_units = {name: unit for name, unit in zip(names, units, strict=False) if unit}
    return Table(frame.loc[:, has_values | has_name], str(path), stated_units)


def _find_header(rows: Rows, path: Path) -> tuple[list[str] | None, list[str], Rows]:
    """The columns' names or None, their units if a row gives them, and the rows of data.

    The names are in the last row of labels above the data, unless that row holds the units.
    """
    data_start, usual_width = _find_data(rows, path)
    labels = _label_lines(rows, data_start, usual_width)
    if not labels:
        return None, [], {n: row for n, row in rows.items() if not _is_comment(row, usual_width)}
    names, units = rows[labels[-1]], []
    if len(labels) > 1 and _is_units(names):
        names, units = rows[labels[-2]], [_unbracketed(cell) for cell in names]
    if names[0].startswith(_COMMENT_MARKS):
        # The mark is either part of the first name, or a cell of its own.
        first = names[0].lstrip("#%/! ")
        names = [first, *names[1:]] if first else names[1:]
    # A logger that is restarted writes its header again, so rows equal to the names are dropped.
    body = {
        line: row
        for line, row in rows.items()
        if line > labels[-1] and row != names and not _is_comment(row, usual_width)
    }
    return names, units, body


def _find_data(rows: Rows, path: Path) -> tuple[int, int]:
    """The line of the first full row of numbers, and how many cells a row of data usually fills.

    A full row has as many numbers as is usual at the end of the file, far from any title.
    """
    numeric = [
        line
        for line, row in rows.items()
        if any(map(is_number, row)) and not row[0].startswith(_COMMENT_MARKS)
    ]
    if not numeric:
        raise InputError(f"{path}: there are no rows of numbers; check that this is the data file")
    usual_width = mode(_count_filled(rows[line]) for line in numeric)
    usual_numbers = mode(_count_numbers(rows[line]) for line in numeric[-100:])
    first_full = next(line for line in numeric if _count_numbers(rows[line]) >= usual_numbers)
    return first_full, usual_width


def _label_lines(rows: Rows, data_start: int, usual_width: int) -> list[int]:
    """The lines above the data that could hold names or units. A title is too narrow to."""
    labels = [
        line
        for line, row in rows.items()
        if line < data_start
        and not _is_data(row)
        and (_count_filled(row) >= usual_width or _is_units(row))
    ]
    # A comment can be the header, but only if no other line has names.
    uncommented = [line for line in labels if not rows[line][0].startswith(_COMMENT_MARKS)]
    if not all(_is_units(rows[line]) for line in uncommented):
        labels = uncommented
    # Under a row of names, one as wide that is mostly numbers is data with a bad cell.
    while len(labels) > 1:
        above, last = rows[labels[-2]], rows[labels[-1]]
        is_mostly_numbers = 2 * _count_numbers(last) > _count_filled(last)
        if not is_mostly_numbers or _count_filled(above) != _count_filled(last):
            break
        labels.pop()
    return labels


def _numeric_header(body: Rows) -> tuple[list[str], Rows]:
    """The names and the data of a table that has no row of words.

    A first row that alone rises steadily holds the columns' times. Any other is data.
    """
    (line, first), *others = body.items()

    def rises(row: list[str]) -> bool:
        values = pd.to_numeric(pd.Series(row).str.replace(",", "."), errors="coerce")
        # A short row could rise by chance.
        return len(row) >= 8 and bool((values.diff().iloc[1:] > 0).all())

    if rises(first) and not any(rises(row) for _, row in others[:20]):
        return first, {n: row for n, row in body.items() if n != line}
    return [""] * len(first), body


def _rejoined(names: list[str]) -> list[str]:
    """Where spaces separate the cells, "time [s]" arrives as two, which this joins again."""
    joined: list[str] = []
    for name in names:
        if joined and name[:1] in {"(", "["}:
            joined[-1] += f" {name}"
        else:
            joined.append(name)
    return joined


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _count_numbers(row: list[str]) -> int:
    return sum(map(is_number, row))


def _is_data(row: list[str]) -> bool:
    """Whether the row begins with a time stamp or a number, or has numbers and no words."""
    if STAMP.fullmatch(row[0]):
        return True
    numbers = _count_numbers(row)
    words = sum(cell.lower() not in MISSING and not is_code_word(cell) for cell in row) - numbers
    # A label may stand beside a code, as it may beside a number.
    if numbers and any(map(is_code_word, row)) and 2 * words < _count_filled(row):
        return True
    return numbers > 0 and (words == 0 or is_number(row[0]))


def _is_comment(row: list[str], usual_width: int) -> bool:
    """A marked line, unless it is a row whose first cell is a label such as "#3" or "#N/A"."""
    if not row[0].startswith(_COMMENT_MARKS):
        return False
    label = re.fullmatch(r"#(\d+|N/A|[A-Z/0]+[!?])", row[0])
    return not (label and len(row) >= usual_width)


def _is_units(row: list[str]) -> bool:
    """Whether every cell that says anything names a unit."""
    stated = [_unbracketed(cell) for cell in row if _unbracketed(cell) not in {"", "-", "#"}]
    return all(not is_number(u) and parse_unit(u) is not None for u in stated)


def _unbracketed(cell: str) -> str:
    """A unit without the brackets or dashes about it."""
    return cell[1:-1].strip() if cell[:1] in {"(", "["} else cell.strip("-")
