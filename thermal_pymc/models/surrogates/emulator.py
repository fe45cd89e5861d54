"""What calibration needs of a model, whether it is a surrogate or a differentiable function."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.data.outputs import Layout
from thermal_pymc.data.runs import as_inputs
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.neighbourhood import Neighbourhood
from thermal_pymc.models.surrogates.scaling import InputScaling
from thermal_pymc.tensors.graphs import NumpyFunction

# Points are evaluated in batches of about this many outputs in all, which bounds the memory used.
_BATCH_VALUES = 2**21


@dataclass(frozen=True, repr=False)
class Emulator(ABC):
    """A model of many outputs, with a table of runs that shows how far they range."""

    design: pd.DataFrame  # runs × the inputs that vary
    fixed: dict[str, float]  # the inputs that do not
    layout: Layout  # the outputs' labels
    envelope: np.ndarray  # 4 × kept outputs: the least, mean, greatest and sd over the runs

    @abstractmethod
    def stacked_graph(self, points: TensorVariable) -> TensorVariable:
        """Points × kept outputs, from points × inputs in the order of `design`."""

    @property
    def input_names(self) -> list[str]:
        return list(self.design.columns)

    @property
    def ranges(self) -> pd.DataFrame:
        """Each input's `lower` and `upper`, half a run's spacing beyond the outermost runs."""
        return self._scaling.ranges

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors that came with the model, if any did."""
        return {}

    def range_prior(self, name: str) -> Prior:
        return Prior("Uniform", tuple(self.ranges.loc[name].items()))

    @cached_property
    def spreads(self) -> dict[str, float]:
        """How much each sensor differs between runs."""
        return sensor_spreads(self.layout, self.envelope)

    @property
    def logarithmic(self) -> np.ndarray:
        """Which inputs the runs spread by their logarithm, so that most crowd the lower end."""
        return self._scaling.logarithmic

    def scaled(self, points: Any, library: Any = pt) -> Any:
        """Inputs mapped to ±1 over their ranges. `library` is NumPy for arrays."""
        return self._scaling.apply(points, library)

    def is_far(self, points: np.ndarray) -> np.ndarray:
        """For each of points × inputs, whether it is far from every run."""
        return self._neighbourhood.is_far(self.scaled(points, np))

    def points(self, inputs: Any) -> np.ndarray:
        """Points × inputs from a DataFrame, a mapping of names, or an array in column order."""
        if isinstance(inputs, Mapping | pd.Series):
            columns = np.broadcast_arrays(*(np.atleast_1d(inputs[name]) for name in inputs.keys()))  # noqa: SIM118
            inputs = pd.DataFrame(dict(zip(inputs.keys(), columns, strict=True)))
        if not isinstance(inputs, pd.DataFrame) or isinstance(inputs.columns, pd.RangeIndex):
            inputs = self._named(np.asarray(inputs, float))
        inputs = inputs.rename(columns=str)
        for name in self.input_names:
            if name not in inputs:
                raise InputError(f"input {name!r} is missing; {suggestion(name, inputs.columns)}")
        for name in self.fixed.keys() & set(inputs):
            self.check_fixed(name, inputs[name])
        return as_inputs(inputs[self.input_names]).to_numpy()

    def _named(self, array: np.ndarray) -> pd.DataFrame:
        """An array may have a column for each input that varies, or for each input of the runs."""
        names = self.input_names
        if self.fixed and array.shape[-1] != len(names):
            names = self.design.attrs["all_inputs"]
        # A vector is one point, unless there is only one input.
        if array.ndim == 1 and len(names) in (1, len(array)):
            array = array.reshape(-1, len(names))
        if array.ndim != 2 or array.shape[1] != len(names):
            raise InputError(f"expected points × {len(names)} inputs, not shape {array.shape}")
        return pd.DataFrame(array, columns=names)

    def check_fixed(self, name: str, values: Any) -> None:
        if not np.allclose(values, self.fixed[name], rtol=1e-9, atol=0):
            raise InputError(f"every run has {name} = {self.fixed[name]:g}; add runs that vary it")

    def stacked(self, points: np.ndarray) -> np.ndarray:
        """The values of `stacked_graph`."""
        return self.in_batches(self._stacked, points)[0]

    def in_batches(self, function: NumpyFunction, points: np.ndarray) -> list[np.ndarray]:
        size = max(_BATCH_VALUES // max(len(self.layout.kept), 1024), 1)
        parts = [function(points[start : start + size]) for start in range(0, len(points), size)]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    @cached_property
    def _scaling(self) -> InputScaling:
        return InputScaling.of(self.design)

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.scaled(self.design.to_numpy(), np))

    @cached_property
    def _stacked(self) -> NumpyFunction:
        points = pt.dmatrix()
        return NumpyFunction([points], [self.stacked_graph(points)])


def envelope_of(matrix: np.ndarray) -> np.ndarray:
    """`Emulator.envelope` of runs × outputs."""
    mean = matrix.mean(0)
    # Summing in pieces avoids a copy of what may be a very large table.
    squares = sum(np.square(rows - mean).sum(0) for rows in np.array_split(matrix, 16))
    return np.array([matrix.min(0), mean, matrix.max(0), np.sqrt(squares / len(matrix))])


def sensor_spreads(layout: Layout, envelope: np.ndarray) -> dict[str, float]:
    """The RMS, over each sensor's trace, of the sd between runs. It is never zero."""
    _, mean, _, sd = envelope
    spreads = {}
    for sensor, columns in layout.traces.items():
        spread = np.sqrt(np.mean(sd[columns] ** 2))
        rounding = 1e-9 * np.abs(mean[columns]).max()
        spreads[sensor] = float(max(spread, rounding) or 1.0)
    return spreads
