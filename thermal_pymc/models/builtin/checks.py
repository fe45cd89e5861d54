"""Where a solution is held against a better one: at the readings, and at all times between them.

The one exception is the moment after the start, or after a jump in a history. A heated face then
moves as √t, and no step is short enough to follow it from the very first. Unless a reading falls in
that moment, the temperature need only stay within its true extremes, and reach them.
"""

from typing import NamedTuple

import numpy as np

from thermal_pymc.models.interface import Case, ForwardModel
from thermal_pymc.physics.features import ROUNDING, Features

# A rise of fewer degrees counts as this many, so that a case with no heating has a tolerance too.
LEAST_RISE = 0.1
# The moment after a jump is this share of the time to the nearest other jump or landmark. It
# ends sooner if a reading or a corner comes first.
_MOMENT = 0.02


class Checks:
    """The readings of a `case`, then each of its places at all the `times` up to its last.

    With `extremes_only`, all those times are treated as the moment after a jump is.
    """

    def __init__(
        self, case: Case, features: Features, times: np.ndarray, extremes_only: bool
    ) -> None:
        place, time = (np.ravel(each) for each in np.broadcast_arrays(case.place, case.time))
        self.inputs = case.inputs
        self.readings, self.places = len(time), np.unique(place)
        jumps = np.r_[0.0, features.jumps]
        settled = jumps + _moments(jumps, features, np.unique(time))
        # The error is at its largest as each moment ends.
        times = np.union1d(times, settled)
        self.between = times[times <= time.max()]
        latest = (np.searchsorted(jumps, self.between) - 1).clip(0)
        self._is_free = extremes_only | (self.between < settled[latest])
        self.place = np.r_[place, np.repeat(self.places, len(self.between))]
        self.time = np.r_[time, np.tile(self.between, len(self.places))]

    def solved(self, model: ForwardModel) -> np.ndarray:
        """The temperature at each check."""
        return model.evaluate(self.inputs, self.place, self.time)[0]

    def traces(self, values: np.ndarray) -> np.ndarray:
        """Of a value for each check, a view of those between the readings, as places × times."""
        return values[self.readings :].reshape(len(self.places), len(self.between))

    def target(self, better: np.ndarray) -> "Target":
        """What other solutions must match, given a `better` one at each check."""
        lower, upper = better.copy(), better.copy()
        traces = self.traces(better)
        if traces.size:
            self.traces(lower)[:] = np.where(self._is_free, traces.min(1, keepdims=True), traces)
            self.traces(upper)[:] = np.where(self._is_free, traces.max(1, keepdims=True), traces)
        # A peak that no reading sees must not loosen the readings' own tolerance.
        rises = np.abs(better - self.inputs["initial"])
        rise = np.full(len(better), rises.max())
        rise[: self.readings] = rises[: self.readings].max()
        return Target(self, better, lower, upper, np.maximum(rise, LEAST_RISE))


class Target(NamedTuple):
    """At each of the `checks`: a better solution, the bounds of a right one, and the rise."""

    checks: Checks
    better: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    rise: np.ndarray

    def errors(self, values: np.ndarray) -> np.ndarray:
        """At each check, as a signed share of the rise. They are NaN if either solve has failed."""
        errors = values - np.clip(values, self.lower, self.upper)
        # Each trace must also reach its true extremes, which may come just after a jump.
        for own, better, trace in zip(
            *map(self.checks.traces, (values, self.better, errors)), strict=True
        ):
            for find in (np.argmin, np.argmax) if len(own) else ():
                at = find(better)
                trace[at] = max(trace[at], own[find(own)] - better[at], key=abs)
        return errors / self.rise

    def worst(self, values: np.ndarray) -> float:
        """The largest of those, which is infinite if either solve has failed."""
        return float(np.nan_to_num(np.abs(self.errors(values)).max(), nan=np.inf))


def _moments(jumps: np.ndarray, features: Features, read: np.ndarray) -> np.ndarray:
    """How long the moment after each of `jumps` lasts, given the times that are `read`."""
    end = read[-1]
    events = np.union1d(features.corners, np.r_[read, np.inf])
    moments = events[np.searchsorted(events, jumps + ROUNDING * end, "right")] - jumps
    if not len(features.corners):
        return moments
    marks = np.unique(np.r_[jumps, features.landmarks, end])
    gaps, at = np.r_[np.inf, np.diff(marks), np.inf], np.searchsorted(marks, jumps)
    return np.minimum(moments, _MOMENT * np.minimum(gaps[at], gaps[at + 1]))
