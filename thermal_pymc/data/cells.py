"""From cells of text to numbers, in any locale."""

from pathlib import Path

import pandas as pd

from thermal_pymc.errors import InputError

# What people and programs write in a cell that has no value, in lower case.
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "—"}

_ANY_NUMBER = r"[-+−]?[\d.,' \u00a0\u202f]*\d([eE][-+]?\d+)?"
# A number such as 1,234 or 1.234, whose one mark could be for decimals or for thousands.
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# This captures a number's decimal mark: the later of two different marks, or its only one.
_DECIMAL_MARK = r"^[^.,]*(?:\..*(,)|,.*(\.)|([.,]))[^.,]*$"


def parse_cells(cells: pd.DataFrame, path: Path, delimiter: str) -> pd.DataFrame:
    """Each cell as a number if it is one, as NaN if it is missing, and otherwise as its text."""
    parsed, awkward = {}, {}
    for name, column in cells.items():
        try:
            parsed[name] = pd.to_numeric(column)
        except ValueError:
            awkward[name] = column.mask(column.str.lower().isin(MISSING))
    if not awkward:
        return pd.DataFrame(parsed)
    decimal_comma = has_decimal_comma(cells, path, delimiter)
    if decimal_comma:
        # A point then marks thousands, so even the columns that seemed plain are read again.
        awkward = {name: awkward.get(name, column) for name, column in cells.items()}
    for name, column in awkward.items():
        numbers = _local_numbers(column, decimal_comma)
        is_text = numbers.isna() & column.notna()
        parsed[name] = column.astype(object).where(is_text, numbers) if is_text.any() else numbers
    return pd.DataFrame(parsed)[cells.columns]


def _local_numbers(column: pd.Series, decimal_comma: bool) -> pd.Series:
    """Reads cells such as "1 234,5", "−3" and Fortran's "1.5D3". Any other text becomes NaN."""
    thousands, decimal = (".", ",") if decimal_comma else (",", ".")
    grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{thousands}' \u00a0\u202f]\d{{3}})+(?:[{decimal}]\d*)?"
    text = column.str.replace("−", "-")
    # Marks are dropped only between groups of three digits, so that a typo is not made a number.
    ungrouped = text.str.replace(rf"[^-+\d{decimal}]", "", regex=True)
    text = text.mask(text.str.fullmatch(grouped, na=False), ungrouped)
    text = text.str.replace(decimal, ".")
    text = text.str.replace(r"(?<=\d)[dD]", "e", regex=True)
    return pd.to_numeric(text, errors="coerce")


def has_decimal_comma(cells: pd.DataFrame, path: Path, delimiter: str) -> bool:
    """Whether the table's decimal mark is a comma. It is an error if the cells leave that open.

    A wrong guess would scale values by a thousand, so all the numbers that show it must agree.
    """
    flat = cells.stack()
    numbers = flat[flat.str.fullmatch(_ANY_NUMBER)]
    with_comma = numbers[numbers.str.contains(",")]
    if with_comma.empty:
        return False
    unambiguous = numbers[~numbers.str.fullmatch(_AMBIGUOUS)]
    marks = set(unambiguous.str.extract(_DECIMAL_MARK).stack().dropna())
    if len(marks) == 1:
        return marks == {","}
    # Spreadsheets put semicolons between cells in the locales that write decimal commas.
    if not marks and delimiter == ";" and not numbers.str.contains(".", regex=False).any():
        return True
    (line, _), value = next(iter(with_comma.items()))
    raise InputError(
        f"{path}, line {line}: the comma in {value!r} could mark decimals or thousands; "
        "save the file with decimal points only"
    )
