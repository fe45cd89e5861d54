"""Tables as people save them: finding the header, the units and the rows of data."""

import io
import re
from collections import Counter
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from thermal_pymc.data.cells import MISSING, has_decimal_comma, parse_cells
from thermal_pymc.data.clock import STAMP
from thermal_pymc.data.table import Table
from thermal_pymc.data.text import WORKBOOKS, Rows, is_number, read_text, text_rows, workbook_rows
from thermal_pymc.data.units import parse_unit
from thermal_pymc.errors import InputError

_COMMENT_MARKS = ("#", "%", "//", "!")
_SAMPLE_LINES = 2000


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a CSV, TSV, whitespace-separated or xlsx table.

    Title lines, comments and empty rows are skipped. A row of units under the header goes to
    `.attrs["units"]`; values are not converted.
    """
    table = load_table(Path(path))
    frame = table.frame.reset_index(drop=True)
    frame.attrs["units"] = table.units
    return frame


def load_table(path: Path) -> Table:
    if path.suffix.lower() in WORKBOOKS:
        return _table(*_cells(workbook_rows(path), "", path), "", path)
    text = read_text(path)
    if text.count("\n") > 2 * _SAMPLE_LINES and (table := _long_table(text, path)):
        return table
    rows, delimiter = text_rows(text, path)
    return _table(*_cells(rows, delimiter, path), delimiter, path)


def _long_table(text: str, path: Path) -> Table | None:
    """The ends of a long file are read with care, and pandas reads the rest as they show.

    None if the rest is not like them.
    """
    *head, rest = text.split("\n", _SAMPLE_LINES)
    middle, *tail = rest.rsplit("\n", 50)
    rows, delimiter = text_rows("\n".join(head + tail), path)
    skipped = middle.count("\n") + 1
    rows = {line + skipped * (line > len(head)): row for line, row in rows.items()}
    try:
        names, units, cells = _cells(rows, delimiter, path)
        ends = parse_cells(cells, path, delimiter)
        body = pd.read_csv(
            io.BytesIO(f"{delimiter.join('0' * (len(names) + 1))}\n{middle}\n".encode()),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            decimal="," if has_decimal_comma(cells, path, delimiter) else ".",
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[spelling for word in MISSING for spelling in (word, word.upper())] + ["NaN"],
            low_memory=False,
        ).iloc[1:]
    except (InputError, pd.errors.ParserError):
        return None
    body = body.set_axis(body.index + len(head)).dropna(how="all")
    is_text = (body[ends.columns].dtypes.map(lambda dtype: dtype.kind) == "O").to_numpy()
    was_text = np.array([ends[c].map(type).eq(str).sum() > 0.9 * len(ends) for c in ends])
    is_short = delimiter == " " and body[len(names) - 1].isna().any()
    if is_short or body.pop(len(names)).notna().any() or (is_text != was_text).any():
        return None
    for column in body.columns[is_text]:
        body[column] = body[column].str.strip()
        if body[column].str.startswith((*_COMMENT_MARKS, names[column] or "#"), na=False).any():
            return None
    frame = pd.concat([ends.loc[: len(head)], body, ends.loc[len(head) + 1 :]])
    return _named(frame, names, units, path)


def _cells(rows: Rows, delimiter: str, path: Path) -> tuple[list[str], list[str], pd.DataFrame]:
    """The names, the units and the text of the data, by line."""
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
    return names, units, cells.reindex(columns=range(width)).fillna("").astype(str)


def _table(
    names: list[str], units: list[str], cells: pd.DataFrame, delimiter: str, path: Path
) -> Table:
    return _named(parse_cells(cells, path, delimiter), names, units, path)


def _named(frame: pd.DataFrame, names: list[str], units: list[str], path: Path) -> Table:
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
    # Under a row of names, one that is mostly numbers is data with a bad cell.
    while len(labels) > 1 and 2 * sum(map(is_number, labels[-1][1])) > filled(labels[-1][1]):
        if filled(labels[-2][1]) != filled(labels[-1][1]):
            break
        labels = labels[:-1]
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
    if STAMP.fullmatch(row[0]):
        return True
    numbers = sum(map(is_number, row))
    words = sum(cell.lower() not in MISSING for cell in row) - numbers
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
