"""Gaussian processes with one length scale for each input.

Written here because scikit-learn's likelihood gradient forms a runs × runs × inputs array, where
two matrix products do.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.linalg import blas, cho_solve, lapack, solve_triangular
from scipy.optimize import minimize

from thermal_pymc.models.surrogates.kernels import correlations, explained_variance, kernel_sums
from thermal_pymc.models.surrogates.regressor import Arrays, Fit, Regressor
from thermal_pymc.tensors.ops import KernelOp

# Up to here the length scales are refitted in each fold, and predictions carry the process's own
# variance. With more runs the first hardly matters, and the second would dominate a calibration.
FEW_RUNS = 128
_SEARCH_RUNS, _POLISH_RUNS = 300, 1000
_LOG_RATE, _LOG_NUGGET = (-14.0, 7.0), (np.log(1e-9), np.log(10.0))
_NO_SLOPES = np.empty((0, 0))


class GaussianProcess(Regressor):
    folds = 10

    def fit(self, z: np.ndarray) -> Fit:
        if len(z) <= FEW_RUNS:
            return super().fit(z)
        logs, is_matern = _search(self.x[:_SEARCH_RUNS], z[:_SEARCH_RUNS])
        if len(z) > _SEARCH_RUNS:
            logs = _optimise(self.x[:_POLISH_RUNS], z[:_POLISH_RUNS], logs, is_matern, 12).x
        factor = _factor(self.x, logs, is_matern)
        weights = cho_solve((factor, False), z, check_finite=False)
        # Leaving one run out needs only the diagonal of the inverse.
        units = np.eye(len(z), self.checked, order="F")
        inverse = solve_triangular(factor, units, trans="T", overwrite_b=True, check_finite=False)
        errors = weights[: self.checked] / np.einsum("ij,ij->j", inverse, inverse)
        arrays = {"logs": logs, "is_matern": np.array(float(is_matern)), "weights": weights}
        return Fit(arrays, errors, np.ones(self.checked))

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        x = self.x[rows]
        if like is None:
            logs, is_matern = _search(x, z[rows])
        else:
            is_matern = bool(like["is_matern"])
            logs = _optimise(x, z[rows], _start(x), is_matern, 40).x
        factor = _factor(x, logs, is_matern)
        weights, whitener = np.zeros(len(z)), np.zeros((len(z), len(z)))
        weights[rows] = cho_solve((factor, False), z[rows])
        whitener[np.ix_(rows, rows)] = solve_triangular(factor, np.eye(len(rows)))
        return {
            "logs": logs,
            "is_matern": np.array(float(is_matern)),
            "weights": weights,
            "whitener": whitener,
            "amplitude": np.array(z[rows] @ weights[rows] / len(rows) + 1e-200),
        }

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        rates = np.exp(arrays["logs"][:, :-1])
        return kernel_graph(points, self.x, rates, arrays["weights"], arrays["is_matern"])

    def variance(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        if "whitener" not in arrays:
            return super().variance(arrays, points)
        rates, nuggets = np.exp(arrays["logs"][:, :-1]), np.exp(arrays["logs"][:, -1])
        constants = self.x.T.copy(), rates, arrays["whitener"], arrays["is_matern"]
        explained = KernelOp(explained_variance, len(rates))(points, *constants)[0]
        return arrays["amplitude"] * (pt.maximum(1 - explained, 0.0) + nuggets)


def kernel_graph(
    points: TensorVariable,
    centres: np.ndarray,
    rates: np.ndarray,
    weights: np.ndarray,
    is_matern: np.ndarray,
) -> TensorVariable:
    return KernelOp(kernel_sums, len(rates))(points, centres.T.copy(), rates, weights, is_matern)[0]


def _start(x: np.ndarray) -> np.ndarray:
    return np.append(np.full(x.shape[1], -np.log(1.0 + x.shape[1])), -7.0)


def _search(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, bool]:
    """The likelier of a squared-exponential and a Matérn 5/2 kernel."""
    rough = _optimise(x, z, _start(x), True, 40)
    smooth = _optimise(x, z, rough.x + np.append(np.ones(x.shape[1]), 0), False, 25)
    return (rough.x, True) if rough.fun < smooth.fun + 2 else (smooth.x, False)


def _optimise(x: np.ndarray, z: np.ndarray, start: np.ndarray, is_matern: bool, steps: int) -> Any:
    bounds = [_LOG_RATE] * x.shape[1] + [_LOG_NUGGET]
    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
    arguments = (x, z, is_matern, np.zeros((len(z), len(z))))
    start = np.clip(start, *np.transpose(bounds))
    return minimize(_loss, start, arguments, "L-BFGS-B", jac=True, bounds=bounds, options=options)


def _factor(
    x: np.ndarray, logs: np.ndarray, is_matern: bool, slopes: np.ndarray = _NO_SLOPES
) -> np.ndarray:
    """The upper Cholesky factor of the kernel matrix with its nugget."""
    matrix = correlations(x, np.exp(logs[:-1]), is_matern, slopes)
    matrix.flat[:: len(x) + 1] += np.exp(logs[-1]) + 1e-13 * len(x)
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
    return factor


def _loss(
    logs: np.ndarray, x: np.ndarray, z: np.ndarray, is_matern: bool, slopes: np.ndarray
) -> tuple[float, np.ndarray]:
    """Negative log posterior of the log rates and nugget, with the amplitude profiled out."""
    factor = _factor(x, logs, is_matern, slopes)
    weights = cho_solve((factor, False), z, check_finite=False)
    amplitude = z @ weights / len(z) + 1e-200
    loss = len(z) / 2 * np.log(amplitude) + np.log(np.diag(factor)).sum()
    # The gradient is half the sum of (K⁻¹ − w wᵀ / amplitude) ∘ ∂K, here over one triangle.
    terms = lapack.dpotri(factor, overwrite_c=True)[0]
    terms = blas.dsyr(-1 / amplitude, weights, a=terms, overwrite_a=True).T
    of_nugget = np.exp(logs[-1]) * np.trace(terms) / 2
    terms *= slopes
    squares = (terms.sum(0) + terms.sum(1)) @ (x * x) - 2 * np.einsum("ij,ij->j", x, terms @ x)
    gradient = np.append(-np.exp(logs[:-1]) * squares / 2, of_nugget)
    # A weak prior keeps a few runs from making the length scales extreme.
    offset = np.append((logs - _start(x))[:-1] + 1.0, 0.0) / 3.0
    return loss + offset @ offset / 2, gradient + offset / 3.0
