"""Stretches of a trace that look like a sensor's fault, but are too long to be sure of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.scatter import robust_sd, scatter, windows
from thermal_pymc.data.spikes import FAR, MANY, Trace

_FEWEST = 6
_SHARP = 8.0  # A jump is this many times the change in the steps either side of it.
_LEAST_SHARE = 0.02  # of the trace's range. A smaller fault is left to the error terms.
_STUCK = 10  # readings
_BUMP = 15  # the most readings in a bump
# More jumps than this, in a model whose loads are hidden, are more likely a cycle than faults.
_MOST_UNEXPLAINED = 2


class Excursion(NamedTuple):
    """Its first and last readings, how far it leaves the trace, and what it does, in words."""

    first: int
    last: int
    size: float
    kind: str
    # Whether `size` says how bad it is, as the step into a frozen stretch does not.
    is_sized: bool = True


def find_excursions(trace: Trace, drive: Drive) -> list[Excursion]:
    """In order of time. Where two signs overlap, the surer one is given."""
    if len(trace) < _FEWEST:
        return []
    found: list[Excursion] = []
    for search in (_jumps, _frozen, _bumps, _turn):
        for new in search(trace, drive):
            if not any(new.first <= old.last + 1 and old.first <= new.last + 1 for old in found):
                found.append(new)
    return sorted(found)


def _least_size(trace: Trace) -> float:
    low, high = np.quantile(trace.values, [0.05, 0.6])
    return _LEAST_SHARE * (high - low)


def _jumps(trace: Trace, drive: Drive) -> list[Excursion]:
    """From a step that no slope leads into or out of, to the step back or else to the end."""
    found, end = [], len(trace) - 1
    jumps = list(zip(*_sharp_steps(trace, drive), strict=True))
    while jumps:
        index, size = jumps.pop(0)
        first, last, kind = index + 1, end, "jumps"
        moves = np.flatnonzero(trace.values[first:] != trace.values[first])
        held = moves[0] if len(moves) else end - index
        is_stuck = held >= 3 and trace.values[index] != trace.values[index - 1]
        if comes_back := bool(jumps and jumps[0][1] * size < 0):
            last = jumps.pop(0)[0]
        elif not len(moves):
            jumps = []
        if is_stuck and first + held > last:
            kind = "sticks at one value after jumping"
        if drive.is_complete or comes_back or is_stuck:
            found.append(Excursion(int(first), int(last), float(size), kind))
    return found if drive.is_complete or len(found) <= _MOST_UNEXPLAINED else []


def _sharp_steps(trace: Trace, drive: Drive) -> tuple[np.ndarray, np.ndarray]:
    """The index of the reading before each, and its size."""
    steps = np.diff(trace.times)

    def excess(series: np.ndarray) -> np.ndarray:
        slopes = np.diff(series) / steps
        return (slopes - median_filter(slopes, 3, mode="nearest")) * steps

    sizes, slopes = excess(trace.values), np.diff(trace.values) / steps
    # The load comes on at time zero, which may well be a jump.
    found = np.flatnonzero((abs(sizes) > 1.5 * FAR * trace.noise[:-1]) & (trace.times[:-1] > 0))
    if not len(found):
        return found, sizes[found]
    noise = np.maximum(trace.noise[found], trace.scatter_near(found) * (len(trace) >= MANY))
    bend = abs(slopes[found + 1] - slopes[found - 1]) * steps[found] - 4 * noise
    changes = np.diff(slopes)
    usual = robust_sd(changes[windows(found, 15, len(changes))]) * steps[found]
    least = np.maximum.reduce([1.5 * FAR * noise, _SHARP * bend, _SHARP * usual])
    is_sharp = abs(sizes[found]) > np.maximum(least, _least_size(trace))
    found, noise = found[is_sharp], noise[is_sharp]
    if len(found) and drive.histories:

        def measure(series: np.ndarray) -> tuple[np.ndarray, float]:
            # A load that changes between two readings shows in the steps either side too.
            each, near = abs(np.diff(series)), windows(found, 3, len(steps))
            return each[near].max(1), np.delete(each, near).max(initial=0)

        found = found[~drive.explains(trace.times, trace.values, measure, noise)]
    return found, sizes[found]


def _runs(is_in: np.ndarray) -> np.ndarray:
    """Runs × 2: the index at which each run of true values starts, and the one after its end."""
    return np.flatnonzero(np.diff(is_in, prepend=False, append=False)).reshape(-1, 2)


def _frozen(trace: Trace, drive: Drive) -> Iterator[Excursion]:
    """One value over and over, from a sensor whose noise showed until then."""
    runs = _runs(np.diff(trace.values) == 0)
    for first, last in runs[(np.diff(runs)[:, 0] >= _STUCK) & (runs[:, 0] >= _STUCK)]:
        lead = trace[max(first - 3 * _STUCK, 0) : first]
        noise = scatter(lead.times, lead.values)
        least = max(trace.resolution * (1 if last - first > 3 * _STUCK else 3), 1e-3)
        was_lively = noise > max(least, 0.2 * lead.stated[-1])
        if was_lively and np.mean(np.diff(lead.values) == 0) < 0.3 and trace.times[last] > 0:
            step = trace.values[first] - trace.values[first - 1]
            yield Excursion(int(first), int(last), float(step), "sticks at one value", False)


def _bumps(trace: Trace, drive: Drive) -> Iterator[Excursion]:
    """A brief rise and fall of any shape, with a quiet trace on both sides and a steady load."""
    if not drive.is_complete or len(trace) < MANY:
        return
    values, times = trace.values, trace.times
    heights = values - median_filter(values, 2 * _BUMP + 1, mode="nearest")
    for first, after in _runs(abs(heights) > FAR * trace.noise):
        left, right = values[max(first - 8, 0) : max(first - 1, 0)], values[after + 1 : after + 8]
        if min(len(left), len(right)) < 3 or times[first - 1] <= 0:
            continue
        size = max(heights[first:after], key=abs)
        flanks = max(abs(left[-1] - left[0]), abs(right[-1] - right[0]), abs(right[0] - left[-1]))
        is_clear = abs(size) > max(3 * flanks, 2 * FAR * trace.noise[first], _least_size(trace))
        if is_clear and not drive.changes(times[max(first - _BUMP, 0)], times[after + 1]):
            yield Excursion(int(first), int(after - 1), float(size), "leaves its trend")


def _turn(trace: Trace, drive: Drive) -> Iterator[Excursion]:
    """A sharp turn back towards the start under a steady load, as when a sensor comes loose."""
    if not drive.is_complete:
        return
    times, smooth = trace.times, median_filter(trace.values, 3, mode="nearest")
    rises = smooth - smooth[0]
    peak = int(abs(rises).argmax())
    rises *= np.sign(rises[peak])
    fall = rises[peak] - rises[peak:].min()
    if peak < 3 or fall < max(0.25 * rises[peak], 3 * FAR * trace.noise[peak]):
        return
    # The turn is the last reading that is as high as any, but for noise.
    peak = int(np.flatnonzero(rises >= rises[peak] - 3 * trace.noise[peak])[-1])
    # Conduction rounds a peak, so that the trace falls from it no faster than it rose to it.
    level = rises[peak] - 0.2 * fall
    left, right = (np.flatnonzero(side < level) for side in (rises[:peak], rises[peak:]))
    if not (len(left) and len(right)):
        return
    rose_from, fell_by = times[left[-1]], times[peak + right[0]]
    is_sharp = 1.5 * (fell_by - times[peak]) < times[peak] - rose_from
    if is_sharp and rose_from > 0 and not drive.changes(rose_from, fell_by):
        size = -fall * np.sign(smooth[peak] - smooth[0])
        yield Excursion(peak + 1, len(trace) - 1, float(size), "turns back under a steady load")
