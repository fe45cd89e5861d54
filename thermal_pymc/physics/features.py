"""Where histories change course, which is what time steps must not stride over unseen.

All of this depends on the histories' shapes alone, so it holds whatever values the inputs take.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thermal_pymc.physics.curves import heights_of
from thermal_pymc.physics.description import History

# Two times that are closer than this share of the whole differ only by rounding.
ROUNDING = 1e-12
# A history's outline follows it to within this share of its range.
_OUTLINE_SHARE = 0.05
# So few corners are all landmarks. An outline may have a tenth of the others too, up to a limit.
_FEW_CORNERS, _LONGEST_OUTLINE = 12, 200
_MOST_JUMPS = 1000


class Features(NamedTuple):
    """Ascending times (s), after the start and before the end.

    Attributes
    ----------
    corners
        Wherever a history kinks or jumps. In a noisy record that is at every sample.
    jumps
        The corners at which one jumps.
    landmarks
        The corners that always end a step: those that stand out, and those that an input moves.
        The others do so only where the error calls for it.
    """

    corners: np.ndarray
    jumps: np.ndarray
    landmarks: np.ndarray


def features_of(histories: Iterable[History], end: float) -> Features:
    """Those of all the `histories` together, up to the time `end`."""
    each = [_own_features(history) for history in histories if len(history.times) > 1]

    def merged(kind: int) -> np.ndarray:
        times = np.unique(np.concatenate([np.zeros(0), *(own[kind] for own in each)]))
        return distinct(times[(times > ROUNDING * end) & (times < (1 - ROUNDING) * end)], end)

    corners, jumps, landmarks = map(merged, range(3))
    # Where rounding has merged two times, all three must keep the same one.
    jumps, landmarks = (
        np.unique(corners[np.searchsorted(corners, times, "right") - 1])
        for times in (jumps, landmarks)
    )
    return Features(corners, jumps, landmarks)


def distinct(times: np.ndarray, end: float) -> np.ndarray:
    """Ascending `times`, without any that differs from the one before only by rounding."""
    return times[np.diff(times, prepend=-np.inf) > ROUNDING * end]


@lru_cache(maxsize=64)
def _own_features(history: History) -> Features:
    times, _, heights = heights_of(history)  # The heights are (1 + inputs) × times.
    is_repeat = np.r_[False, (np.diff(times) == 0) & ~np.diff(heights).any(0)]
    times, heights = times[~is_repeat], heights[:, ~is_repeat]
    is_instant = np.diff(times) <= ROUNDING * np.abs(times[1:])
    leaps = np.where(is_instant, np.abs(np.diff(heights)), 0.0)
    # These have the shape of `heights`.
    is_jump = np.pad(leaps, [(0, 0), (0, 1)]) > 0
    is_corner = is_jump | (_off_chord(times, heights) > 1e-14 * np.abs(heights).max(1)[:, None])

    is_landmark = is_corner[1:].any(0)
    if is_corner[0].sum() <= _FEW_CORNERS:
        is_landmark |= is_corner[0]
    else:
        is_landmark[_outline(times, heights[0])] = True
        large = np.flatnonzero(leaps[0] > _OUTLINE_SHARE * np.ptp(heights[0]))
        # A switched load is made of its jumps. A ragged record's are no more than its kinks.
        is_landmark[large] |= is_corner[0].sum() / 4 <= len(large) <= _MOST_JUMPS
    is_corner = is_corner.any(0)
    return Features(times[is_corner], times[is_jump.any(0)], times[is_landmark & is_corner])


def _off_chord(times: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """How far each height lies from the line between its neighbours. The ends are held."""
    reach = max(np.ptp(times), 1.0)
    times = np.r_[times[0] - reach, times, times[-1] + reach]
    heights = np.pad(heights, [(0, 0), (1, 1)], "edge")
    share = (times[1:-1] - times[:-2]) / np.maximum(times[2:] - times[:-2], 1e-300)
    before, after = heights[:, :-2], heights[:, 2:]
    return np.abs(heights[:, 1:-1] - before - share * (after - before))


def _outline(times: np.ndarray, heights: np.ndarray) -> list[int]:
    """The indices of a few points whose polygon follows the history, or none if it is too ragged.

    This is Douglas and Peucker's method: a chord is broken at the point that is farthest from it.
    """
    allowed = _OUTLINE_SHARE * np.ptp(heights)
    most = min(_FEW_CORNERS + len(times) // 10, _LONGEST_OUTLINE)
    kept, chords = [0, len(times) - 1], [(0, len(times) - 1)]
    while chords:
        first, last = chords.pop()
        if last - first < 2 or times[first] == times[last]:
            continue
        ends, inner = [first, last], slice(first + 1, last)
        distances = np.abs(heights[inner] - np.interp(times[inner], times[ends], heights[ends]))
        if distances.max() > allowed:
            kept.append(farthest := first + 1 + int(distances.argmax()))
            chords += [(first, farthest), (farthest, last)]
        if len(kept) > most:
            return []
    return kept
