"""The interface between physics and statistics."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


@dataclass(frozen=True)
class InputSpec:
    """What a model asks of one input: its unit, and the bound that it must stay above."""

    unit: str
    lower: float = -math.inf


class ForwardModel(ABC):
    """Maps named inputs and (sensor, time) pairs to a graph of temperatures.

    Every model has an input named `initial`, the temperature that rises are measured from.
    """

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, InputSpec]:
        """The inputs that `temperature` needs."""

    @abstractmethod
    def temperature(
        self, inputs: Mapping[str, TensorLike], depth: TensorLike, time: TensorLike
    ) -> TensorVariable:
        """Temperatures at `depth` (m) and `time` (s). All arguments broadcast together."""

    @abstractmethod
    def deepest(self, inputs: Mapping[str, float]) -> float:
        """The greatest depth (m) at which a sensor can sit."""
