"""Small probabilities of many limit states at once, by line sampling with exact roots.

A line that enters failure at a distance s from its foot, and stays there, fails with probability
Φ(−s). Each case's probability is the mean over its lines.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from thermal_pymc.inference.lines.frame import Frame, steepest_ascent

_REACH = 8.3  # beyond this score, 1 − Φ is lost in rounding
# The places where each line is tried for a change of sign, measured from the likeliest failure.
_GRID = np.array([-20, -3, -1, 0, 1, 3, 20])
_ROOT_TOLERANCE = {"xatol": 3e-3, "xrtol": 0}
_SLOPE_STEP = 0.01
_MOST_SEARCH_STEPS = 25
_FURTHEST_SEARCH = 7
_HUGE = 1e100  # stands for an infinite margin, which a root finder cannot take
_WIDER = 2.5  # times the scores' own spread, for the scattered points that reach the tails

# A function from each point's case, shape (points,), and its standard-normal scores, shape
# (points, inputs), to a value that is positive on failure. It may be infinite, and NaN counts as
# failure.
Margin = Callable[[np.ndarray, np.ndarray], np.ndarray]


def likeliest_failure(margin: Margin, cases: int, size: int) -> tuple[np.ndarray, float]:
    """The direction and distance of the nearest failure in a typical case (Hasofer and Lind).

    Each step linearises the margin g at the point u, and heads for the nearest zero of that plane:

        u′ = (α · u − g(u) / |∇g|) α,    α = ∇g / |∇g|

    `size` is the number of inputs.
    """
    some = np.linspace(0, cases - 1, min(cases, 9)).astype(int)
    at_medians = margin(some, np.zeros((len(some), size)))
    typical = some[np.argsort(at_medians)[len(some) // 2]]

    point, direction = np.zeros(size), np.eye(size)[0]
    offsets = _SLOPE_STEP * np.vstack([np.zeros(size), np.eye(size)])
    for _ in range(_MOST_SEARCH_STEPS):
        values = margin(np.full(size + 1, typical), point + offsets)
        here, nearby = values[0], values[1:]
        if not np.isfinite(values).all():
            break
        direction, steepness = steepest_ascent((nearby - here) / _SLOPE_STEP, otherwise=direction)
        if not steepness:
            break
        distance = direction @ point - here / steepness
        step = np.clip(distance, -_FURTHEST_SEARCH, _FURTHEST_SEARCH) * direction - point
        # A curved margin makes whole steps oscillate, so take part of each, and one score at most.
        length = np.linalg.norm(step)
        point = point + step * min(0.7, 1 / (length + 1e-12))
        if length < 0.01:
            break
    return direction, float(direction @ point)


def worst_direction(
    margin: Callable[[np.ndarray], np.ndarray], size: int, radius: float
) -> np.ndarray:
    """Where on the sphere of that `radius` the margin is greatest, as a unit vector.

    There the gradient points straight outwards, so each step turns halfway towards the gradient.
    """
    point, direction = np.zeros(size), np.eye(size)[0]
    offsets = _SLOPE_STEP * np.vstack([np.zeros(size), np.eye(size)])
    for step in range(_MOST_SEARCH_STEPS):
        if not np.isfinite(values := margin(point + offsets)).all():
            break
        uphill, _ = steepest_ascent(values[1:] - values[0], otherwise=direction)
        if step and uphill @ direction > 0.9999:
            break
        direction = steepest_ascent(direction + uphill, otherwise=direction)[0] if step else uphill
        point = radius * direction
    return direction


def scattered(size: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points, shape (count, size), and weights that average over standard-normal scores.

    Half of the points are spread more widely, so that they find a rare region in any direction.
    """
    halves = [qmc.Sobol(size, rng=rng).random(count // 2) for _ in range(2)]
    plain, wide = ndtri(np.clip(halves, 1e-12, 1 - 1e-12))
    points = np.vstack([plain, (_WIDER * wide).clip(-_REACH, _REACH)])
    squares = (points**2).sum(1)
    log_wide_over_plain = 0.5 * squares * (1 - _WIDER**-2) - size * np.log(_WIDER)
    weights = np.exp(-np.logaddexp(0, log_wide_over_plain))
    return points, weights / weights.sum()


def chances(
    margin: Margin,
    cases: int,
    lines: int,
    direction: np.ndarray,
    distance: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each case's probability of failure, shape (cases,), from `lines` lines along `direction`.

    Crossings are sought most closely about `distance`, that of the likeliest failure.
    """
    size = len(direction)
    if size == 1:
        lines = 1  # one line is the whole space
    frame = Frame.standard(direction, _REACH)
    feet = frame.feet(_shifted_normals(cases, lines, size, rng))  # (cases × lines, size)

    def margin_along(along: np.ndarray, line: np.ndarray) -> np.ndarray:
        line = line.astype(int)  # the root finder passes its arguments as floats
        values = margin(line // lines, frame.points(feet[line], along))
        return np.nan_to_num(values, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)

    # The foot is tried too, or a line that fails in both tails could seem to fail throughout.
    grid = np.union1d(np.clip(distance + _GRID, -frame.reach, frame.reach), 0.0)
    every_line = np.arange(len(feet))
    margins = [margin_along(np.full(len(feet), along), every_line) for along in grid]
    fails = np.transpose(margins) > 0  # (cases × lines, grid)

    # P = [the line starts in failure] + Σ Φ(−s) over entries − Σ Φ(−s) over exits
    by_line = fails[:, 0].astype(float)
    line, cell = np.nonzero(fails[:, 1:] != fails[:, :-1])
    if len(line):
        before, after = grid[cell], grid[cell + 1]
        roots = find_root(margin_along, (before, after), args=(line,), tolerances=_ROOT_TOLERANCE).x
        tails = ndtr(-np.where(np.isfinite(roots), roots, before))
        is_entry = fails[line, cell + 1]
        np.add.at(by_line, line, np.where(is_entry, tails, -tails))
    return by_line.reshape(cases, lines).mean(1)


def _shifted_normals(cases: int, lines: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normals for the feet, shape (cases × lines, size − 1).

    All cases share one Sobol' set. Each shifts it at random, modulo one, so that its error is
    independent of the others'.
    """
    shared = qmc.Sobol(size, rng=rng).random(lines)[:, 1:]
    uniform = (shared + rng.random((cases, 1, size - 1))) % 1
    return ndtri(uniform.clip(1e-12)).reshape(cases * lines, size - 1)
