"""Gaussian processes with one length scale for each input.

A score z has covariance amplitude × K over the runs, where

    K[m, n] = kernel(Σⱼ rate[j] (x[m, j] − x[n, j])²) + nugget × (m == n).

A rate is one over a length scale squared, and the nugget is the simulator's scatter. The saved
arrays of one component are:

    logs        the log of each rate, then of the nugget
    is_matern   1 for a Matérn 5/2 kernel, 0 for a squared exponential
    weights     K⁻¹ z, so that the mean at a point is k · weights, with k its kernel to each run
    whitener    U⁻¹, where K = Uᵀ U; only if predictions carry the process's own variance
    amplitude   z · weights / runs, its likeliest value; only with the whitener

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

# Up to this many groups of runs the length scales are refitted in each fold, and predictions carry
# the process's own variance. With more the first hardly matters, and the second would dominate a
# calibration.
_FEW_GROUPS = 128
# The error of a crowded design depends on the distance to its runs, so it keeps the variance
# up to this many runs.
_MOST_CROWDED_RUNS = 512
# The kernel is chosen on this many runs, and its settings are then polished on that many.
_SEARCH_RUNS, _POLISH_RUNS = 300, 1000
_LOG_RATE_BOUNDS = (-14.0, 7.0)
_LOG_NUGGET_BOUNDS = (np.log(1e-9), np.log(10.0))
_NO_SLOPES = np.empty((0, 0))


class GaussianProcess(Regressor):
    fold_count = 10

    def fit(self, z: np.ndarray) -> Fit:
        if self.folds.group_count <= _FEW_GROUPS and len(z) <= _SEARCH_RUNS:
            return super().fit(z)
        logs, is_matern = _search(self.x[:_SEARCH_RUNS], z[:_SEARCH_RUNS])
        if len(z) > _SEARCH_RUNS:
            logs = _optimise(self.x[:_POLISH_RUNS], z[:_POLISH_RUNS], logs, is_matern, 12).x
        factor = _factor(self.x, logs, is_matern)
        weights = cho_solve((factor, False), z, check_finite=False)
        errors, variances = self._leave_each_group_out(factor, weights)
        if self.folds.is_crowded and len(z) <= _MOST_CROWDED_RUNS:
            arrays = self._conditioned(np.arange(len(z)), z, logs, is_matern)
            return Fit(arrays, errors, arrays["amplitude"] * variances)
        arrays = {"logs": logs, "is_matern": np.array(float(is_matern)), "weights": weights}
        return Fit(arrays, errors, np.ones(len(errors)))

    def train(self, rows: np.ndarray, z: np.ndarray, like: Arrays | None) -> Arrays:
        x = self.x[rows]
        if like is None:
            logs, is_matern = _search(x, z[rows])
        else:
            is_matern = bool(like["is_matern"])
            logs = _optimise(x, z[rows], _start(x), is_matern, 40).x
        return self._conditioned(rows, z, logs, is_matern)

    def mean(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        rates = np.exp(arrays["logs"][:, :-1])
        return kernel_graph(points, self.x, rates, arrays["weights"], arrays["is_matern"])

    def variance(self, arrays: Arrays, points: TensorVariable) -> TensorVariable:
        """Of one new run: amplitude × (1 − kᵀ K⁻¹ k + nugget)."""
        if "whitener" not in arrays:
            return super().variance(arrays, points)
        rates, nuggets = np.exp(arrays["logs"][:, :-1]), np.exp(arrays["logs"][:, -1])
        constants = self.x.T.copy(), rates, arrays["whitener"], arrays["is_matern"]
        explained = KernelOp(explained_variance, len(rates))(points, *constants)[0]
        return arrays["amplitude"] * (pt.maximum(1 - explained, 0.0) + nuggets)

    def _conditioned(
        self, rows: np.ndarray, z: np.ndarray, logs: np.ndarray, is_matern: bool
    ) -> Arrays:
        """The process given the runs in `rows`. The other runs get weights of zero."""
        factor = _factor(self.x[rows], logs, is_matern)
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

    def _leave_each_group_out(
        self, factor: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The checked runs' held-out errors, and their variances over the amplitude.

        Nothing need be refitted. Given all other runs, a group G has covariance C = ((K⁻¹)_GG)⁻¹,
        and errors C weights_G.
        """
        groups, checked = self.folds.groups, self.folds.checked
        rows = np.flatnonzero(np.isin(groups, groups[:checked]))
        # These columns of U⁻ᵀ, runs × rows, have the wanted entries of K⁻¹ as their products.
        units = np.zeros((len(groups), len(rows)), order="F")
        units[rows, np.arange(len(rows))] = 1
        columns = solve_triangular(factor, units, trans="T", overwrite_b=True, check_finite=False)
        errors, variances = np.empty((2, len(rows)))
        for group in np.unique(groups[:checked]):
            members = np.flatnonzero(groups[rows] == group)
            covariance = np.linalg.inv(columns[:, members].T @ columns[:, members])
            errors[members] = covariance @ weights[rows[members]]
            variances[members] = np.diag(covariance)
        return errors[:checked], variances[:checked]


def kernel_graph(
    points: TensorVariable,
    centres: np.ndarray,
    rates: np.ndarray,
    weights: np.ndarray,
    is_matern: np.ndarray,
) -> TensorVariable:
    """Points × components: weighted sums of kernels about `centres`, which is runs × inputs."""
    return KernelOp(kernel_sums, len(rates))(points, centres.T.copy(), rates, weights, is_matern)[0]


def _start(x: np.ndarray) -> np.ndarray:
    """First guesses of `logs`: length scales about as wide as the box, and little scatter."""
    width = x.shape[1]
    return np.append(np.full(width, -np.log(1.0 + width)), -7.0)


def _search(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, bool]:
    """`logs` and `is_matern`. The smoother kernel claims more, so it must be clearly likelier."""
    rough = _optimise(x, z, _start(x), True, 40)
    shorter_lengths = rough.x + np.append(np.ones(x.shape[1]), 0)
    smooth = _optimise(x, z, shorter_lengths, False, 25)
    if rough.fun < smooth.fun + 2:
        return rough.x, True
    return smooth.x, False


def _optimise(x: np.ndarray, z: np.ndarray, start: np.ndarray, is_matern: bool, steps: int) -> Any:
    """SciPy's result, with the best `logs` as `x` and their `_loss` as `fun`."""
    bounds = [_LOG_RATE_BOUNDS] * x.shape[1] + [_LOG_NUGGET_BOUNDS]
    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
    arguments = (x, z, is_matern, np.zeros((len(z), len(z))))
    start = np.clip(start, *np.transpose(bounds))
    return minimize(_loss, start, arguments, "L-BFGS-B", jac=True, bounds=bounds, options=options)


def _factor(
    x: np.ndarray, logs: np.ndarray, is_matern: bool, slopes: np.ndarray = _NO_SLOPES
) -> np.ndarray:
    """U, in the upper triangle. Fills `slopes`, if given, as `correlations` does."""
    matrix = correlations(x, np.exp(logs[:-1]), is_matern, slopes)
    matrix.flat[:: len(x) + 1] += np.exp(logs[-1]) + 1e-13 * len(x)
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
    return factor


def _loss(
    logs: np.ndarray, x: np.ndarray, z: np.ndarray, is_matern: bool, slopes: np.ndarray
) -> tuple[float, np.ndarray]:
    """The negative log posterior of `logs`, and its gradient. `slopes` is runs × runs of scratch.

    With the amplitude at its likeliest, and w for the weights,

        loss  = runs / 2 × log amplitude + ½ log |K|,
        ∂loss = ½ Σ (K⁻¹ − w wᵀ / amplitude) ∘ ∂K.
    """
    factor = _factor(x, logs, is_matern, slopes)
    weights = cho_solve((factor, False), z, check_finite=False)
    amplitude = z @ weights / len(z) + 1e-200
    loss = len(z) / 2 * np.log(amplitude) + np.log(np.diag(factor)).sum()

    # `terms` is the lower triangle of K⁻¹ − w wᵀ / amplitude.
    terms = lapack.dpotri(factor, overwrite_c=True)[0]
    terms = blas.dsyr(-1 / amplitude, weights, a=terms, overwrite_a=True).T
    of_nugget = np.exp(logs[-1]) * np.trace(terms) / 2
    # ∂K[m, n] / ∂log rate[j] = −½ rate[j] slopes[m, n] (x[m, j] − x[n, j])². Expanding the
    # square turns the sum over pairs of runs into matrix products.
    terms *= slopes
    squares = (terms.sum(0) + terms.sum(1)) @ (x * x) - 2 * np.einsum("ij,ij->j", x, terms @ x)
    gradient = np.append(-np.exp(logs[:-1]) * squares / 2, of_nugget)

    # A weak normal prior on the log rates keeps a few runs from making the length scales extreme.
    prior_mean, prior_sd = _start(x)[:-1] - 1.0, 3.0
    deviations = np.append((logs[:-1] - prior_mean) / prior_sd, 0.0)
    return loss + deviations @ deviations / 2, gradient + deviations / prior_sd
