"""The size of a surrogate's error across its inputs, learnt from held-out runs.

At scaled inputs x, the error of component k has

    variance = scale[k] × the regressor's own variance[k](x) × factor(x),
    log factor(x) = Σⱼ linear[j] xⱼ + quadratic[j] (xⱼ² − 1/3).

The same factor multiplies the variance of the truncation, so it is fitted to both.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from thermal_pymc.models.surrogates.folds import Folds

# The sd of the normal prior on each coefficient of log factor(x).
_TREND_PRIOR = 0.3
# Large errors at the box's edges set the trend, and a parabola through them dips too low in the
# middle. So only this share of it is used.
_TREND_SHARE = 0.75


@dataclass(frozen=True)
class ErrorModel:
    trend: np.ndarray  # the linear coefficients, then the quadratic ones
    scale: np.ndarray  # one for each component
    correlation: np.ndarray  # of the errors, components × components

    def factor(self, x: np.ndarray) -> np.ndarray:
        return np.exp(_trend_features(x) @ self.trend)


def fit_error_model(
    x: np.ndarray, standard: np.ndarray, truncation: np.ndarray, folds: Folds, least_scale: float
) -> ErrorModel:
    """Fit to the leading runs' held-out errors.

    `standard` is runs × components: each error over the root of the regressor's own variance.
    `truncation` is each run's squared truncation error, and may stop short of the last runs.
    No component's scale is put below `least_scale`.
    """
    count = standard.shape[1]
    weights = folds.weights(len(standard))
    effective_runs = 1 / np.sum(weights**2)
    features = _trend_features(x)

    def loss(trend: np.ndarray) -> tuple[float, np.ndarray]:
        """The trend's negative log posterior, and its gradient."""
        value, gradient = trend @ trend / (2 * _TREND_PRIOR**2), trend / _TREND_PRIOR**2
        # The components of one run err together, so they count as one observation, and its
        # truncation as another.
        for squares in (standard**2, truncation[:, None]):
            misfit, slope = _misfit(trend, features, squares, folds.weights(len(squares)))
            value, gradient = value + misfit, gradient + slope
        return value, gradient

    likeliest = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    trend = _TREND_SHARE * likeliest
    standard = standard * np.exp(-features @ trend / 2)[:, None]
    scale = weights @ standard**2 + 1e-24

    # A few runs give noisy correlations, so these are shrunk towards zero.
    unit = standard / np.sqrt(scale)
    trust = effective_runs / (effective_runs + 3 * count)
    correlation = trust * (unit.T * weights) @ unit
    np.fill_diagonal(correlation, 1.0)

    # A scale learnt from n errors is itself uncertain. The next error then follows Student's t,
    # whose variance is larger by n / (n − 2).
    widening = effective_runs / (effective_runs - 2)
    return ErrorModel(trend, widening * np.maximum(scale, least_scale), correlation)


def _misfit(
    trend: np.ndarray, features: np.ndarray, squares: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The negative log likelihood of normal errors, averaged over the columns, and its gradient.

    `squares` is runs × columns of squared errors. Each column has its likeliest scale, which leaves

        misfit = runs / 2 × (mean log factor + log mean(squares / factor)).
    """
    features = features[: len(squares)]
    log_factors = features @ trend
    relative = (squares + 1e-100) * np.exp(-log_factors)[:, None]
    scales = weights @ relative
    misfit = weights @ log_factors + np.log(scales).mean()
    slope = (weights * (1 - (relative / scales).mean(1))) @ features
    effective_runs = 1 / np.sum(weights**2)
    return effective_runs / 2 * misfit, effective_runs / 2 * slope


def _trend_features(x: np.ndarray) -> np.ndarray:
    """Runs × (2 × inputs). Each column averages zero over the box."""
    return np.hstack([x, x * x - 1 / 3])
