"""Lone spikes: single readings far off a trace that runs smoothly past them.

Readings that stick out are set aside together, so that one spike cannot hide another. Each is then
held against a parabola through the nearest of the rest, and put back unless it passes every test.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.scatter import resolution, robust_sd, scatter, wiggles, windows

# In standard deviations. Normal noise goes this far once in ten thousand million readings.
FAR = 6.5
# With this many readings, a trace's own scatter is a fair measure of its noise.
MANY = 40
_NEIGHBOURS = 6
_FEWEST_NEIGHBOURS = 5
# A spike is this many times what the parabola misses its neighbours by. A corner gives about four.
_SHARP = 8.0
# A tail counts from this share of its peak's height. A sparse trace's bends can pass for a small
# one, which is therefore ignored if the study states every load.
_SMALL_TAIL, _LARGE_TAIL = 0.02, 0.2


@dataclass(frozen=True)
class Trace:
    """One sensor's readings, at rising times that count from the start of the test.

    `stated` is the standard deviation of each reading's noise, or zero where that is not known.
    """

    times: np.ndarray
    values: np.ndarray
    stated: np.ndarray

    def __getitem__(self, kept: np.ndarray | slice) -> "Trace":
        return Trace(self.times[kept], self.values[kept], self.stated[kept])

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def scatter(self) -> float:
        return scatter(self.times, self.values)

    @cached_property
    def resolution(self) -> float:
        return resolution(self.values)

    @cached_property
    def noise(self) -> np.ndarray:
        """The least that each reading's noise can be taken for, whatever was stated."""
        shown = self.scatter if len(self) >= MANY else 0.0
        rounding = max(self.resolution / 2, 1e-9 * abs(self.values).max(), 1e-300)
        return np.maximum(self.stated, max(shown, rounding))

    def scatter_near(self, indices: np.ndarray) -> np.ndarray:
        """The scatter about those readings, or over the whole trace if that is more."""
        each = wiggles(self.times, self.values)
        return np.maximum(robust_sd(each[windows(indices, 31, len(each))]), self.scatter)


def find_spikes(trace: Trace, drive: Drive, initial: float = np.nan) -> np.ndarray:
    """The indices of the lone spikes. `initial` is where the trace should start, or NaN."""
    if len(trace) <= _FEWEST_NEIGHBOURS:
        return np.empty(0, int)
    suspects, heights = _suspects(trace)
    while len(suspects):
        is_spike = _Comparison(trace, suspects).is_spike(initial, drive)
        if is_spike.all():
            break
        # A large one may have failed only for want of the small ones as its neighbours.
        is_kept = is_spike | (heights > np.median(heights[~is_spike]))
        suspects, heights = suspects[is_kept], heights[is_kept]
    is_real = np.zeros(len(suspects), bool)
    if len(suspects) and drive.histories:
        is_real = _follows_load(trace, suspects, drive)
    for chain in _zigzags(suspects, heights):
        # A cycle needs a cause, which only a model with loads of its own could hide.
        may_be_hidden = not drive.is_complete and not _is_one_value(trace, suspects[chain])
        is_real[chain] |= may_be_hidden or is_real[chain].any()
    return suspects[~is_real]


def _suspects(trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    """The readings that are further from a line through those about them than the next ones are."""
    is_bent = abs(_off_the_chord(trace.times, trace.values)) > 4 * trace.noise[1:-1]
    # An end that is far off puts the reading beside it half as far from its chord.
    bent = np.flatnonzero(np.r_[is_bent[0], is_bent, is_bent[-1]])
    if not len(bent):
        return bent, np.empty(0)
    heights = np.zeros(len(trace) + 2)  # It has a spare entry at either end.
    for batch in np.array_split(bent, len(bent) // 10_000 + 1):
        heights[batch + 1] = abs(_off_the_line(trace, batch))
    found = bent[(heights[bent + 1] >= heights[bent]) & (heights[bent + 1] > heights[bent + 2])]
    if len(repeats := _repeats(trace)):
        found = np.union1d(np.setdiff1d(found, np.r_[repeats - 1, repeats + 1]), repeats)
        heights[repeats + 1] = abs(trace.values[repeats] - trace.values[repeats - 1])
    most = min(len(trace) // 4, len(trace) - _FEWEST_NEIGHBOURS)
    found = np.sort(found[np.argsort(-heights[found + 1])[:most]])
    return found, heights[found + 1]


def _off_the_chord(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How far each value but the ends is above the straight line between its two neighbours."""
    share = (times[1:-1] - times[:-2]) / (times[2:] - times[:-2])
    return values[1:-1] - values[:-2] - share * (values[2:] - values[:-2])


def _off_the_line(trace: Trace, indices: np.ndarray) -> np.ndarray:
    """From Siegel's repeated-median line in √t through nine readings, which bears three spikes."""
    near = windows(indices, 9, len(trace))
    x = _warped(trace.times[near], 0.5) - _warped(trace.times[indices], 0.5)[:, None]
    y, width = trace.values[near], near.shape[1]
    others = (np.arange(width)[:, None] + np.arange(1, width)) % width
    slopes = (y[:, others] - y[..., None]) / (x[:, others] - x[..., None])
    slope = np.median(np.median(slopes, 2), 1, keepdims=True)
    return trace.values[indices] - np.median(y - slope * x, 1)


def _zigzags(indices: np.ndarray, heights: np.ndarray) -> Iterator[np.ndarray]:
    """Each set of four or more that are alike and close together, which may be a quick cycle."""
    for chain in np.split(np.arange(len(indices)), np.flatnonzero(np.diff(indices) > 3) + 1):
        if len(chain) >= 4 and (alike := heights[chain] < 5 * np.median(heights[chain])).sum() >= 4:
            yield chain[alike]


def _is_one_value(trace: Trace, indices: np.ndarray) -> bool:
    """Whether they are a logger's fixed value. Real peaks would differ, as their neighbours do."""
    between = np.setdiff1d(np.arange(indices[0], indices[-1]), indices)
    varies = np.ptp(trace.values[between]) > 2 * trace.resolution
    return not np.ptp(trace.values[indices]) and bool(varies or trace.values[indices[0]] == 0)


def _repeats(trace: Trace) -> np.ndarray:
    """Readings that stick out to one value, two rows apart. So many would mislead a median."""
    values, noise = trace.values, trace.noise[1:-1]
    up, down = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    peaks = 1 + np.flatnonzero((up * down > 0) & (np.minimum(abs(up), abs(down)) > FAR * noise))
    peaks = peaks[peaks < len(trace) - 2]
    pairs = peaks[np.isin(peaks + 2, peaks) & (values[peaks] == values[peaks + 2])]
    # The good readings between them stick out too, and may be equal, but the trace has their like.
    found = np.union1d(pairs, pairs + 2)
    rest = np.delete(np.arange(len(trace)), peaks)
    gaps = values[found] - np.interp(trace.times[found], trace.times[rest], values[rest])
    return found[abs(gaps) > abs(values[found] - values[found - 1]) / 2]


class _Comparison:
    """Suspect readings against the rest of their trace. Each array has a row for each suspect.

    Attributes
    ----------
    before
        How many of the rest come before it.
    height
        How far it is above the parabola through its neighbours.
    spread
        The standard deviation of `height`, for noise of unit size.
    misfit
        The RMS by which the parabola misses the neighbours.
    """

    def __init__(self, trace: Trace, suspects: np.ndarray) -> None:
        self.own, self.rest = trace[suspects], trace[np.delete(np.arange(len(trace)), suspects)]
        self.before = suspects - np.arange(len(suspects))
        # Sudden heating goes as √t at first, so the parabola is in t or in √t, whichever fits.
        fits = np.array([self._parabola(power) for power in (1.0, 0.5)])
        best = fits[:, 2].argmin(0)
        self.height, self.spread, self.misfit = fits[best, :, np.arange(len(suspects))].T
        self._is_off_both = fits[:, 0].prod(0) > 0.4 * self.height**2
        self.power = np.where(best, 0.5, 1.0)
        self.scatter = self.rest.scatter_near(self.before)
        shown = self.scatter * (len(self.rest) >= MANY)
        self.noise = np.maximum(trace.noise[suspects], shown)
        # A noise that is a share of the rise is that of the true value, not of the spike.
        nearest = np.minimum(self.before, len(self.rest) - 1)
        self.noise = np.minimum(self.noise, np.maximum(3 * self.rest.noise[nearest], shown))

    def is_spike(self, initial: float, drive: Drive) -> np.ndarray:
        is_first, is_last = self.before == 0, self.before == len(self.rest)
        is_spike = self._is_far() & self._is_off_both
        least = _LARGE_TAIL if drive.is_complete and len(self.rest) < MANY else _SMALL_TAIL
        is_spike &= ~self._is_corner() & ~self._has_tail(self.power, least)
        if not drive.is_complete:
            # Only a tail can show a pulse that the study does not, so it is looked for both ways.
            is_spike &= ~self._has_tail(1.5 - self.power, least)
        is_spike &= ~self._is_on_the_way()
        if is_first.any():
            is_spike &= ~is_first | self._is_false_start(initial, drive)
        if is_last.any():
            # Nothing shows whether the trace came back, so the step must be one it never takes.
            quick = np.quantile(abs(np.diff(self.rest.values) / np.diff(self.rest.times)), 0.9)
            step = self.own.times - self.rest.times[-1]
            is_spike &= ~is_last | (abs(self.height) > 2 * quick * step)
        return is_spike

    def _parabola(self, power: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        near = windows(self.before, _NEIGHBOURS, len(self.rest))
        offsets = _warped(self.rest.times[near], power) - _warped(self.own.times, power)[:, None]
        offsets /= abs(offsets).max(1, keepdims=True)
        design = offsets[..., None] ** np.arange(3)  # suspects × neighbours × coefficients
        inverse, values = np.linalg.pinv(design), self.rest.values[near][..., None]
        coefficients = inverse @ values
        squares = ((values - design @ coefficients) ** 2).sum((1, 2))
        return (
            self.own.values - coefficients[:, 0, 0],
            np.sqrt(1 + (inverse[:, 0] ** 2).sum(1)),
            np.sqrt(squares / (near.shape[1] - 3)),
        )

    def _is_far(self) -> np.ndarray:
        """Beyond the noise, and beyond what the trace's own bends could do."""
        # Scatter that the noise does not account for is known poorly from a few readings.
        doubt = 1 + 30 / len(self.rest)
        unexplained = np.sqrt(np.maximum(self.scatter**2 - 3 * self.noise**2, 0))
        bend = np.sqrt(np.maximum(self.misfit**2 - 2 * self.noise**2, 0))
        noise = np.maximum.reduce([self.noise, self.scatter, doubt * unexplained])
        return abs(self.height) > self.spread * np.maximum(FAR * noise, _SHARP * bend)

    def _is_corner(self) -> np.ndarray:
        """Whether the readings on either side lead up to it."""
        from_left = self._beyond_line(self.own, self.before - 1, self.before - 2, self.power)
        from_right = self._beyond_line(self.own, self.before, self.before + 1, self.power)
        return np.fmin(from_left, from_right) < 0.4 * abs(self.height)

    def _is_on_the_way(self) -> np.ndarray:
        """Whether it lies between its neighbours, where a slight bend could have put it."""
        previous, following = (self._rest_at(self.before + side).values for side in (-1, 0))
        is_between = (self.own.values - previous) * (following - self.own.values) >= 0
        # Heat takes a while to arrive, and a sparse trace may show only one reading of that bend.
        is_slight = (self.before <= 2) | (abs(self.height) < abs(following - previous) / 4)
        return is_between & is_slight

    def _has_tail(self, power: np.ndarray, least: float) -> np.ndarray:
        """Whether the next reading is still off the trace, as it is after real heat."""
        after, previous = self._rest_at(self.before), self._rest_at(self.before - 1)
        tail = self._beyond_line(after, self.before - 1, self.before - 2, power)
        # A bend puts a reading two steps on three times as far from a line as one a step on.
        bend = abs(self._beyond_line(previous, self.before - 2, self.before - 3, power))
        bend = 3 * np.maximum(bend - 4 * self.noise, 0)
        # Near the start there is no line to leave, so the decay must show in what follows.
        decay = self._beyond_line(after, self.before + 1, self.before + 2, power)
        tail = np.where(self.before >= 3, tail - 2 * bend, decay) * (self.before < len(self.rest))
        return tail > np.maximum(12 * self.noise, least * abs(self.height))

    def _is_false_start(self, initial: float, drive: Drive) -> np.ndarray:
        """A first reading may be all that shows of a quick change, so it takes more to reject."""
        near = abs(self.height) / 4
        starts_without_it = abs(self.own.values - self.height - initial) < near
        starts_without_it &= (self.own.times <= 0) | drive.is_complete
        onward = self.rest.values[: max(_NEIGHBOURS, len(self.rest) // 10)]
        turns_back = (onward[-1] - onward[0]) * np.sign(self.height) > FAR * self.noise
        return (starts_without_it | turns_back) & ~(abs(self.own.values - initial) < near)

    def _rest_at(self, indices: np.ndarray) -> Trace:
        return self.rest[np.clip(indices, 0, len(self.rest) - 1)]

    def _beyond_line(
        self, points: Trace, near: np.ndarray, far: np.ndarray, power: np.ndarray
    ) -> np.ndarray:
        """How far `points` lie to the spike's side of the line through two of the rest, or NaN."""
        exists = (np.minimum(near, far) >= 0) & (np.maximum(near, far) < len(self.rest))
        first, second = self._rest_at(near), self._rest_at(far)
        at, start, end = (_warped(each.times, power) for each in (points, first, second))
        slope = (second.values - first.values) / np.where(exists, end - start, np.nan)
        return (points.values - first.values - slope * (at - start)) * np.sign(self.height)


def _warped(times: np.ndarray, power: float | np.ndarray) -> np.ndarray:
    return np.sign(times) * abs(times) ** power


def _follows_load(trace: Trace, spikes: np.ndarray, drive: Drive) -> np.ndarray:
    times, rest = trace.times, np.delete(np.arange(len(trace)), spikes)

    def measure(series: np.ndarray) -> tuple[np.ndarray, float]:
        others = series[rest]
        own = series[spikes] - np.interp(times[spikes], times[rest], others)
        return abs(own), float(abs(_off_the_chord(times[rest], others)).max())

    return drive.explains(times, trace.values, measure, trace.noise[spikes])
