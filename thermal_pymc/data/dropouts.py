"""Where a logger that sampled steadily recorded nothing."""

from typing import NamedTuple

import numpy as np

_LONG = 5  # times the usual step on either side
_NEIGHBOURS = 10  # the steps on each side that show what is usual there
_FEWEST_STEADY = 4
# A table with fewer rows may have been typed, with close points on its ramps and none between.
_FEWEST_LOGGED = 30


class Dropout(NamedTuple):
    """The samples either side of it. Unless it `is_sure`, the table may be meant as breakpoints."""

    first: float
    last: float
    is_sure: bool


def find_dropouts(sampled: np.ndarray, blank: np.ndarray) -> tuple[Dropout, ...]:
    """`sampled` has the times of the rows with a value, and `blank` of those without."""
    times, blank = np.unique(sampled), np.sort(blank)
    steps, found = np.diff(times), []
    if len(steps) <= _FEWEST_STEADY:
        return ()
    # This only spares the loop the steps of a steady log. A dropout adjoins an ordinary step.
    shorter = np.minimum(np.r_[np.inf, steps[:-1]], np.r_[steps[1:], np.inf])
    for index in np.flatnonzero(steps > 2 * shorter):
        step, first, last = steps[index], times[index], times[index + 1]
        before = steps[max(index - _NEIGHBOURS, 0) : index][::-1]
        after = steps[index + 1 : index + 1 + _NEIGHBOURS]
        sides = [side for side in (before, after) if len(side)]
        steady = [side for side in sides if _is_steady(side)]
        # The same step twice running is a slower rate, however briefly the logger kept to it.
        is_new_rate = any(np.isclose(side[0], step, rtol=0.05, atol=0) for side in sides)
        has_blanks = np.searchsorted(blank, last) > np.searchsorted(blank, first, "right")
        # Without blanks to show a loss, long uneven steps on one side may be logging on change.
        usual = max(map(np.median, steady if has_blanks else sides), default=np.inf)
        if is_new_rate or not steady or step <= _LONG * usual:
            continue
        is_logged = len(times) >= _FEWEST_LOGGED and all(map(len, (before, after)))
        found.append(Dropout(float(first), float(last), bool(has_blanks or is_logged)))
    return tuple(found)


def _is_steady(steps: np.ndarray) -> bool:
    """Whether most steps are alike, allowing for jitter and for other dropouts among them."""
    ratios = steps / np.median(steps)
    alike = np.count_nonzero((ratios > 0.5) & (ratios < 2))
    return bool(alike >= max(_FEWEST_STEADY, 0.7 * len(steps)))
