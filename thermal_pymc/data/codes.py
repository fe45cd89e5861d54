"""What loggers write in place of a reading when a channel is open or out of range."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

# Such as "OVLD", "+OVER", "Open TC", "O.L", "BURNOUT" and "+++++".
_WORD = re.compile(
    r"[-+]? ?(ovld|ovl|ovf|o\.?l\.?|(over|under)[ _-]?(load|range|flow)?|out of range"
    r"|open([ _-]?(tc|t/c|circuit))?|burn[ _-]?out|err|error|fault)|\+{3,}|-{3,}|\*{3,}",
    re.IGNORECASE,
)
# Nothing measured is this large. SCPI instruments write ±9.9E+37 and 9.91E+37, and others 1E+38.
_OVERLOAD = 1e30
# Either sign of these is a code, but only where it cannot be a reading.
_SENTINELS = (
    *(999, 999.9, 999.99, 9999, 9999.9, 9999.99, 9999.999, 99999, 99999.9, 999999, 9999999),
    *(6999, 7999, 8888, 88888, 3276.7, 3276.8, 32767, 32768, 6553.5, 65535),
)
_HOTTEST = 6000.0  # No thermometer that touches a specimen reads this, on any scale.
_COLDEST = -460.0  # Absolute zero is above this, on any scale.
_FEWEST_OTHERS = 5


def is_code_word(cell: str) -> bool:
    """Whether a cell is a code, and is unlikely to be the name of a column."""
    return _WORD.fullmatch(cell) is not None and cell.lower() not in ("err", "error", "fault")


def find_codes(
    cells: pd.Series, listed: Collection[float | str], is_temperature: bool
) -> np.ndarray:
    """Which of a column's cells, as they were written, are codes. `listed` are the user's own."""
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    is_code = abs(numbers) >= _OVERLOAD
    for number in pd.to_numeric(pd.Series(list(listed), dtype=object), errors="coerce").dropna():
        is_code |= _equals(numbers, number)
    if (is_text := np.isnan(numbers) & cells.notna().to_numpy()).any():
        words = {str(code).strip().casefold() for code in listed}
        text = cells[is_text].astype(str).str.strip()
        is_code[is_text] = text.str.fullmatch(_WORD) | text.str.casefold().isin(words)
    return is_code | _sentinels(np.where(is_code, np.nan, numbers), is_temperature)


def _sentinels(numbers: np.ndarray, is_temperature: bool) -> np.ndarray:
    """Numbers such as −9999, where they are over twice as far from zero as any real value.

    A flux that passes through 9999 on its way up is therefore left as it is.
    """
    is_suspect = np.zeros(len(numbers), bool)
    large = np.flatnonzero(abs(numbers) >= min(_SENTINELS))
    for sentinel in _SENTINELS if len(large) else ():
        is_suspect[large] |= _equals(abs(numbers[large]), sentinel)
    if not is_suspect.any():
        return is_suspect
    others = numbers[~is_suspect & ~np.isnan(numbers)]
    is_apart = (numbers > 2 * others.max(initial=0)) | (numbers < 2 * others.min(initial=0))
    # A few values, or a load that is otherwise off, do not show what the column can hold.
    is_sure = np.full(len(numbers), np.count_nonzero(others) >= _FEWEST_OTHERS)
    if is_temperature:
        is_sure |= (numbers > _HOTTEST) | (numbers < _COLDEST)
    else:
        is_sure |= (numbers < 0) & others.any()
    return is_suspect & is_apart & is_sure


def _equals(numbers: np.ndarray, code: float) -> np.ndarray:
    """To the precision of a 32-bit float, in which a logger may have kept the code."""
    return abs(numbers - code) <= 1e-7 * abs(code)
