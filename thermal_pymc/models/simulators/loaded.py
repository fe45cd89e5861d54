"""A user's function or program with its histories and times bound, leaving only numbers to give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import Load


@dataclass(frozen=True, eq=False)
class OnGrid:
    """Calls `simulator` with `points` as that `argument`. Each call has a copy to change."""

    simulator: Callable[..., Any]
    argument: str
    points: np.ndarray

    def __call__(self, **inputs: Any) -> Any:
        return self.simulator(**inputs, **{self.argument: self.points.copy()})


@dataclass(frozen=True)
class Loaded:
    """Calls `simulator` with each history as a Series indexed by time.

    `arguments` are the simulator's own inputs. Any other input only scales a history.
    """

    simulator: Callable[..., Any]
    load: Load
    arguments: tuple[str, ...]

    def __call__(self, **inputs: Any) -> Any:
        def value(slot: float | str) -> float:
            return inputs[slot] if isinstance(slot, str) else slot

        given = {name: inputs[name] for name in self.arguments if name in inputs}
        for name, history in self.load.histories:
            values = pd.Series(map(value, history.values), pd.Index(history.times, name="time"))
            given[name] = (values * math.prod(map(value, history.factors))).rename(name)
        return self.simulator(**given)
