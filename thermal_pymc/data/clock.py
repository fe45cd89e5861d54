"""Clock timestamps as seconds."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError

# Such as 14:05:00 or 14:05:00,25. The hours may pass 24, as a stopwatch's do.
TIME_OF_DAY = r"\d{1,3}:\d\d:\d\d(?:[.,]\d+)?"
# An optional date, then hours and minutes, then optional seconds and a zone or AM/PM.
STAMP = re.compile(r"(?:\d[\w./ -]{5,12}[ T_])?\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d+)?[ \w:+-]{0,7}")
_DAY = 86_400.0


def is_clock(cells: pd.Series) -> bool:
    """Whether a column holds dates or clock times, going by its type or its first filled cell."""
    if cells.dtype.kind in "mM":
        return True
    first = cells.first_valid_index()
    return first is not None and STAMP.fullmatch(str(cells[first])) is not None


def clock_seconds(cells: pd.Series, start: object, place: Callable[[object], str]) -> pd.Series:
    """Seconds since `start`, or since the earliest stamp. Empty cells are NaN.

    `place` turns a row's label into the words that locate it in a message.
    """
    present = cells.dropna()
    # NumPy's kind is "m" for durations, and "M" for dates with times.
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds() - pd.Timedelta(start or 0).total_seconds()
    if cells.dtype.kind == "M":
        stamps = present
    else:
        # A decimal comma in the seconds becomes a point, which is all that pandas reads.
        text = present.astype(str).str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
        if re.fullmatch(r"\d+:\d\d(\.\d+)?", text.iloc[0]):
            raise InputError(
                f"{place(text.index[0])}: {text.iloc[0]!r} could be hours or minutes; "
                "save the times as hh:mm:ss, or as seconds"
            )
        stamps = _parsed(text, place)
    # Pandas gives today's date to a stamp like 2:05:00 PM, so only the cell shows if it had one.
    has_date = re.search(r"[-/.]\w+[-/.]", str(present.iloc[0]))
    if stamps.dtype.kind == "m" or not has_date:
        return _within_days(stamps, start).reindex(cells.index)
    return (stamps - _zero(stamps, start)).dt.total_seconds().reindex(cells.index)


def _zero(stamps: pd.Series, start: object) -> pd.Timestamp:
    """When the test began. A `start` with no date or no zone takes that of the earliest stamp."""
    earliest = stamps.min()
    if start is None:
        return earliest
    is_time_only = re.fullmatch(TIME_OF_DAY, str(start))
    zero = pd.to_datetime(f"{earliest.date()} {start}" if is_time_only else start, errors="coerce")
    if pd.isna(zero):
        raise InputError(f"start: {start!r} is not a time; write one like 2024-03-01 14:05:00")
    return zero if zero.tz else zero.tz_localize(stamps.dt.tz)


def _parsed(text: pd.Series, place: Callable[[object], str]) -> pd.Series:
    """Text as durations or dates. If day and month could be swapped, the shorter test wins."""
    if re.fullmatch(TIME_OF_DAY, text.iloc[0]):
        candidates = [pd.to_timedelta(text, errors="coerce")]
    elif re.match(r"\d{4}-\d\d-", text.iloc[0]):
        # Going through UTC allows the offset to change, as it does when summer time begins.
        zone = pd.to_datetime(text.iloc[0], errors="coerce").tz
        stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        candidates = [stamps.dt.tz_convert(zone)]
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            candidates = [pd.to_datetime(text, dayfirst=d, errors="coerce") for d in (False, True)]
            # Guessing each cell's format separately is slow, so it is the last resort.
            if all(stamps.isna().any() for stamps in candidates):
                candidates = [
                    pd.to_datetime(text, dayfirst=d, format="mixed", errors="coerce")
                    for d in (False, True)
                ]
    best = min(candidates, key=lambda stamps: (stamps.isna().sum(), stamps.max() - stamps.min()))
    if (bad := best.isna()).any():
        raise InputError(f"{place(bad.idxmax())}: {text[bad].iloc[0]!r} is not a time; correct it")
    return best


def _within_days(stamps: pd.Series, start: object) -> pd.Series:
    """Times of day. Falling back by most of a day from one row to the next is midnight."""
    if stamps.dtype.kind == "M":
        stamps = stamps - stamps.dt.normalize()
    seconds = stamps.dt.total_seconds()
    seconds[:] = np.unwrap(seconds, period=_DAY)
    if start is None:
        return seconds - seconds.min()
    if not re.fullmatch(TIME_OF_DAY, str(start)):
        raise InputError(f'start: {start!r} is not a time of day; write one like "14:05:00"')
    # `start` has no date, so it is taken as the one within twelve hours of the earliest stamp.
    delay = pd.Timedelta(str(start)).total_seconds() - seconds.min()
    delay = (delay + _DAY / 2) % _DAY - _DAY / 2
    return seconds - seconds.min() - delay
