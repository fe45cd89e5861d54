"""What the kinds of surrogate share. Each fits one component, on inputs scaled to ±1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.tensors.graphs import NumpyFunction

# One component's fitted numbers, or every component's stacked along a new first axis.
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Fit:
    """`errors` are those of the first runs when each is held out, and `variances` are in
    proportion to what the regressor expected of them."""

    arrays: Arrays
    errors: np.ndarray
    variances: np.ndarray


class Regressor(ABC):
    """`x` holds the runs' inputs, as runs × inputs, in random order."""

    folds = 5

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self.checked = min(len(x), 1000)

    @abstractmethod
    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        """Fit to the runs in `rows`. `like` is the fit to all runs, if this is a fold of it."""

    @abstractmethod
    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        """Points × components."""

    def variance(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        """In proportion to the squared error, as points × components or broadcastable to it."""
        return pt.ones((1, 1))

    def fit(self, z: np.ndarray) -> Fit:
        everything = np.arange(len(z))
        arrays = self.train(everything, z, None)
        errors, variances = np.empty((2, self.checked))
        folds = 1 if len(z) >= 5 * self.checked else min(self.folds, len(z))
        for held in np.array_split(np.arange(self.checked), folds):
            part = self.train(np.delete(everything, held), z, arrays)
            mean, variances[held] = self.at(part, self.x[held])
            errors[held] = z[held] - mean
        return Fit(arrays, errors, variances)

    def at(self, arrays: Arrays, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, stack = pt.dmatrix(), stacked([arrays])
        graphs = [self.mean(stack, points), self.variance(stack, points)]
        mean, variance = NumpyFunction([points], graphs)(x)
        return mean[:, 0], variance[:, 0]


def stacked(components: list[Arrays]) -> Arrays:
    return {name: np.stack([arrays[name] for arrays in components]) for name in components[0]}
