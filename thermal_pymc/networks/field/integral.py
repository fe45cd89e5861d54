"""The Gaussian integral that removes a surrogate's latent errors from the likelihood."""

import math

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.compiled_op import KernelOp


def log_gaussian_integral(matrix: TensorVariable, linear: TensorVariable) -> TensorVariable:
    """½ gᵀM⁻¹g − ½ log |M|, for rows of flattened positive definite matrices M and vectors g."""
    return KernelOp(_integrate, 1)(pt.concatenate([matrix, linear], axis=1))[0].sum(-1)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _integrate(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By Gauss–Jordan sweeps. A matrix that is not positive definite gives NaN."""
    size = int(math.sqrt(rows.shape[1]))
    values, jacobian = np.zeros((len(rows), 1)), np.empty((len(rows), 1, rows.shape[1]))
    matrix, pivot_row = np.empty((size, size)), np.empty(size)
    for n in range(len(rows)):
        for i in range(size):
            for j in range(size):
                matrix[i, j] = rows[n, i * size + j]
        for k in range(size):
            pivot = matrix[k, k]
            values[n, 0] -= 0.5 * np.log(pivot)
            matrix[k, k] = 1.0
            for j in range(size):
                pivot_row[j] = matrix[k, j] / pivot
            for i in range(size):
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * pivot_row[j]
            for j in range(size):
                matrix[k, j] = pivot_row[j]
        linear, solved = rows[n, size * size :], jacobian[n, 0, size * size :]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += matrix[i, j] * linear[j]
            solved[i] = total
            values[n, 0] += 0.5 * total * linear[i]
        for i in range(size):
            for j in range(size):
                jacobian[n, 0, i * size + j] = -0.5 * (solved[i] * solved[j] + matrix[i, j])
    return values, jacobian
