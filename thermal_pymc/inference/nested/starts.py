"""Least squares from many starts, to find a posterior's modes and to follow its ridges.

Points are scores, whose prior has the scale of one, as starts × problems × coordinates. Problems
are independent, such as one for each specimen, and are solved side by side.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

_MOST_STEPS, _STEP = 40, 1e-3
_DAMPINGS = np.array([0.03, 1.0, 30.0])
_APART = 3.0  # deviations, within which two optima are the same
_REACHES = np.array([-3.0, -1.5, 1.5, 3.0])  # deviations along an axis
_MOST_AXES, _STIFFNESS = 12, 3.0

# From points to points × problems × residuals, whose squares sum to −2 log density.
Residuals = Callable[[np.ndarray], np.ndarray]


def promising_starts(
    residuals: Residuals,
    shape: tuple[int, int],
    screened: int,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`count` of `screened` draws of the prior, for the `shape` of problems × coordinates.

    First come those that fit better than their neighbours, since each marks a valley of its own.
    The best fits alone would all lie in the widest valley.
    """
    size = shape[1]
    scores = ndtri(qmc.Sobol(size, rng=rng).random(screened).clip(1e-4, 1 - 1e-4))
    scores[0] = 0.0
    costs = sum_of_squares(residuals(scores[:, None] + np.zeros(shape)))  # screened × problems
    distances = np.square(scores[:, None] - scores).sum(-1)
    neighbours = np.argsort(distances)[:, 1 : 3 + 2 * size]
    is_lowest = np.isfinite(costs) & (costs <= costs[neighbours].min(1))
    # The rest keep their order, in which they spread evenly over the prior, unless they fail.
    order = np.lexsort((np.isinf(costs), np.where(is_lowest, costs, np.inf)), axis=0)
    return scores[order[:count]]


def local_optima(residuals: Residuals, starts: np.ndarray) -> np.ndarray:
    """Where each start ends, the best first. Those at which the model fails come last."""
    points, costs = descended(lambda points, _: residuals(points), starts)
    return np.take_along_axis(points, np.argsort(costs, axis=0)[..., None], 0)


def distinct_optima(residuals: Residuals, optima: np.ndarray) -> np.ndarray:
    """Of a single problem, without those that fail or that repeat an earlier one."""
    optima = optima[np.isfinite(sum_of_squares(residuals(optima)))[:, 0]]
    if not len(optima):
        return optima
    points, kept = optima[:, 0], [0]
    precisions = curvatures(residuals, optima)[:, 0]
    for index in range(1, len(points)):
        offsets = points[kept] - points[index]
        # A narrow mode may lie within a wide one, so each must be near by the other's measure.
        by_theirs = np.einsum("ki,kij,kj->k", offsets, precisions[kept], offsets)
        by_its_own = np.einsum("ki,ij,kj->k", offsets, precisions[index], offsets)
        if np.maximum(by_theirs, by_its_own).min() > _APART**2:
            kept.append(index)
    return optima[kept]


def curvatures(residuals: Residuals, points: np.ndarray) -> np.ndarray:
    """Gauss–Newton's precision JᵀJ, as points × problems × coordinates × coordinates."""
    _, slopes = _linearised(lambda points, _: residuals(points), points, np.arange(len(points)))
    return _regular(slopes @ slopes.swapaxes(-1, -2))


def along_ridges(residuals: Residuals, optimum: np.ndarray) -> np.ndarray:
    """The best fits at several distances along each axis of Laplace's approximation at `optimum`.

    For an axis v with the deviation σ, one more residual holds v · (z − optimum) / σ near each of
    `_REACHES`. If the posterior is normal these points lie on the axis, and otherwise they leave
    it to follow the ridge.
    """
    precisions, axes = np.linalg.eigh(curvatures(residuals, optimum[None])[0])
    # Both are axes × problems × …, the widest first.
    axes = np.moveaxis(axes, -1, 0)[:_MOST_AXES]
    deviations = precisions.T[:_MOST_AXES, :, None] ** -0.5
    starts = optimum + np.concatenate([reach * deviations * axes for reach in _REACHES])
    pulls = np.tile(_STIFFNESS * axes / deviations, (len(_REACHES), 1, 1))

    def held(points: np.ndarray, which: np.ndarray) -> np.ndarray:
        strain = ((points - starts[which]) * pulls[which]).sum(-1, keepdims=True)
        return np.concatenate([residuals(points), strain], axis=-1)

    return descended(held, starts)[0]


# The same as `Residuals`, given also the index of the start that each point came from.
_OfStarts = Callable[[np.ndarray, np.ndarray], np.ndarray]


def descended(residuals: _OfStarts, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg–Marquardt from every start at once. Gives where each ends, and its cost.

    Each step solves (JᵀJ + λ I) δ = −Jᵀ r for three values of λ, and takes the best.
    """
    points, identity = starts.copy(), np.eye(starts.shape[-1])
    costs = sum_of_squares(residuals(points, np.arange(len(points))))  # starts × problems
    is_moving = np.isfinite(costs)
    damping = np.where(is_moving, np.maximum(costs, 1.0) ** 0.5, 1.0)
    for _ in range(_MOST_STEPS):
        if not len(active := np.flatnonzero(is_moving.any(1))):
            break
        values, slopes = _linearised(residuals, points[active], active)
        tried = np.multiply.outer(_DAMPINGS, damping[active])  # dampings × active × problems
        matrices = _regular(slopes @ slopes.swapaxes(-1, -2)) + tried[..., None, None] * identity
        steps = -np.linalg.solve(matrices, (slopes @ values[..., None])[None])[..., 0]
        steps /= np.maximum(np.abs(steps).max(-1, keepdims=True), 1.0)
        trials = points[active] + steps
        reached = sum_of_squares(residuals(np.concatenate(trials), np.tile(active, len(trials))))
        reached = reached.reshape(tried.shape)
        best = reached.argmin(0), *np.indices(tried.shape[1:])
        gain = np.where(is_moving[active], costs[active] - reached[best], 0.0)
        is_better = gain > 0
        points[active] = np.where(is_better[..., None], trials[best], points[active])
        costs[active] = np.where(is_better, reached[best], costs[active])
        damping[active] = np.where(is_better, tried[best], 1e3 * damping[active])
        is_stuck = ~is_better & (np.abs(steps).max((0, -1)) < 0.01)
        is_settled = is_better & (gain < 0.05 + 1e-4 * costs[active])
        is_moving[active] &= ~(is_stuck | is_settled)
    return points, costs


def _linearised(
    residuals: _OfStarts, points: np.ndarray, which: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """r, and Jᵀ as points × problems × coordinates × residuals. Both are zero where r fails.

    Differences are forward, or backward where the model fails just ahead.
    """
    offsets = _STEP * np.eye(points.shape[-1])[:, None, None]

    def at(near: np.ndarray) -> np.ndarray:
        values = residuals(np.concatenate(near), np.tile(which, len(near)))
        return values.reshape(*near.shape[:-1], -1)

    values = at(np.concatenate([points[None], points + offsets]))
    here, slopes = values[0], (values[1:] - values[0]) / _STEP
    if (np.isfinite(here) & ~np.isfinite(slopes)).any():
        slopes = np.where(np.isfinite(slopes), slopes, (here - at(points - offsets)) / _STEP)
    here, slopes = (np.where(np.abs(each) < 1e100, each, 0.0) for each in (here, slopes))
    return here, np.moveaxis(slopes, 0, -2)


def _regular(gram: np.ndarray) -> np.ndarray:
    """Kept from being singular by rounding along a ridge, or by a model that fails all around."""
    ridge = 1e-6 + 1e-12 * np.trace(gram, axis1=-2, axis2=-1)
    return gram + ridge[..., None, None] * np.eye(gram.shape[-1])


def sum_of_squares(residuals: np.ndarray) -> np.ndarray:
    """The cost of a fit, which is infinite where the model fails."""
    return np.nan_to_num(np.square(residuals).sum(-1), nan=np.inf, posinf=np.inf)
