"""Which points a design of runs comes near to. Its box alone may be mostly empty."""

import numpy as np
from scipy.spatial import KDTree

# A point is far beyond this many times the spacing of the design's sparser runs.
_SPACINGS = 2.5
# Nor is it far within this many sd, which takes in the gaps between three levels of an input.
_LEAST_REACH = 0.75
# In the box of ±1, the least sd of any direction, for inputs that are tied exactly.
_LEAST_SD = 0.02


class Neighbourhood:
    """The surroundings of `runs`, shape (runs, inputs), which are scaled to ±1.

    Distances are in units of the runs' spread in each direction. A step across a thin band of runs
    is then a long one, however many other inputs there are.
    """

    def __init__(self, runs: np.ndarray) -> None:
        runs = np.unique(runs, axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(runs.T)))
        self._whitening = axes / np.sqrt(np.maximum(variances, _LEAST_SD**2))
        self._tree = KDTree(whitened := runs @ self._whitening)
        # Each run's nearest is itself, so the second nearest gives the spacing.
        spacings = self._tree.query(whitened[:: len(runs) // 1000 + 1], k=2)[0][:, 1]
        self._reach = max(_SPACINGS * np.quantile(spacings, 0.9), _LEAST_REACH)

    def is_far(self, points: np.ndarray) -> np.ndarray:
        """For each of `points`, shape (..., inputs), whether it is far from every run."""
        return self._tree.query(points @ self._whitening)[0] > self._reach
