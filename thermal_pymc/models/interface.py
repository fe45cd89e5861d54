"""The one interface between physics and statistics. Every kind of model stands behind it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.physics.description import History, Scale

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


_VALUES_PER_BATCH = 2**14


@dataclass(frozen=True)
class InputSpec:
    """What a model asks of one input.

    Attributes
    ----------
    unit, lower, upper
        Its unit, and the bounds that it must stay between.
    is_internal
        It has a standard normal prior, which the model scales for itself.
    takes_history
        It may change with time.
    may_be_least
        It may equal `lower`.
    """

    unit: str
    lower: float = -math.inf
    upper: float = math.inf
    is_internal: bool = False
    takes_history: bool = False
    may_be_least: bool = False

    @classmethod
    def of_temperature(cls, scale: Scale) -> InputSpec:
        return cls(scale.unit, lower=scale.absolute_zero)

    def checked(self, value: float, may_equal_lower: bool = False) -> float:
        is_least = value == self.lower and not (may_equal_lower or self.may_be_least)
        if value < self.lower or is_least:
            raise InputError(f"must be greater than {self.lower:g}, not {value:g}")
        if value > self.upper:
            raise InputError(f"must be at most {self.upper:g}, not {value:g}")
        return value


@dataclass(frozen=True)
class Load:
    """The inputs that are histories in one experiment, and the further inputs that those name."""

    histories: tuple[tuple[str, History], ...] = ()
    named: tuple[tuple[str, InputSpec], ...] = ()

    def inputs_of(self, specs: Mapping[str, InputSpec]) -> dict[str, InputSpec]:
        """What a model with the inputs `specs` still needs under this load."""
        histories = dict(self.histories)
        left = {name: spec for name, spec in specs.items() if name not in histories}
        return left | {name: spec for name, spec in self.named if name not in left}


@dataclass(frozen=True)
class Case:
    """One set of inputs, and the place and time of each reading."""

    inputs: Mapping[str, float]
    place: np.ndarray
    time: np.ndarray


@dataclass(frozen=True)
class LowRank:
    """A surrogate at some readings, and how the simulator that it stands for may differ from it.

        surrogate = offset + coefficients @ basis
        simulator = surrogate + ε @ basis + √remainder_scale · r

    ε is normal with these `variances` and `correlation`, and r is like a row of `remainders`.

    Attributes
    ----------
    offset : (readings,)
    basis : (components, readings)
    correlation : (components, components)
    remainders : (examples, readings)
        What the components leave out of runs that were held out.
    predicted
        How many components have coefficients. Any further ones carry only error.
    coefficients, variances : (..., components)
    remainder_scale : (...)
        These three vary with the inputs, and are graphs if any input is one.
    """

    offset: np.ndarray
    basis: np.ndarray
    correlation: np.ndarray
    remainders: np.ndarray
    predicted: int
    coefficients: Any
    variances: Any
    remainder_scale: Any

    def variance(self) -> np.ndarray:
        """Of the error at each reading, as (..., readings). The inputs must be numbers."""
        sd = np.sqrt(self.variances)
        columns = np.linalg.cholesky(self.correlation).T
        of_components = sum(((sd * column) @ self.basis) ** 2 for column in columns)
        return of_components + self.remainder_scale[..., None] * np.mean(self.remainders**2, 0)

    def typical_errors(self) -> np.ndarray:
        """Rows whose outer products sum to the error's covariance, averaged over the inputs."""
        sd = np.sqrt(self.variances.reshape(-1, len(self.basis)).mean(0))
        of_components = (np.linalg.cholesky(self.correlation).T * sd) @ self.basis
        share = np.mean(self.remainder_scale) / len(self.remainders)
        return np.vstack([of_components, np.sqrt(share) * self.remainders])


class ForwardModel(ABC):
    """Maps named inputs and (place, time) pairs to temperatures.

    A place is a depth in metres or, if the model names its `sensors`, an index into those. Rises
    are measured from the input `initial`, where there is one.
    """

    # Whether a temperature takes microseconds, so that samplers may ask for millions.
    is_quick = False

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, InputSpec]:
        """The inputs that `temperature` needs."""

    @property
    def sensors(self) -> Sequence[str] | None:
        """The names of the model's outputs, or None if it is read at any depth."""
        return None

    @abstractmethod
    def temperature(
        self, inputs: Mapping[str, TensorLike], place: TensorLike, time: TensorLike
    ) -> TensorVariable:
        """The temperatures as a graph, which is NaN where the model fails.

        `place` and `time` have a last axis of readings, which the inputs lack and the result has.
        All other axes broadcast.
        """

    def error(
        self, inputs: Mapping[str, Any], place: np.ndarray, time: np.ndarray
    ) -> LowRank | None:
        """The model's own error at one row of readings, if it is a surrogate."""
        return None

    def outside_domain(self, inputs: Mapping[str, Any]) -> list[str]:
        """Why the model cannot vouch for itself at these numbers, or draws of them."""
        return []

    def evaluate(self, inputs: Mapping[str, Any], place: Any, time: Any) -> np.ndarray:
        """The temperatures as numbers.

        Parameters
        ----------
        inputs : mapping
            Each input, as a number or as a vector with one value for each case.
        place, time : float or array
            Of each reading, with a row for each case if those differ.

        Returns
        -------
        numpy.ndarray
            Cases × readings.
        """
        arrays = [np.atleast_1d(np.asarray(inputs[name], float)) for name in self.inputs]
        arrays += [np.atleast_2d(np.asarray(value, float)) for value in (place, time)]
        size = self._rows_at_once(max(arrays[-1].shape[1], arrays[-2].shape[1]))
        parts = [
            self._evaluate(*(a[start : start + size] if len(a) > 1 else a for a in arrays))
            for start in range(0, max(map(len, arrays)), size)
        ]
        return np.concatenate(parts)

    def evaluate_stacked(self, inputs: Mapping[str, Any], place: Any, time: Any) -> np.ndarray:
        """`evaluate` with any leading axes, which broadcast as they do in `temperature`."""
        batches = [np.shape(inputs[name]) for name in self.inputs]
        shape = np.broadcast_shapes(*batches, np.shape(place)[:-1], np.shape(time)[:-1])

        def flat(value: Any, last: tuple[int, ...]) -> np.ndarray:
            rows = np.reshape(value, (-1, *last))
            if len(rows) == 1 or (rows == rows[0]).all():
                return rows[:1]
            return np.broadcast_to(value, shape + last).reshape(-1, *last)

        values = {name: flat(inputs[name], ()) for name in self.inputs}
        result = self.evaluate(values, *(flat(v, np.shape(v)[-1:]) for v in (place, time)))
        return np.broadcast_to(result, (math.prod(shape), result.shape[1])).reshape(*shape, -1)

    def deepest(self, inputs: Mapping[str, float]) -> float:
        """The greatest place at which a sensor can sit."""
        return math.inf

    def output_times(self, place: float) -> np.ndarray | None:
        """The times of the outputs at `place`, or None if the model gives any time."""
        return None

    def fine_times(self, place: float, end: float) -> np.ndarray:
        """Times up to `end` between which the temperature at `place` is as good as straight."""
        own = self.output_times(place)
        # A heated face rises as √t, so the times crowd the start.
        return end * np.linspace(0, 1, 401) ** 2 if own is None else own

    def under(self, load: Load) -> ForwardModel:
        """The model with the histories of `load` in place of those inputs."""
        return self

    def resolved(self, cases: Sequence[Case]) -> ForwardModel:
        """The model on a mesh and time steps that suit `cases`."""
        return self

    def discretisation_error(self, case: Case) -> float:
        """The largest error that the mesh, the steps or interpolation cause in any reading."""
        return self.largest_interpolation_error(case)

    def interpolation_errors(
        self, inputs: Mapping[str, float], place: float, times: np.ndarray
    ) -> np.ndarray:
        """At each time, a cubic spline through the outputs less the chord that is read there."""
        from scipy.interpolate import CubicSpline

        grid, values = self._outputs(inputs, place)
        is_known = np.isfinite(values)
        grid, firsts = np.unique(grid[is_known], return_index=True)
        if len(grid) < 3:
            return np.zeros(len(times))
        values, times = values[is_known][firsts], np.clip(times, grid[0], grid[-1])
        errors = CubicSpline(grid, values)(times) - np.interp(times, grid, values)
        return np.where(np.isin(times, grid), 0.0, errors)

    def largest_interpolation_error(self, case: Case) -> float:
        place, time = np.broadcast_arrays(case.place, case.time)
        errors = (self.interpolation_errors(case.inputs, p, time[place == p]) for p in set(place))
        return max((float(np.abs(each).max()) for each in errors), default=0.0)

    def material(self, name: str, layer: int, inputs: Mapping[str, Any], temperature: Any) -> Any:
        """The property that a material test at each `temperature` would measure."""
        if name not in self.inputs:
            raise InputError(f"the model has no input {name!r}; {suggestion(name, self.inputs)}")
        return inputs[name] + 0 * temperature

    def _outputs(self, inputs: Mapping[str, float], place: float) -> tuple[np.ndarray, np.ndarray]:
        """The times and values that readings at `place` are interpolated between, if any are."""
        if (times := self.output_times(place)) is None:
            return np.empty(0), np.empty(0)
        return times, self.evaluate(inputs, place, times)[0]

    def _rows_at_once(self, readings: int) -> int:
        """Small batches keep the work in a core's cache."""
        return max(_VALUES_PER_BATCH // readings, 1)

    def _evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        """One batch, from a vector for each input and then a matrix of places and one of times."""
        return self._function(*arrays)[0]

    @cached_property
    def _function(self) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.tensors.graphs import NumpyFunction

        inputs = {name: pt.dvector() for name in self.inputs}
        place, time = pt.dmatrices(2)
        graph = self.temperature(inputs, place, time)
        return NumpyFunction([*inputs.values(), place, time], [graph])
