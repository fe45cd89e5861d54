"""What the kinds of surrogate share. Each fits one component, on inputs scaled to ±1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.models.surrogates.folds import Folds
from thermal_pymc.tensors.graphs import NumpyFunction

# One component's fitted numbers, or every component's stacked along a new first axis. The names
# are those in a saved surrogate.
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Fit:
    """One component's regressor, and how it did on the first `Folds.checked` runs."""

    arrays: Arrays
    errors: np.ndarray  # each run's score, less its prediction when its group is held out
    variances: np.ndarray  # what `Regressor.variance` expected of each of those errors


class Regressor(ABC):
    """Predicts a component's score `z`, which has mean 0 and variance 1 over the runs.

    `x` is runs × inputs. Only fitting needs `folds`, and without it each run is its own group.
    """

    fold_count = 5

    def __init__(self, x: np.ndarray, folds: Folds | None = None) -> None:
        self.x = x
        self.folds = folds or Folds(np.arange(len(x)))

    @abstractmethod
    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        """Fit to the runs in `rows`. `like` is the fit to all runs, if this is a fold of it."""

    @abstractmethod
    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        """Points × components, from points × inputs and every component's stacked `arrays`."""

    def variance(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        """In proportion to the squared error, as points × components or broadcastable to it."""
        return pt.ones((1, 1))

    def fit(self, z: np.ndarray) -> Fit:
        """Train on all the runs, and again without each fold to measure the error."""
        arrays = self.train(np.arange(len(z)), z, None)
        checked = self.folds.checked
        is_one_fold_enough = self.folds.group_count >= 5 * checked
        errors, variances = np.empty((2, checked))
        for training, held in self.folds.splits(
            1 if is_one_fold_enough else self.fold_count, checked
        ):
            mean, variances[held] = self.at(self.train(training, z, arrays), self.x[held])
            errors[held] = z[held] - mean
        return Fit(arrays, errors, variances)

    def at(self, arrays: Arrays, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One component's `mean` and `variance` at the rows of `x`."""
        points, stack = pt.dmatrix(), stacked([arrays])
        graphs = [self.mean(stack, points), self.variance(stack, points)]
        mean, variance = NumpyFunction([points], graphs)(x)
        return mean[:, 0], variance[:, 0]


def stacked(components: list[Arrays]) -> Arrays:
    return {name: np.stack([arrays[name] for arrays in components]) for name in components[0]}
