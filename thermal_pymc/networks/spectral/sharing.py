"""How much of an error different experiments have in common (Kennedy and O'Hagan, 2001).

An error is the sum of three parts: one that all experiments share, a Gaussian process in the test
settings, and one that is each experiment's own. Their `shares` sum to one.
"""

from typing import Any

import numpy as np
from scipy.linalg import helmert
from scipy.spatial.distance import cdist

COMMON, SMOOTH, OWN = np.eye(3)


class Sharing:
    """`settings` are experiments × settings, scaled to ±1. The rows of `rotation` are the mean and
    contrasts of the experiments, whose errors are taken as independent."""

    def __init__(self, settings: np.ndarray) -> None:
        self._settings, count = settings, len(settings)
        self._among = np.array([*_kernels(settings, settings)[:2], np.eye(count)])
        contrasts = helmert(count)
        axes = np.linalg.eigh(contrasts @ self._among[1] @ contrasts.T)[1]
        self.rotation = np.vstack([np.full(count, count**-0.5), axes.T @ contrasts])
        rotated = np.einsum(
            "ij,pjk,ik->pi", self.rotation, self._among, self.rotation, optimize=True
        )
        self._parts = np.maximum(rotated, 0)

    def variances(self, shares: Any) -> Any:
        """Of each rotated error, where a single experiment's is one."""
        return (shares[:, None] * self._parts).sum(0) + 1e-9

    def carry(self, shares: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
        """Weights that predict a new experiment's error from these, and the sd that is left."""
        among = np.tensordot(shares + 1e-9 * OWN, self._among, 1)
        with_new = shares @ _kernels(self._settings, new[None])[..., 0]
        weights = np.linalg.solve(among, with_new)
        return weights, np.sqrt(max(1 - weights @ with_new, 0.0))


def _kernels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each part. The process is squared-exponential, over half the settings' range."""
    ones = np.ones((len(first), len(second)))
    distance = cdist(first, second) if first.shape[1] else 0 * ones
    return np.array([ones, np.exp(-(distance**2) / 2), 0 * ones])
