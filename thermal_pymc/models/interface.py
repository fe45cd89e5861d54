"""The interface between physics and statistics."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.physics.description import Scale

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


_BATCH = 2**14


@dataclass(frozen=True)
class InputSpec:
    """What a model asks of one input: its unit, and the bounds that it must stay between.

    An input that `is_internal` has a standard normal prior, which the model scales for itself.
    """

    unit: str
    lower: float = -math.inf
    upper: float = math.inf
    is_internal: bool = False

    @classmethod
    def of_temperature(cls, scale: Scale) -> InputSpec:
        return cls(scale.unit, lower=scale.absolute_zero)

    def checked(self, value: float, may_equal_lower: bool = False) -> float:
        if value < self.lower or (value == self.lower and not may_equal_lower):
            raise InputError(f"must be greater than {self.lower:g}, not {value:g}")
        if value > self.upper:
            raise InputError(f"must be at most {self.upper:g}, not {value:g}")
        return value


@dataclass(frozen=True)
class Case:
    """One set of inputs, and the place and time of each reading."""

    inputs: Mapping[str, float]
    place: np.ndarray
    time: np.ndarray


class ForwardModel(ABC):
    """Maps named inputs and (place, time) pairs to temperatures.

    A place is a depth in metres or, if the model names its `sensors`, an index into those. Rises
    are measured from the input `initial`, where there is one.
    """

    is_closed_form = False

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, InputSpec]:
        """The inputs that `temperature` needs."""

    @property
    def sensors(self) -> Sequence[str] | None:
        return None

    @abstractmethod
    def temperature(
        self, inputs: Mapping[str, TensorLike], place: TensorLike, time: TensorLike
    ) -> TensorVariable:
        """A graph with a last axis of readings, as `place` and `time` have and the inputs lack.

        The other axes broadcast. Where the model fails, the temperatures are NaN.
        """

    def evaluate(self, inputs: Mapping[str, Any], place: Any, time: Any) -> np.ndarray:
        """`temperature` on numbers: cases × readings, from inputs that are numbers or vectors."""
        arrays = [np.atleast_1d(np.asarray(inputs[name], float)) for name in self.inputs]
        arrays += [np.atleast_2d(np.asarray(value, float)) for value in (place, time)]
        size = self._rows_at_once(max(arrays[-1].shape[1], arrays[-2].shape[1]))
        parts = [
            self._evaluate(*(a[start : start + size] if len(a) > 1 else a for a in arrays))
            for start in range(0, max(map(len, arrays)), size)
        ]
        return np.concatenate(parts)

    def deepest(self, inputs: Mapping[str, float]) -> float:
        """The greatest place at which a sensor can sit."""
        return math.inf

    def resolved(self, cases: Sequence[Case]) -> ForwardModel:
        """The model on a mesh and time steps that suit `cases`."""
        return self

    def discretisation_error(self, case: Case) -> float:
        """The largest error that the mesh and the steps cause in any reading."""
        return 0.0

    def material(self, name: str, layer: int, inputs: Mapping[str, Any], temperature: Any) -> Any:
        """The property that a material test at each `temperature` would measure."""
        if name not in self.inputs:
            raise InputError(f"the model has no input {name!r}; {suggestion(name, self.inputs)}")
        return inputs[name] + 0 * temperature

    def _rows_at_once(self, readings: int) -> int:
        """Small batches keep the work in a core's cache."""
        return max(_BATCH // readings, 1)

    def _evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        """From each input, then the places and the times."""
        return self._function(*arrays)[0]

    @cached_property
    def _function(self) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.tensors.graphs import NumpyFunction

        inputs = {name: pt.dvector() for name in self.inputs}
        place, time = pt.dmatrices(2)
        graph = self.temperature(inputs, place, time)
        return NumpyFunction([*inputs.values(), place, time], [graph])
