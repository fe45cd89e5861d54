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

# The cells of each row that is not empty, by its line number in the file, counted from one.
Rows = dict[int, list[str]]

WORKBOOKS = {".xlsx", ".xlsm"}

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# This allows any marks for decimals and thousands, a typeset minus, and Fortran's D exponent.
_NUMBER = re.compile(r"[-+−]?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)([eEdD][-+]?\d+)?")
_MOST_BYTES = 2**30
# A tie goes to the earliest, since the later ones also occur within numbers and names.
_DELIMITERS = "\t;|, "
# The delimiter is judged on this many lines from each end of the file.
_SAMPLE_LINES = 200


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
    """The file's text, whatever its encoding, with every line ending as a newline."""
    matches = from_bytes(
        _read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Null characters show a binary file, or UTF-16 that was read a byte at a time.
    readable = [match for match in matches if "\0" not in str(match)]
    if not readable:
        raise InputError(f"{path}: this is not a text file; save it as UTF-8 text")
    # Valid UTF-8 is never an accident, however unusual its words look.
    as_utf_8 = [match for match in readable if "utf_8" in match.could_be_from_charset]
    text = str((as_utf_8 or readable)[0])
    # Some programs begin a file with a byte-order mark, or end it with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_number(cell: str) -> bool:
    """Whether `cell` looks like a number in any locale."""
    return _NUMBER.fullmatch(cell) is not None


def text_rows(text: str, path: Path) -> tuple[Rows, str]:
    """The rows that hold anything, by line number, and the delimiter."""
    lines = text.split("\n")
    head, rest = lines[:_SAMPLE_LINES], lines[_SAMPLE_LINES:]
    sample = [line for line in head + rest[-_SAMPLE_LINES:] if line.strip()]
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _evidence_for(delimiter, sample))
        return _split(lines, delimiter), delimiter
    except csv.Error as error:
        raise InputError(f"{path}: {error}; look for a quote that is never closed") from None


def _split(lines: list[str], delimiter: str) -> Rows:
    """The lines as rows. A space as the delimiter stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}


def _evidence_for(delimiter: str, lines: list[str]) -> int:
    """How many lines `delimiter` cuts into several cells, one of them a number."""
    rows = _split(lines, delimiter).values()
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(map(is_number, row)))
    if delimiter == " ":
        # Spaces cut up titles and notes too, so only lines of the commonest width count.
        return max(widths.values(), default=0)
    # Short rows are common where trailing cells are empty, so count every width.
    return widths.total()


def workbook_rows(path: Path) -> Rows:
    """The rows of the one sheet that holds numbers. A formula gives its last saved value."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(_read_bytes(path)), read_only=True, data_only=True)
    except (OSError, BadZipFile, KeyError) as error:
        raise InputError(f"{path}: cannot be opened as a workbook ({error})") from None
    tables = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record a sheet's size wrongly.
        cells = (["" if c is None else str(c).strip() for c in row] for row in sheet.values)
        rows = {line: row for line, row in enumerate(cells, start=1) if any(row)}
        if any(is_number(cell) for row in rows.values() for cell in row):
            tables[sheet.title] = rows
    if len(tables) > 1:
        raise InputError(
            f"{path}: sheets {list(tables)} all hold numbers; save one as its own file"
        )
    return next(iter(tables.values()), {})
