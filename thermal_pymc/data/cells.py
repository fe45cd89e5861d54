"""From cells of text to numbers, in any locale."""

from pathlib import Path

import pandas as pd

from thermal_pymc.errors import InputError

MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "—"}
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def parse_cells(cells: pd.DataFrame, path: Path, delimiter: str) -> pd.DataFrame:
    """Numbers where a whole column holds them, and text elsewhere."""
    columns = {}
    awkward = {}
    for name, column in cells.items():
        try:
            columns[name] = pd.to_numeric(column)
        except ValueError:
            awkward[name] = column.mask(column.str.lower().isin(MISSING))
    if not awkward:
        return pd.DataFrame(columns)
    comma = has_decimal_comma(cells, path, delimiter)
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


def has_decimal_comma(cells: pd.DataFrame, path: Path, delimiter: str) -> bool:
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
