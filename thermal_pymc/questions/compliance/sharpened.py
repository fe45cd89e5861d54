"""A function that takes its times, given more of them about each specimen's own peak.

No one set of times will do: a sharp peak that may fall anywhere in a long window would need tens of
thousands. So each specimen is called again, with times that close in on its own highest outputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thermal_pymc.models.simulators.called import Called
from thermal_pymc.models.simulators.loaded import Loaded, OnGrid
from thermal_pymc.models.simulators.outputs import Traces
from thermal_pymc.study.grid import keeps_its_outputs
from thermal_pymc.study.requirement import Requirement

_MOST_CLOSINGS, _MOST_CRESTS = 3, 3
# Shares of a gap. They are uneven, so that none falls on a time that is a round number.
_WITHIN_A_GAP = (np.arange(32) + 0.382) / 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Sharpened(Called):
    """The most extreme output in the window is replaced by the true extreme, to within `tolerance`.

    That holds for each place and limit of the `requirement`. The other outputs are as they were.
    """

    requirement: Requirement
    tolerance: float

    def run(self, inputs: Mapping[str, float]) -> Traces:
        coarse = super().run(inputs)
        fine, values = self.closed_in(inputs, coarse), coarse.values.copy()
        inside, fine_inside = self._within(coarse.times), self._within(fine.times)
        for row, side in self._extremes if fine is not coarse else ():
            nearest = (side * coarse.values[row, inside]).argmax()
            values[row, inside][nearest] = side * (side * fine.values[row, fine_inside]).max()
        return coarse._replace(values=values)

    def closed_in(self, inputs: Mapping[str, float], traces: Traces) -> Traces:
        """`traces` again, with more times in each gap that could hide an extreme."""
        for _ in range(_MOST_CLOSINGS):
            times = traces.times[inside := self._within(traces.times)]
            curves = (side * traces.values[row, inside] for row, side in self._extremes)
            gaps = np.concatenate([_doubtful_gaps(curve, self.tolerance) for curve in curves])
            if not len(gaps):
                break
            added = times[gaps, None] + (times[gaps + 1] - times[gaps])[:, None] * _WITHIN_A_GAP
            traces = at_times(self, np.union1d(traces.times, added)).run(inputs)
        return traces

    @property
    def _extremes(self) -> list[tuple[int, int]]:
        sensors, sides = self.requirement.conditions.sensors.values(), self.requirement.sides
        return [(int(sensor.depth), side) for sensor in sensors for side in sides]

    def _within(self, times: np.ndarray) -> slice:
        start, end = self.requirement.window
        return slice(times.searchsorted(start), times.searchsorted(end, "right"))


def at_times(model: Called, times: np.ndarray) -> Called:
    """The plain function, called with `times`."""
    function: Any = model.function
    if isinstance(function, Loaded):
        inner: Any = function.simulator
        function = replace(function, simulator=replace(inner, points=times))
    else:
        function = replace(function, points=times)
    return Called(function, model.original, times, model.labels, model.spreads)


def sharpened(
    model: Called, requirement: Requirement, tolerance: float, added: np.ndarray
) -> Sharpened:
    """With those times `added` to the outputs of `model`, which must take its times."""
    assert model.times is not None
    own = np.unique(model.times)
    added = np.unique(added[(added > own[0]) & (added < own[-1])])
    # Times that differ only by rounding would give a time-stepping function a step of nothing.
    after = own.searchsorted(added)
    is_new = np.minimum(own[after] - added, added - own[after - 1]) > 1e-9 * abs(own).max()
    plain = at_times(model, np.union1d(own, added[is_new]))
    return Sharpened(**vars(plain), requirement=requirement, tolerance=tolerance)


def takes_any_times(model: object, trials: list[dict[str, float]]) -> bool:
    """Whether it is a function that is given its times, and whose outputs do not depend on them."""
    if not isinstance(model, Called) or model.times is None:
        return False
    function = model.function
    if not isinstance(function.simulator if isinstance(function, Loaded) else function, OnGrid):
        return False
    own = np.unique(model.times)
    finer = at_times(model, np.union1d(own, own[:-1] + 0.382 * np.diff(own)))
    # A function may ignore the times, and return its own.
    is_given = any((run := finer.attempt(each)) and len(run.times) > len(own) for each in trials)
    return is_given and keeps_its_outputs(at_times(model, own), finer, trials)


def _doubtful_gaps(curve: np.ndarray, tolerance: float) -> np.ndarray:
    """The gaps beside the highest crests. A crest may hide as much as it drops to a neighbour."""
    if len(curve) < 2:
        return np.zeros(0, int)
    steps = np.diff(curve)
    before, after = np.concatenate([steps[:1] * -1, steps]), np.concatenate([-steps, steps[-1:]])
    could_reach = curve + np.maximum(before, after)
    is_doubtful = (np.minimum(before, after) >= 0) & (could_reach > curve.max() + tolerance)
    crests = np.flatnonzero(is_doubtful)
    crests = crests[np.argsort(-could_reach[crests])[:_MOST_CRESTS]]
    gaps = np.concatenate([crests - 1, crests])
    return gaps[(gaps >= 0) & (gaps < len(steps))]
