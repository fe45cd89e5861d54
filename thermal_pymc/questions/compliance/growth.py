"""The largest rise so far at each place and time, which the model's own error is a share of."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.compliance.states import States

_FURTHEST_SCORE = 4.0


class Growth(NamedTuple):
    """From the start to the end of the window.

    Attributes
    ----------
    largest : (spots,)
        The median specimen's largest rise.
    shares : (spots, times)
        How much of its own largest rise a specimen has had. It is that of the earliest specimen, so
        that one which peaks before the median does still has the whole error at its peak.
    """

    spots: np.ndarray
    times: np.ndarray
    largest: np.ndarray
    shares: np.ndarray

    def at(self, spot: float, times: np.ndarray) -> tuple[float, np.ndarray]:
        """The largest rise there, and the share of it at each of `times`."""
        shares = self.shares[abs(self.spots - spot).argmin()]
        largest = float(np.interp(spot, self.spots, self.largest))
        return largest, np.interp(times, self.times, shares)


# It takes a solve for each end of each score, and hardly changes with the mesh or the grid.
_KNOWN: WeakKeyDictionary[States, Growth] = WeakKeyDictionary()


def growth_of(states: States, grid: Grid) -> Growth:
    if states not in _KNOWN:
        grid = Grid.of(states.requirement, grid.model, 0.0)
        start, end = states.requirement.window
        axes = _FURTHEST_SCORE * np.eye(states.size)[~states.is_error & (start < end)]
        points = np.vstack([np.zeros(states.size), axes, -axes])
        so_far = np.maximum.accumulate(rises_at(states, grid, grid.spots, points), axis=2)
        shares = (so_far / np.maximum(so_far[..., -1:], 1e-100)).max(0)
        _KNOWN[states] = Growth(grid.spots, grid.times, so_far[0, :, -1], shares)
    return _KNOWN[states]


def rises_at(states: States, grid: Grid, spots: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Their sizes, shape (points, spots, times). They are zero where the model gives nothing."""
    inputs, times = states.at(points).table, np.tile(grid.times, len(spots))
    places = grid.places(inputs, np.repeat(spots, len(grid.times)))
    traces = grid.model.evaluate(inputs, places, times).reshape(len(points), len(spots), -1)
    if "initial" in inputs:
        return np.nan_to_num(abs(traces - inputs["initial"].to_numpy()[:, None, None]))
    baselines = [states.prepared.baseline(states.conditions, grid.sensor_at(s)) for s in spots]
    return np.nan_to_num(abs(traces - np.array(baselines)[:, None]))
