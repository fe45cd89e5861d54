"""A proposal for a curved ridge: many short normals, laid along it like beads."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from thermal_pymc.inference.nested.starts import Residuals, curvatures, descended, sum_of_squares

_BEADS = 256
_SPREAD = 1.6  # of the targets, in deviations of the prior, so that beads reach the ridge's ends
_MOST_HALVINGS = 8
_MOST_EXCESS = 0.5  # in the sum of squares, at a bead's ends


def beads(
    residuals: Residuals, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Their centres as beads × 1 × size, and their covariances as beads × size × size.

    The first `size` residuals are the scores z, which stand for the prior. A centre is the best
    fit with z − target in their place, which is the point of the ridge nearest to a random target.
    """
    quantiles = qmc.Sobol(size, rng=rng).random(_BEADS).clip(1e-4, 1 - 1e-4)
    targets = _SPREAD * ndtri(quantiles)[:, None]

    def pulled(points: np.ndarray, which: np.ndarray) -> np.ndarray:
        values = residuals(points)
        values[..., :size] -= targets[which]
        return values

    centres, costs = descended(pulled, targets)
    centres = centres[np.isfinite(costs[:, 0])]
    if not len(centres):
        return centres, np.zeros((0, size, size))
    precisions, axes = np.linalg.eigh(curvatures(residuals, centres)[:, 0])
    steps = _straight(residuals, centres, axes.swapaxes(1, 2), precisions)
    return centres, steps.swapaxes(1, 2) @ steps


def _straight(
    residuals: Residuals, centres: np.ndarray, axes: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """A deviation δ along each axis, as beads × axes × size, halved until the ridge is straight.

    With c the sum of squares and H the precision, the ridge's bend shows in

        excess = (c(z + δ) + c(z − δ)) / 2 − c(z) − δᵀ H δ
    """
    lengths, costs = precisions**-0.5, sum_of_squares(residuals(centres))[:, 0]
    bead, axis = np.indices(lengths.shape).reshape(2, -1)
    for _ in range(_MOST_HALVINGS):
        if not len(bead):
            break
        step = (lengths[bead, axis, None] * axes[bead, axis])[:, None]
        ends = [sum_of_squares(residuals(centres[bead] + sign * step))[:, 0] for sign in (1, -1)]
        expected = costs[bead] + lengths[bead, axis] ** 2 * precisions[bead, axis]
        is_bent = np.mean(ends, axis=0) - expected > _MOST_EXCESS
        bead, axis = bead[is_bent], axis[is_bent]
        lengths[bead, axis] /= 2
    return lengths[..., None] * axes
