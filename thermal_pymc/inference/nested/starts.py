"""Least squares from many starts, to find where a posterior's modes lie."""

from collections.abc import Callable

import numpy as np

_MOST_STEPS, _STEP = 40, 1e-3
_DAMPINGS = np.array([0.03, 1.0, 30.0])

# From points × coordinates to points × residuals, whose squares sum to −2 log density.
Residuals = Callable[[np.ndarray], np.ndarray]


def local_optima(residuals: Residuals, starts: np.ndarray) -> np.ndarray:
    """Levenberg–Marquardt from every start at once. Gives where each ends, the best first.

    Each step solves (JᵀJ + λ I) δ = −Jᵀ r for three values of λ, and takes the best. Coordinates
    should have the scale of one. A start at which the model fails is dropped.
    """
    points, size = starts.copy(), starts.shape[1]
    costs = _costs(residuals(points))
    damping, active = np.maximum(costs, 1.0) ** 0.5, np.flatnonzero(np.isfinite(costs))
    offsets = np.r_[np.zeros((1, size)), _STEP * np.eye(size)]
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        near = (points[active, None] + offsets).reshape(-1, size)
        values = residuals(near).reshape(len(active), size + 1, -1)
        slopes = np.nan_to_num(values[:, 1:] - values[:, :1]) / _STEP  # starts × size × residuals
        tried = damping[active, None] * _DAMPINGS
        gram = slopes @ slopes.swapaxes(1, 2)
        # The second term keeps a matrix from being singular by rounding, along a ridge.
        ridge = tried + 1e-12 * np.trace(gram, axis1=1, axis2=2)[:, None]
        matrices = gram[:, None] + ridge[..., None, None] * np.eye(size)
        steps = -np.linalg.solve(matrices, (slopes @ values[:, 0, :, None])[:, None])[..., 0]
        steps /= np.maximum(np.abs(steps).max(-1, keepdims=True), 1.0)
        trials = points[active, None] + steps
        reached = _costs(residuals(trials.reshape(-1, size))).reshape(tried.shape)
        rows, best = np.arange(len(active)), reached.argmin(1)
        gain = costs[active] - reached[rows, best]
        is_better = gain > 0
        points[active[is_better]] = trials[rows, best][is_better]
        costs[active[is_better]] -= gain[is_better]
        damping[active] = np.where(is_better, tried[rows, best], 1e3 * damping[active])
        is_stuck = ~is_better & (np.abs(steps).max((1, 2)) < 0.01)
        is_settled = is_better & (gain < 0.05 + 1e-4 * costs[active])
        active = active[~(is_stuck | is_settled)]
    order = np.argsort(costs)
    return points[order[np.isfinite(costs[order])]]


def _costs(residuals: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.square(residuals).sum(-1), nan=np.inf, posinf=np.inf)
