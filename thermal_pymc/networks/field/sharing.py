"""How much of an error different experiments have in common (Kennedy and O'Hagan, 2001).

An error is the sum of three parts: one that all experiments share, a Gaussian process in the test
settings, and one that is each experiment's own. Their `shares` sum to one.
"""

from typing import Any

import numpy as np
from scipy.linalg import helmert
from scipy.spatial.distance import cdist


class Sharing:
    """`settings` are experiments × settings, scaled to ±1. The rows of `rotation` are the mean and
    contrasts of the experiments, whose errors are taken as independent."""

    def __init__(self, settings: np.ndarray) -> None:
        self._settings, count = settings, len(settings)
        self._kernel = _matern(settings, settings)
        contrasts = helmert(count)
        axes = np.linalg.eigh(contrasts @ self._kernel @ contrasts.T)[1]
        self.rotation = np.vstack([np.full(count, count**-0.5), axes.T @ contrasts])
        of_kernel = np.einsum("ij,jk,ik->i", self.rotation, self._kernel, self.rotation)
        self._parts = np.array([count * np.eye(count)[0], np.maximum(of_kernel, 0), np.ones(count)])

    def variances(self, shares: Any) -> Any:
        """Of each rotated error, where a single experiment's is one."""
        return (shares[:, None] * self._parts).sum(0) + 1e-9

    def carry(self, shares: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
        """Weights that predict a new experiment's error from these, and the sd that is left."""
        among = (
            shares[0] + shares[1] * self._kernel + (shares[2] + 1e-9) * np.eye(len(self._kernel))
        )
        with_new = shares[0] + shares[1] * _matern(self._settings, new[None])[:, 0]
        weights = np.linalg.solve(among, with_new)
        return weights, np.sqrt(max(1 - weights @ with_new, 0.0))


def _matern(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Matérn 3/2, with a length of half the settings' range."""
    if not first.shape[1]:
        return np.ones((len(first), len(second)))
    distance = np.sqrt(3) * cdist(first, second)
    return (1 + distance) * np.exp(-distance)
