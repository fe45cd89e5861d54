"""From a file to rows of cells: encodings, delimiters and workbooks."""

import csv
import io
import math
import re
from collections import Counter
from pathlib import Path
from zipfile import BadZipFile

from charset_normalizer import from_bytes

from thermal_pymc.errors import InputError

Rows = dict[int, list[str]]

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_NUMBER = re.compile(r"[-+−]?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)([eEdD][-+]?\d+)?")
_MOST_BYTES = 2**30
WORKBOOKS = {".xlsx", ".xlsm"}
_DELIMITERS = "\t;|, "


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(
                f"{path} is over the limit of 1 GiB; keep only the rows and columns needed"
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def read_text(path: Path) -> str:
    matches = from_bytes(
        _read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Valid UTF-8 is never an accident, however unusual its words look.
    text = min(
        (match for match in matches if "\0" not in str(match)),
        key=lambda match: "utf_8" not in match.could_be_from_charset,
        default=None,
    )
    if text is None:
        raise InputError(f"{path}: this is not a text file; save it as UTF-8 text")
    return str(text).lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def is_number(cell: str) -> bool:
    """Whether `cell` looks like a number in any locale."""
    return _NUMBER.fullmatch(cell) is not None


def text_rows(text: str, path: Path) -> tuple[Rows, str]:
    """The rows that hold anything, by line number, and the delimiter."""
    lines = text.split("\n")
    sample = [line for line in lines[:200] + lines[200:][-200:] if line.strip()]
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _evidence_for(delimiter, sample))
        return _split(lines, delimiter), delimiter
    except csv.Error as error:
        raise InputError(f"{path}: {error}; look for a quote that is never closed") from None


def _split(lines: list[str], delimiter: str) -> Rows:
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _evidence_for(delimiter: str, lines: list[str]) -> int:
    """How many lines `delimiter` cuts into the same number of cells, one of them a number."""
    rows = _split(lines, delimiter).values()
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(map(is_number, row)))
    if delimiter == " ":
        return max(widths.values(), default=0)
    # Short rows are common where trailing cells are empty, so count every width.
    return widths.total()


def workbook_rows(path: Path) -> Rows:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(_read_bytes(path)), read_only=True, data_only=True)
    except (OSError, BadZipFile, KeyError) as error:
        raise InputError(f"{path}: cannot be opened as a workbook ({error})") from None
    tables = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record them wrongly
        cells = (["" if c is None else str(c).strip() for c in row] for row in sheet.values)
        rows = {line: row for line, row in enumerate(cells, start=1) if any(row)}
        if any(is_number(cell) for row in rows.values() for cell in row):
            tables[sheet.title] = rows
    if len(tables) > 1:
        raise InputError(
            f"{path}: sheets {list(tables)} all hold numbers; save one as its own file"
        )
    return next(iter(tables.values()), {})
