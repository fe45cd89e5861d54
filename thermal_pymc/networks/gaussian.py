"""Gaussian integrals with their gradients, compiled because their matrices are small and many."""

import numba
import numpy as np

_compiled = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
)


@_compiled
def _invert(matrix: np.ndarray, pivot_row: np.ndarray) -> float:
    """In place, by Gauss–Jordan sweeps. Gives the log determinant."""
    size, log_determinant = len(matrix), 0.0
    for k in range(size):
        if matrix[k, k] <= 0:  # by rounding, at variances far outside any prior
            return np.inf
        log_determinant += np.log(matrix[k, k])
        reciprocal, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(size):
            pivot_row[j] = matrix[k, j] * reciprocal
        for i in range(size):
            factor, matrix[i, k] = matrix[i, k], 0.0
            for j in range(size):
                matrix[i, j] -= factor * pivot_row[j]
        for j in range(size):
            matrix[k, j] = pivot_row[j]
    return log_determinant


# Its own copy, since numba does not see edits to a function in another file.
@_compiled
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for n in range(len(first)):
        total += first[n] * second[n]
    return total


@_compiled
def _combine(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0.0
    for k in range(len(weights)):
        weight, row = weights[k], rows[k]
        for j in range(len(out)):
            out[j] += weight * row[j]


@_compiled
def latent_integral(
    rows: np.ndarray,
    grams: np.ndarray,
    crosses: np.ndarray,
    squares: np.ndarray,
    inverse_correlation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Log likelihood of data about a basis whose coefficients are uncertain (Woodbury's identity).

    With P the bands' precisions, B the basis, c its coefficients and C their covariance:

        A = B P Bᵀ + C⁻¹,    pull = B P (data − c B)
        −2 log L = (data − c B) P (data − c B)ᵀ − pullᵀ A⁻¹ pull + log |A| + log |C|

    Each row holds, for each experiment, the bands' precisions, the coefficients and their
    variances. The constants are sums over each band of basis × basis (`grams`), basis × data
    (`crosses`) and data² (`squares`). The caller adds log |P| and that of C's correlation.
    """
    grams, crosses = np.ascontiguousarray(grams), np.ascontiguousarray(crosses)
    experiments, bands, size = crosses.shape
    values, jacobian = np.zeros((len(rows), 1)), np.empty((len(rows), 1, rows.shape[1]))
    flat, prior = np.empty(size * size), np.empty((size, size))
    matrix = flat.reshape(size, size)
    cross, pull, error, best, scale = np.empty((5, size))
    for n in range(len(rows)):
        for e in range(experiments):
            at_precision = e * (bands + 2 * size)
            at_latent, at_variance = at_precision + bands, at_precision + bands + size
            precision, latent = rows[n, at_precision:at_latent], rows[n, at_latent:at_variance]
            variance = rows[n, at_variance : at_variance + size]
            slopes = jacobian[n, 0]
            _combine(precision, grams, flat)
            _combine(precision, crosses[e], cross)
            total = _dot(precision, squares[e])
            for i in range(size):
                pull[i] = cross[i] - _dot(matrix[i], latent)
                scale[i] = 1 / np.sqrt(variance[i])
                total += np.log(variance[i]) - latent[i] * (cross[i] + pull[i])
            for i in range(size):
                for j in range(size):
                    prior[i, j] = scale[i] * scale[j] * inverse_correlation[i, j]
                    matrix[i, j] += prior[i, j]
            total += _invert(matrix, error)
            if total == np.inf:
                values[n, 0] = -np.inf
                break
            for i in range(size):
                error[i] = _dot(matrix[i], pull)
                best[i] = latent[i] + error[i]
            values[n, 0] -= 0.5 * (total - _dot(error, pull))
            for i in range(size):
                slopes[at_latent + i] = _dot(prior[i], error)
                spread = _dot(prior[i], matrix[i]) + error[i] * slopes[at_latent + i]
                slopes[at_variance + i] = 0.5 * (spread - 1) / variance[i]
                for j in range(size):
                    matrix[i, j] += best[i] * best[j]
            for k in range(bands):
                misfit = squares[e, k] + _dot(flat, grams[k])
                slopes[at_precision + k] = _dot(best, crosses[e, k]) - 0.5 * misfit
    return values, jacobian


@_compiled
def mixed_normal(
    rows: np.ndarray, parts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log density of independent traces, each with a weighted sum of fixed covariance matrices.

    A trace with residuals r has Σ = Σₖ wₖ partsₖ. With g = Σ⁻¹ r, the gradient is −g for r, and
    ½ tr((g gᵀ − Σ⁻¹) partsₖ) for wₖ.

    Each row holds every trace's weights, then every trace's residuals, padded to one width.
    `parts` is traces × weights × entries, and a trace's matrix fills its first `lengths`² entries.
    """
    parts = np.ascontiguousarray(parts)
    traces, count, _ = parts.shape
    width = rows.shape[1] // traces - count
    values, jacobian = np.zeros((len(rows), 1)), np.zeros((len(rows), 1, rows.shape[1]))
    for t in range(traces):
        size, first_weight, start = lengths[t], t * count, traces * count + t * width
        flat, solved = np.empty(size * size), np.empty(size)
        matrix = flat.reshape(size, size)
        for n in range(len(rows)):
            residuals = rows[n, start : start + size]
            _combine(rows[n, first_weight : first_weight + count], parts[t], flat)
            total = _invert(matrix, solved) + size * np.log(2 * np.pi)
            if total == np.inf:
                values[n, 0] = -np.inf
                continue
            for i in range(size):
                solved[i] = _dot(matrix[i], residuals)
            values[n, 0] -= 0.5 * (total + _dot(solved, residuals))
            for i in range(size):
                jacobian[n, 0, start + i] = -solved[i]
                for j in range(size):
                    matrix[i, j] -= solved[i] * solved[j]
            for k in range(count):
                jacobian[n, 0, first_weight + k] = -0.5 * _dot(flat, parts[t, k])
    return values, jacobian


@_compiled
def mixed_precisions(
    weights: np.ndarray, parts: np.ndarray, lengths: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of `mixed_normal`'s matrices, padded with zeros, and the log normalisers.

    `weights` is draws × traces × weights.
    """
    precisions = np.zeros((len(weights), len(parts), width, width))
    normalisers = np.empty((len(weights), len(parts)))
    for t in range(len(parts)):
        size = lengths[t]
        flat, spare = np.empty(size * size), np.empty(size)
        matrix = flat.reshape(size, size)
        for n in range(len(weights)):
            _combine(weights[n, t], parts[t], flat)
            normalisers[n, t] = -0.5 * (_invert(matrix, spare) + size * np.log(2 * np.pi))
            for i in range(size):
                for j in range(size):
                    precisions[n, t, i, j] = matrix[i, j]
    return precisions, normalisers
