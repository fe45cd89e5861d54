"""Sets of time steps, each given as the ascending times (s) at which its steps begin and end.

A jump that ends a step begins a new *stretch*. The temperature is not smooth across it, so readings
are interpolated within one stretch, and long steps may lead right up to the next.
"""

import numpy as np

from thermal_pymc.physics.features import ROUNDING, Features, distinct

# A reading is interpolated between the ends of this many steps.
_STEPS_IN_A_CUBIC = 3
# A step that is under this share of those about it costs many more, to grade them down to it.
_SLIVER = 0.1


def first_steps(features: Features, end: float) -> np.ndarray:
    """A few steps that crowd the start, since a heated face rises as √t, and meet each landmark."""
    steps = end * np.linspace(0, 1, 7) ** 2
    if len(features.corners):
        # A step that ended just short of a corner would leave a sliver, once that was a step too.
        nearest = _nearest(features.corners, steps[1:-1])
        is_close = np.abs(nearest - steps[1:-1]) < 0.3 * np.diff(steps)[:-1]
        steps[1:-1] = np.where(is_close, nearest, steps[1:-1])
    return _balanced(np.union1d(steps, features.landmarks), features)


def halved(steps: np.ndarray) -> np.ndarray:
    """With the middle of every step."""
    return np.union1d(steps, (steps[:-1] + steps[1:]) / 2)


def split(steps: np.ndarray, which: np.ndarray, features: Features) -> np.ndarray:
    """With each step whose number is in `which` cut in two, and its neighbours as need be."""
    return _balanced(_cut(steps, which, features.corners), features)


def through_corners(steps: np.ndarray, parts: int, features: Features) -> np.ndarray:
    """Steps that stride over no corner, and are at least `parts` times shorter than `steps`."""
    end = steps[-1]
    ends = _without_slivers(distinct(np.union1d(steps, features.corners), end), steps)
    parents = np.searchsorted(steps, (ends[:-1] + ends[1:]) / 2) - 1
    counts = np.ceil(parts * np.diff(ends) / np.diff(steps)[parents] - 1e-6).clip(1)
    numbers = np.r_[0, np.cumsum(counts)]
    return _balanced(np.interp(np.arange(numbers[-1] + 1), numbers, ends), features)


def stencils_of(steps: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """For each step, the first of the four ends between which a reading in it is interpolated.

    They lie on both sides of it if they can, but within its stretch. The temperature leaves a jump
    as √t, or jumps itself, so only the first step of a stretch uses the jump's own time.
    """
    bounds, numbers = _stretches(steps, jumps), np.arange(len(steps) - 1)
    stretch = np.searchsorted(bounds, numbers, "right") - 1
    first, last = bounds[stretch], bounds[stretch + 1]
    earliest = np.where(numbers == first, first, first + 1)
    return np.minimum(np.maximum(numbers - 1, earliest), last - _STEPS_IN_A_CUBIC).clip(0)


def _without_slivers(ends: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """With one end dropped from each lone sliver, unless both are among those to be `kept`.

    A history is straight across a sliver, so this is as good as a jump, and hides no spike.
    """
    lengths = np.diff(ends)
    slivers = 1 + np.flatnonzero(lengths[1:-1] < _SLIVER * np.minimum(lengths[:-2], lengths[2:]))
    is_kept = np.isin(ends, kept)
    dropped = np.where(is_kept[slivers + 1], slivers, slivers + 1)
    return np.delete(ends, dropped[~is_kept[dropped]])


def _stretches(steps: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """The indices in `steps` of the start, of each jump that ends a step, and of the end."""
    slack = 2 * ROUNDING * steps[-1]
    indices = np.searchsorted(steps, jumps - slack).clip(max=len(steps) - 1)
    return np.union1d([0, len(steps) - 1], indices[steps[indices] <= jumps + slack])


def _balanced(steps: np.ndarray, features: Features) -> np.ndarray:
    """Cuts steps until they suit interpolation in time.

    Every stretch then has enough for a cubic, and none of them is over three times its neighbour.
    """
    while True:
        lengths, bounds = np.diff(steps), _stretches(steps, features.jumps)
        before, after = np.r_[np.inf, lengths[:-1]], np.r_[lengths[1:], np.inf]
        before[bounds[:-1]] = after[bounds[1:] - 1] = np.inf
        # The extra 0.01 keeps rounding from splitting a step of exactly three times.
        is_too_long = lengths > 3.01 * np.minimum(before, after)
        is_too_long[bounds[:-1][np.diff(bounds) < _STEPS_IN_A_CUBIC]] = True
        cut = _cut(steps, np.flatnonzero(is_too_long), features.corners)
        if len(cut) == len(steps):
            return steps
        steps = cut


def _cut(steps: np.ndarray, which: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Cuts those steps at the corner that is nearest their middle, or else at the middle."""
    which = which[np.diff(steps)[which] > 8 * ROUNDING * steps[-1]]
    starts, ends = steps[which], steps[which + 1]
    cuts = (starts + ends) / 2
    if len(corners):
        nearest = _nearest(corners, cuts)
        cuts = np.where(np.abs(nearest - cuts) < (0.5 - _SLIVER) * (ends - starts), nearest, cuts)
    return np.union1d(steps, cuts)


def _nearest(ascending: np.ndarray, times: np.ndarray) -> np.ndarray:
    return ascending[np.searchsorted((ascending[:-1] + ascending[1:]) / 2, times)]
