"""Principal components of the runs' outputs, and how well they rebuild runs they have not seen."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

MOST_COMPONENTS = 30
_KEPT_RESIDUALS = 64


@dataclass(frozen=True)
class Directions:
    """`basis` is components × outputs. `truncation[k]` is the mean squared error of held-out runs
    rebuilt from k components, summed over outputs."""

    basis: np.ndarray
    truncation: np.ndarray
    _held_out: list[tuple[np.ndarray, np.ndarray]]

    def residuals(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """What `count` components miss of held-out runs: each output's variance, and examples."""
        missed = np.vstack([rows - rows @ b[:count].T @ b[:count] for rows, b in self._held_out])
        return np.mean(missed**2, axis=0), missed[:_KEPT_RESIDUALS].copy()


def principal_directions(centred: np.ndarray, most: int) -> Directions:
    """`centred` is runs × outputs, in random order."""
    runs = len(centred)
    # Ten folds of a few runs, or one fold of many.
    size = min(runs // 5, 200) if runs > 200 else -(-runs // 10)
    held_out = []
    for start in range(0, size if runs > 200 else runs, size):
        rest = centred[size:] if start == 0 else np.delete(centred, slice(start, start + size), 0)
        rows = centred[start : start + size]
        shift = rest.mean(0) if runs <= 200 else 0.0
        held_out.append((rows - shift, _leading(rest - shift if runs <= 200 else rest, most)))
    basis = _leading(centred, most)[: min(len(b) for _, b in held_out)]
    total = sum(np.square(rows).sum() for rows, _ in held_out)
    gains = sum(np.square(rows @ b[: len(basis)].T).sum(0) for rows, b in held_out)
    count = sum(len(rows) for rows, _ in held_out)
    return Directions(basis, np.maximum(total - np.r_[0, np.cumsum(gains)], 0) / count, held_out)


def _leading(matrix: np.ndarray, most: int) -> np.ndarray:
    if min(matrix.shape) <= 300:
        _, sizes, basis = np.linalg.svd(matrix, full_matrices=False)
    else:
        _, sizes, basis = randomized_svd(matrix, most, n_iter=3, random_state=0)
    basis = basis[:most][sizes[:most] > 1e-9 * sizes[0]]
    largest = np.abs(basis).argmax(1)
    return basis * np.sign(basis[np.arange(len(basis)), largest])[:, None]
