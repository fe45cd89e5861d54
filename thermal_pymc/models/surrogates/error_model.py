"""The size of a surrogate's error across its inputs, learnt from held-out runs.

At scaled inputs x, the error of component k has

    variance = scale[k] × the regressor's own variance[k](x) × factor(x),
    log factor(x) = Σⱼ linear[j] xⱼ + quadratic[j] (xⱼ² − 1/3).
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

# The sd of the normal prior on each coefficient of log factor(x).
_TREND_PRIOR = 0.3


@dataclass(frozen=True)
class ErrorModel:
    trend: np.ndarray  # the linear coefficients, then the quadratic ones
    scale: np.ndarray  # one for each component
    correlation: np.ndarray  # of the errors, components × components

    def factor(self, x: np.ndarray) -> np.ndarray:
        return np.exp(_trend_features(x) @ self.trend)


def fit_error_model(
    x: np.ndarray, errors: np.ndarray, variances: np.ndarray, weights: np.ndarray
) -> ErrorModel:
    """`errors` and `variances` are held-out runs × components. The runs' `weights` sum to one."""
    count = errors.shape[1]
    effective_runs = 1 / np.sum(weights**2)
    features = _trend_features(x)
    standard = errors / np.sqrt(variances)
    # The components of one run err together, so a run counts as two observations at most.
    observations = effective_runs * min(count, 2)

    def loss(trend: np.ndarray) -> tuple[float, np.ndarray]:
        """The trend's negative log posterior and its gradient, with each scale at its best."""
        log_factors = features @ trend
        squares = standard**2 * np.exp(-log_factors)[:, None] + 1e-300  # runs × components
        scales = weights @ squares
        misfit = weights @ log_factors + np.log(scales).mean()
        slope = (weights * (1 - (squares / scales).mean(1))) @ features
        return (
            observations / 2 * misfit + trend @ trend / (2 * _TREND_PRIOR**2),
            observations / 2 * slope + trend / _TREND_PRIOR**2,
        )

    trend = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    standard = standard * np.exp(-features @ trend / 2)[:, None]
    scale = weights @ standard**2 + 1e-24

    # A few runs give noisy correlations, so these are shrunk towards zero.
    unit = standard / np.sqrt(scale)
    trust = effective_runs / (effective_runs + 3 * count)
    correlation = trust * (unit.T * weights) @ unit
    np.fill_diagonal(correlation, 1.0)
    return ErrorModel(trend, scale, correlation)


def _trend_features(x: np.ndarray) -> np.ndarray:
    """Runs × (2 × inputs). Each column averages zero over the box."""
    return np.hstack([x, x * x - 1 / 3])
