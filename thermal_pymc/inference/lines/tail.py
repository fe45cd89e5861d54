"""One small probability, whatever the shape of its region, by importance sampling.

    P = E[ 1(u fails) φ(u) / q(u) ],    u ~ q

q is a mixture of unit normals about the likeliest failures. The modes only steer the sampling:
part of q is spread in every direction, and failures that turn out to weigh heavily become further
centres. So a mode that was missed, or a boundary that curves, costs points and brings no bias.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, softmax

from thermal_pymc.inference.lines.modes import Margin, Modes, sobol_normals, unit

_REPLICATES = 16
_NEGLIGIBLE = 1e-13
# The shares of q that are the scores' own distribution, a wider one, and about earlier failures.
_PLAIN, _WIDE, _LEARNT = 0.1, 0.1, 0.3
_LEARNT_CENTRES, _EXAMPLES = 24, 32


class Tail(NamedTuple):
    """A probability of failure and its standard error.

    `unsolved` is the part of it at which the margin was NaN. `examples` are typical failures, shape
    (points, inputs).
    """

    probability: float
    mcse: float
    unsolved: float
    examples: np.ndarray


class _Mixture(NamedTuple):
    """Round normals: `centres` is components × inputs, and the others have one entry for each."""

    centres: np.ndarray
    spreads: np.ndarray
    shares: np.ndarray

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent replicates of a Sobol' set, one after another, shape (count, inputs)."""
        shape = count // _REPLICATES, self.centres.shape[1] + 1
        normals = np.vstack([sobol_normals(*shape, rng) for _ in range(_REPLICATES)])
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], ndtr(normals[:, 0]))
        # A reflection turns the first axis towards each centre. Failure then turns on that one
        # coordinate, where a Sobol' set is far more even than it is along a diagonal.
        mirrors = unit(unit(self.centres) - np.eye(shape[1] - 1)[0])[chosen]
        offsets = normals[:, 1:] - 2 * mirrors * (mirrors * normals[:, 1:]).sum(1, keepdims=True)
        return self.centres[chosen] + self.spreads[chosen, None] * offsets

    def weights(self, points: np.ndarray) -> np.ndarray:
        """φ(u) / q(u) at each point."""
        squares = (points**2).sum(1, keepdims=True)
        gaps = squares - 2 * points @ self.centres.T + (self.centres**2).sum(1)
        log_scales = np.log(self.shares) - points.shape[1] * np.log(self.spreads)
        return np.exp(-logsumexp(log_scales + 0.5 * (squares - gaps / self.spreads**2), axis=1))


def tail_of(
    margin: Margin, modes: Modes, count: int, threshold: float | None, rng: np.random.Generator
) -> Tail:
    """The probability that `margin` is positive, from about `count` points.

    It takes more if the error is large, and more again if the answer is too close to `threshold`
    to say which side it lies on.
    """
    learnt = np.zeros((0, modes.directions.shape[1]))
    precision = 0.5 / np.sqrt(count)  # the relative error that is sought
    for factor in (0.25, 1, 4, 16):
        mixture = _mixture(modes, learnt)
        points = mixture.points(int(factor * count), rng)
        margins, weights = margin(points), mixture.weights(points)
        fails = ~(margins <= 0)
        # The rarer outcome is the one that is counted, so a certain failure comes out as exactly 1.
        is_likely = weights @ fails > 0.5 * weights.sum()
        each = (weights * (fails != is_likely)).reshape(_REPLICATES, -1).mean(1)
        probability = 1 - each.mean() if is_likely else each.mean()
        mcse = each.std(ddof=1) / np.sqrt(_REPLICATES)
        examples = _resampled(points[fails], weights[fails], _EXAMPLES, rng)
        is_close = threshold is not None and abs(probability - threshold) < 3 * mcse
        is_precise = mcse <= max(precision * probability, _NEGLIGIBLE)
        if factor >= 1 and not is_close and (is_precise or factor > 1):
            break
        if mcse > 8 * precision * probability:
            learnt = _resampled(points[fails], weights[fails] ** 1.5, _LEARNT_CENTRES, rng)
    unsolved = float(np.mean(weights * np.isnan(margins)))
    return Tail(float(np.clip(probability, 0, 1)), float(mcse), unsolved, examples)


def _mixture(modes: Modes, learnt: np.ndarray) -> _Mixture:
    size = modes.directions.shape[1]
    # A plane may misjudge its mode's probability, so a fifth is shared out evenly.
    of_modes = 0.8 * softmax(log_ndtr(-modes.distances)) + 0.2 / len(modes.distances)
    of_learnt = np.full(len(learnt), _LEARNT / max(len(learnt), 1))
    rest = 1 - _PLAIN - _WIDE - of_learnt.sum()
    # The wide normal's typical radius is that of the likeliest failures.
    radius = np.linalg.norm(modes.points[0])
    wide = np.sqrt(1 + max(radius, 2.0) ** 2 / size)
    centres = np.vstack([np.zeros((2, size)), modes.points, learnt])
    spreads = np.r_[1.0, wide, np.ones(len(centres) - 2)]
    return _Mixture(centres, spreads, np.r_[_PLAIN, _WIDE, rest * of_modes, of_learnt])


def _resampled(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    if not weights.sum() > 0:
        return points[:0]
    return points[rng.choice(len(points), count, p=weights / weights.sum())]
