"""Principal components of the runs' outputs, and how well they rebuild runs they have not seen."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from thermal_pymc.models.surrogates.folds import Folds

MOST_COMPONENTS = 30
# A table of more numbers than this is slow to decompose, so it gets one fold, of at most 200 runs.
_LARGE_TABLE = 2_000_000


class _HeldOut(NamedTuple):
    """One fold's runs, and the directions that were found without them."""

    rows: np.ndarray
    outputs: np.ndarray  # held-out runs × outputs, less the training runs' mean
    basis: np.ndarray  # components × outputs


@dataclass(frozen=True)
class Directions:
    """The leading principal directions, and the folds that test them."""

    basis: np.ndarray  # components × outputs, with orthonormal rows
    # Entry k is the mean squared error of held-out runs rebuilt from k components, summed over
    # the outputs.
    truncation: np.ndarray
    _held_out: list[_HeldOut]

    def residuals(self, count: int) -> np.ndarray:
        """What `count` components miss of the leading runs when held out, as runs × outputs."""
        missed = np.empty((sum(len(fold.rows) for fold in self._held_out), self.basis.shape[1]))
        for fold in self._held_out:
            basis = fold.basis[:count]
            missed[fold.rows] = fold.outputs - fold.outputs @ basis.T @ basis
        return missed


def principal_directions(centred: np.ndarray, folds: Folds, most: int) -> Directions:
    """Up to `most` directions of `centred`, which is runs × outputs."""
    if folds.group_count > 200 and centred.size > _LARGE_TABLE:
        splits = folds.splits(1, min(folds.group_count // 5, 200))
    else:
        splits = folds.splits(10, folds.checked)
    held_out = []
    for split in splits:
        training = centred[split.training]
        mean = training.mean(0)
        training -= mean
        held_out.append(
            _HeldOut(split.held_out, centred[split.held_out] - mean, _leading(training, most))
        )
    count = max(min(len(fold.basis) for fold in held_out), 1)
    basis = _leading(centred, most)[:count]

    # The directions are orthonormal, so each lowers a run's squared error by its score squared.
    weights = folds.weights(sum(len(fold.rows) for fold in held_out))
    total, gains = 0.0, np.zeros(len(basis) + 1)
    for fold in held_out:
        scores = fold.outputs @ fold.basis[: len(basis)].T
        total += weights[fold.rows] @ np.square(fold.outputs).sum(1)
        gains[1 : scores.shape[1] + 1] += weights[fold.rows] @ scores**2
    return Directions(basis, np.maximum(total - np.cumsum(gains), 0), held_out)


def _leading(matrix: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` right singular vectors, as rows, without those that are only rounding."""
    if min(matrix.shape) <= 300:
        _, sizes, basis = np.linalg.svd(matrix, full_matrices=False)
    else:
        _, sizes, basis = randomized_svd(matrix, most, n_iter=3, random_state=0)
    basis = basis[:most][sizes[:most] > 1e-9 * sizes[0]]
    # A singular vector's sign is arbitrary, so make its largest entry positive.
    largest = np.abs(basis).argmax(1)
    return basis * np.sign(basis[np.arange(len(basis)), largest])[:, None]
