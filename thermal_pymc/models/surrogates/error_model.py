"""The size of a surrogate's error across its inputs, learnt from held-out runs."""

import numpy as np
from scipy.optimize import minimize

from thermal_pymc.models.surrogates.regressor import Arrays

_TREND_PRIOR = 0.3  # on each coefficient of the log variance


def fit_error_model(x: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> Arrays:
    """Variance = the regressor's own × `error_scale` for each component × exp(a trend in `x`).

    `errors` and `variances` are held-out runs × components.
    """
    runs, count = errors.shape
    standard = errors / np.sqrt(variances)
    features = trend_features(x)

    def loss(trend: np.ndarray) -> tuple[float, np.ndarray]:
        # The components of one run err together, so a run counts as two observations at most.
        logs, weight = features @ trend, min(count, 2) / 2
        squares = standard**2 * np.exp(-logs)[:, None] + 1e-300
        scales = squares.mean(0)
        value = weight * (logs.sum() + runs * np.log(scales).mean())
        gradient = weight * features.T @ (1 - (squares / scales).mean(1))
        return value + trend @ trend / (2 * _TREND_PRIOR**2), gradient + trend / _TREND_PRIOR**2

    trend = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    standard = standard * np.exp(-features @ trend / 2)[:, None]
    scales = np.mean(standard**2, axis=0) + 1e-24
    unit = standard / np.sqrt(scales)
    trust = runs / (runs + 3 * count)
    correlation = trust * unit.T @ unit / runs
    np.fill_diagonal(correlation, 1.0)
    return {"error_trend": trend, "error_scale": scales, "error_correlation": correlation}


def trend_features(x: np.ndarray) -> np.ndarray:
    return np.hstack([x, x * x - 1 / 3])
