"""The places and times at which a limit could be passed. Each is a limit state of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study.requirement import Requirement

_SPOTS_IN_A_LAYER, _TIMES_OF_A_MOVING_PEAK = 6, 4
# Past a contact resistance the temperature jumps. Its far side is this share into the next layer.
_JUST_BEHIND = 1e-6
# What is added to a sensor's number for the two sides of a contact resistance that it lies on.
_BEFORE_A_JOINT, _BEHIND_A_JOINT = 0.25, 0.5


class LimitStates(NamedTuple):
    """A spot, a time and a side for each. The side is +1 for an upper limit, and −1 for a lower."""

    spot: np.ndarray
    time: np.ndarray
    side: np.ndarray

    def select(self, which: Any) -> "LimitStates":
        return LimitStates(self.spot[which], self.time[which], self.side[which])

    def moving_peaks(self) -> list[np.ndarray]:
        """The indices of those at one spot and side, wherever they are at several times."""
        traces = self.spot + 1j * self.side
        groups = (np.flatnonzero(traces == trace) for trace in np.unique(traces))
        return [group for group in groups if len(group) >= _TIMES_OF_A_MOVING_PEAK]

    def joined(self, other: "LimitStates") -> "LimitStates":
        return LimitStates(*np.unique(np.hstack([self, other]), axis=1))


@dataclass(frozen=True, eq=False)
class Grid:
    """Every one of `spots` at every one of `times`.

    A *spot* numbers the requirement's sensors. If the limit holds anywhere it counts layers: 1.25
    is a quarter of the way through the second, however thick a specimen's layers are.
    """

    requirement: Requirement
    model: ForwardModel
    spots: np.ndarray
    times: np.ndarray

    @classmethod
    def of(
        cls, requirement: Requirement, model: ForwardModel, start: float | None = None
    ) -> "Grid":
        """At the times that `model` resolves, over the window or from an earlier `start`."""
        (first, end), conditions = requirement.window, requirement.conditions
        start = first if start is None else start
        places = [sensor.depth for sensor in conditions.sensors.values()]
        times = conditions.table.time.to_numpy()
        if start < end:
            times = np.hstack([times, *(model.fine_times(place, end) for place in places)])
            # A simulator's outputs need not go back to the start.
            outputs = [each for place in places if (each := model.output_times(place)) is not None]
            start = min(max([start, *(each.min() for each in outputs)]), end)
        spots = np.arange(float(len(places)))
        if requirement.is_anywhere:
            layers = len(model.layers) if isinstance(model, Wall) else 1
            spots = np.linspace(0, layers, _SPOTS_IN_A_LAYER * layers + 1)
            spots = np.union1d(spots, np.arange(1, layers) + _JUST_BEHIND)
        for sensor, _ in requirement.joints:
            spots = np.union1d(spots, [sensor + _BEFORE_A_JOINT, sensor + _BEHIND_A_JOINT])
        return cls(requirement, model, spots, np.unique(np.r_[start, times.clip(start, end)]))

    @property
    def states(self) -> LimitStates:
        """In the order of an array of sides × spots × times."""
        axes = np.array(self.requirement.sides, float), self.spots, self.times
        side, spot, time = (each.ravel() for each in np.meshgrid(*axes, indexing="ij"))
        return LimitStates(spot, time, side)

    @property
    def outputs(self) -> np.ndarray | None:
        """The times of a simulator's outputs, or None if the model gives any time."""
        return self.model.output_times(
            next(iter(self.requirement.conditions.sensors.values())).depth
        )

    def finer(self) -> "Grid":
        """With every gap halved."""
        spots = _halved(self.spots) if self.requirement.is_anywhere else self.spots
        return replace(self, spots=spots, times=_halved(self.times))

    def on(self, model: ForwardModel) -> "Grid":
        return replace(self, model=model)

    def excesses(self, inputs: Mapping[str, Any], states: LimitStates) -> np.ndarray:
        """How many degrees each specimen is beyond the limit, shape (specimens, limit states)."""
        arrays = {name: np.asarray(inputs[name]) for name in inputs}
        temperatures = self.model.evaluate(arrays, self.places(arrays, states.spot), states.time)
        excesses = states.side * (temperatures - self.requirement.limit_on(states.side))
        return np.where(np.isfinite(excesses), excesses, np.nan)

    def places(self, inputs: Mapping[str, Any], spots: np.ndarray) -> np.ndarray:
        """The model's own places, with a row for each specimen if they differ."""
        if self.requirement.is_anywhere:
            shares = (spots - np.arange(len(lengths := self._thicknesses(inputs)))[:, None]).clip(
                0, 1
            )
        else:
            lengths = [each.place(inputs) for each in self.requirement.conditions.sensors.values()]
            numbers = list(np.arange(float(len(lengths))))
            for sensor, layer in self.requirement.joints:
                thicknesses = self._thicknesses(inputs)
                joint = sum(thicknesses[:layer])
                lengths += [joint, joint + _JUST_BEHIND * thicknesses[layer]]
                numbers += [sensor + _BEFORE_A_JOINT, sensor + _BEHIND_A_JOINT]
            shares = 1.0 * (spots == np.array(numbers)[:, None])
        return np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, lengths))) @ shares

    def sensor_at(self, spot: float) -> str:
        names = list(self.requirement.conditions.sensors)
        return names[0 if self.requirement.is_anywhere else int(spot)]

    def _thicknesses(self, inputs: Mapping[str, Any]) -> list[Any]:
        if not isinstance(self.model, Wall):
            return [self.model.deepest(inputs)]
        slots = (layer.thickness for layer in self.model.layers)
        return [inputs[slot] if isinstance(slot, str) else slot for slot in slots]


def that_can_lead(excesses: np.ndarray, sides: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The indices of a few limit states whose worst is, for every specimen, the worst of all.

    `excesses` is specimens × limit states, and `allowed` is by how much each specimen's worst may
    be missed. Each side is served by itself. A failed model counts as the worst that there is.
    """
    kept = []
    for side in np.unique(sides):
        columns = np.flatnonzero(sides == side)
        own = np.nan_to_num(excesses[:, columns], nan=1e100)
        is_near = own >= (own.max(1) - allowed)[:, None]
        # The median specimen is the first, and gets its very worst.
        best, waiting = own[0].argmax(), np.arange(len(own))
        while True:
            kept.append(columns[best])
            if not len(waiting := waiting[~is_near[waiting, best]]):
                break
            best = own[waiting[0]].argmax()
    return np.array(kept)


def with_those_between(leading: np.ndarray, states: LimitStates) -> np.ndarray:
    """A peak that was found at several times moves, and may fall at any output between them."""
    kept, traces = [leading], states.spot + 1j * states.side
    for group in states.select(leading).moving_peaks():
        times, trace = states.time[leading[group]], traces[leading[group[0]]]
        is_between = (states.time >= times.min()) & (states.time <= times.max())
        kept.append(np.flatnonzero(is_between & (traces == trace)))
    return np.concatenate(kept)


def _halved(values: np.ndarray) -> np.ndarray:
    return np.union1d(values, (values[1:] + values[:-1]) / 2)
