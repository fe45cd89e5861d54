"""Sums of radial kernels, written so that the compiler can vectorise them.

With d² = Σⱼ rates[j] (point[j] − centre[j])², the kernel is

    squared exponential   exp(−d² / 2),
    Matérn 5/2            (1 + r + r² / 3) exp(−r), where r = √(5 d²).

`points` is points × inputs, `centres` is inputs × runs, `rates` is components × inputs, and
`weights` is components × runs. Values are points × components, and gradients add an axis of inputs.
"""

import math

import numba
import numpy as np

_FAST = {"reassoc", "contract", "nsz", "arcp"}
_compiled = numba.njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
# The series of exp(−r / 64), from its highest power down, as Horner's rule takes it.
_TAYLOR = tuple((-1 / 64) ** n / math.factorial(n) for n in range(12, -1, -1))


@numba.njit(inline="always", fastmath=_FAST)
def _decay(r: float) -> float:
    """exp(−r) as (exp(−r / 64))⁶⁴. A call to the C library's `exp` would not be vectorised."""
    r = min(r, 45.0)
    value = 0.0
    for coefficient in _TAYLOR:
        value = value * r + coefficient
    for _ in range(6):
        value *= value
    return value


@_compiled
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for n in range(len(first)):
        total += first[n] * second[n]
    return total


@_compiled
def _kernel_row(
    point: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
    is_matern: bool,
    kernel: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Fills `kernel` for the first centres, and `slopes` with −2 ∂kernel / ∂distance²."""
    count = len(kernel)
    kernel[:] = 0.0
    for j in range(len(point)):
        x, rate, centre = point[j], rates[j], centres[j]
        for n in range(count):
            kernel[n] += rate * (x - centre[n]) ** 2
    if is_matern:
        for n in range(count):
            r = np.sqrt(5 * kernel[n])
            decay = _decay(r)
            kernel[n], slopes[n] = decay * (1 + r + r * r * (1 / 3)), decay * (1 + r) * (5 / 3)
    else:
        for n in range(count):
            kernel[n] = slopes[n] = _decay(0.5 * kernel[n])


@_compiled
def correlations(
    x: np.ndarray, rates: np.ndarray, is_matern: bool, slopes: np.ndarray
) -> np.ndarray:
    """The lower triangle of the kernel matrix of the rows of `x`, and of `slopes` unless empty."""
    centres, matrix, unused = x.T.copy(), np.zeros((len(x), len(x))), np.empty(len(x))
    for i in range(len(x)):
        row = slopes[i] if len(slopes) else unused
        _kernel_row(x[i], centres, rates, is_matern, matrix[i, : i + 1], row)
    return matrix


@_compiled
def kernel_sums(
    points: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
    weights: np.ndarray,
    is_matern: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Σₙ weights[k, n] · kernel(Σⱼ rates[k, j] (point[j] − centres[j, n])²), and its gradient."""
    centres, weights = np.ascontiguousarray(centres), np.ascontiguousarray(weights)
    values = np.empty((len(points), len(rates)))
    jacobian = np.empty((len(points), len(rates), len(centres)))
    kernel, slopes = np.empty(centres.shape[1]), np.empty(centres.shape[1])
    for k in range(len(rates)):
        for i in range(len(points)):
            _kernel_row(points[i], centres, rates[k], is_matern[k] > 0, kernel, slopes)
            values[i, k] = _dot(kernel, weights[k])
            _gradient(points[i], centres, rates[k], slopes, weights[k], jacobian[i, k])
    return values, jacobian


@_compiled
def _gradient(
    point: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
    slopes: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fills `out` with the gradient of Σₙ weights[n] · kernel[n], and overwrites `slopes`.

    Entry j is rates[j] Σₙ weights[n] slopes[n] (centres[j, n] − point[j]).
    """
    total = _dot(slopes, weights)
    for n in range(len(slopes)):
        slopes[n] *= weights[n]
    for j in range(len(point)):
        out[j] = rates[j] * (_dot(slopes, centres[j]) - total * point[j])


@_compiled
def explained_variance(
    points: np.ndarray,
    centres: np.ndarray,
    rates: np.ndarray,
    whiteners: np.ndarray,
    is_matern: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """|k(point, centres) @ whiteners[k]|², the fall in a process's variance, and its gradient."""
    centres = np.ascontiguousarray(centres)
    width, count = centres.shape
    values = np.empty((len(points), len(rates)))
    jacobian = np.empty((len(points), len(rates), width))
    kernel, slopes = np.empty((len(points), count)), np.empty((len(points), count))
    for k in range(len(rates)):
        for i in range(len(points)):
            _kernel_row(points[i], centres, rates[k], is_matern[k] > 0, kernel[i], slopes[i])
        whitener = np.ascontiguousarray(whiteners[k])
        white = kernel @ whitener
        solved = white @ whitener.T
        for i in range(len(points)):
            values[i, k] = _dot(white[i], white[i])
            _gradient(points[i], centres, rates[k], slopes[i], solved[i], jacobian[i, k])
    return values, 2 * jacobian
