"""Every way to fail: the likeliest failure in each direction that has one.

The inputs are independent standard-normal scores. A search from one point finds one mode, so many
start at once, from points that were scattered in every direction.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

REACH = 8.3  # beyond this score, 1 − Φ is lost in rounding
_SLOPE_STEP, _LONGEST_STEP, _MOST_STEPS = 0.02, 1.5, 20
_BISECTIONS, _SETTLED = 8, 0.02
_SAME_MODE = 0.97  # the cosine between two directions

# A function from scores, shape (points, inputs), to a value that is positive on failure. It is NaN
# where the model itself fails, which counts as failure too.
Margin = Callable[[np.ndarray], np.ndarray]


class Modes(NamedTuple):
    """Planes that touch the boundary of failure, the likeliest first.

    Attributes
    ----------
    directions : (modes, inputs)
        Unit vectors α that point into failure.
    distances : (modes,)
        β, such that the mode is α · u > β. It is negative if the median fails, and may be far
        beyond `REACH` if nothing does.
    """

    directions: np.ndarray
    distances: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return self.directions * self.distances.clip(-REACH, REACH)[:, None]

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """For each point, the mode into which it lies furthest."""
        return (points @ self.directions.T - self.distances).argmax(1)

    def select(self, which: np.ndarray | slice) -> "Modes":
        return Modes(self.directions[which], self.distances[which])


def sobol_normals(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread standard normals, shape (count, size). `count` is a power of two."""
    if not size:
        return np.zeros((count, 0))
    return ndtri(qmc.Sobol(size, rng=rng).random(count).clip(1e-12, 1 - 1e-12))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis. A vector of no length stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def distinct(directions: np.ndarray, order: np.ndarray, cosine: float, most: int) -> np.ndarray:
    """Up to `most` of `order`, leaving out each that is within `cosine` of an earlier one."""
    kept: list[int] = []
    while len(order) and len(kept) < most:
        kept.append(order[0])
        order = order[1:][directions[order[1:]] @ directions[order[0]] < cosine]
    return np.array(kept, int)


def promising(points: np.ndarray, margins: np.ndarray, at_median: float, most: int) -> np.ndarray:
    """Those of the scattered `points` that head for failure soonest, in differing directions."""
    radii, gains = np.linalg.norm(points, axis=1), margins - at_median
    with np.errstate(all="ignore"):
        soonest = np.where(np.isnan(margins), radii, radii * abs(at_median) / gains)
    order = np.argsort(soonest)
    order = order[~(gains[order] <= 0) & (radii[order] > 0)]
    return points[distinct(unit(points), order, 0.8, most)]


def modes_from(margin: Margin, seeds: np.ndarray) -> Modes:
    """The distinct modes that searches from `seeds`, shape (seeds, inputs), end at."""
    fails = ~(margin(np.vstack([np.zeros(seeds.shape[1]), seeds])) <= 0)
    is_median_safe, starts = not fails[0], seeds.copy()
    if (is_on_boundary := fails[1:] & is_median_safe).any():
        starts[is_on_boundary] = _drawn_back(margin, seeds[is_on_boundary])
    directions, distances, misses = _searched(margin, starts)
    # A plane that is drawn far from where the search stopped, or that has a safe median fail, is
    # no mode. That search found nothing within reach.
    is_lost = is_median_safe & ((distances < -_SETTLED) | (misses > 0.5))
    directions = np.where((is_lost & starts.any(1))[:, None], unit(starts), directions)
    distances = np.where(is_lost, np.maximum(distances, 1.25 * REACH), distances)
    # At a cliff, or where the model fails, slopes mislead. The start is then the best known.
    radii = np.linalg.norm(starts, axis=1)
    keeps_start = is_on_boundary & ~((misses < _SETTLED) & (distances < radii + 0.05))
    directions = np.where(keeps_start[:, None], unit(starts), directions)
    distances = np.where(keeps_start, radii, distances)
    kept = distinct(directions, np.argsort(distances), _SAME_MODE, len(seeds))
    return Modes(directions[kept], distances[kept])


def slopes_at(margin: Margin, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The margin at each point, shape (points,), and its gradient, shape (points, inputs)."""
    count, size = points.shape
    offsets = _SLOPE_STEP * np.vstack([np.zeros(size), np.eye(size)])
    values = margin((points[:, None] + offsets).reshape(-1, size)).reshape(count, size + 1)
    return values[:, 0], (values[:, 1:] - values[:, :1]) / _SLOPE_STEP


def _drawn_back(margin: Margin, points: np.ndarray) -> np.ndarray:
    """`points` that fail, moved towards a safe median until they only just do."""
    safe, failing = np.zeros(len(points)), np.ones(len(points))
    for _ in range(_BISECTIONS):
        middle = (safe + failing) / 2
        is_safe = margin(middle[:, None] * points) <= 0
        safe, failing = np.where(is_safe, middle, safe), np.where(is_safe, failing, middle)
    return failing[:, None] * points


def _searched(margin: Margin, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each start, a direction, a distance and the step still to go (Hasofer and Lind).

    Each step linearises the margin g at the point u, and heads for the nearest zero of that plane:

        u′ = β α,    α = ∇g / |∇g|,    β = α · u − g(u) / |∇g|
    """
    points, count = starts.copy(), len(starts)
    directions = np.where(starts.any(1)[:, None], unit(starts), np.eye(starts.shape[1])[0])
    distances, misses = np.full(count, 10 * REACH), np.full(count, np.inf)
    active = np.arange(count)
    for _ in range(_MOST_STEPS):
        values, slopes = slopes_at(margin, points[active])
        steepness = np.linalg.norm(slopes, axis=1)
        is_sloped = steepness > 0  # which NaN is not
        active = active[is_sloped]
        directions[active] = unit(slopes[is_sloped])
        along = (directions[active] * points[active]).sum(1)
        distances[active] = along - values[is_sloped] / steepness[is_sloped]
        steps = Modes(directions[active], distances[active]).points - points[active]
        lengths = np.linalg.norm(steps, axis=1)
        # A curved margin makes whole steps oscillate, so only part of each is taken.
        points[active] += steps * np.minimum(0.7, _LONGEST_STEP / (lengths + 1e-12))[:, None]
        misses[active] = lengths
        if not len(active := active[lengths >= _SETTLED]):
            break
    return directions, distances.clip(-10 * REACH, 10 * REACH), misses
