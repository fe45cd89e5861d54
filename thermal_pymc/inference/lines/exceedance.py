"""Small probabilities of many limit states at once, by line sampling with exact roots.

`lines.py` gives the whole distribution of one function. This gives one tail of each of hundreds.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

_REACH = 8.3
_GRID = np.array([-20, -3, -1, 0, 1, 3, 20])

# From a case's index and standard-normal scores, as rows, to a value that is positive on failure.
Margin = Callable[[np.ndarray, np.ndarray], np.ndarray]


def likeliest_failure(margin: Margin, cases: int, size: int) -> tuple[np.ndarray, float]:
    """The direction and distance of the nearest failure in a typical case (Hasofer and Lind)."""
    point, direction = np.zeros(size), np.eye(size)[0]
    some = np.linspace(0, cases - 1, min(cases, 9)).astype(int)
    typical = some[np.argsort(margin(some, np.zeros((len(some), size))))[len(some) // 2]]
    for _ in range(25):
        rows = point + 0.01 * np.r_[np.zeros((1, size)), np.eye(size)]
        values = margin(np.full(size + 1, typical), rows)
        if not (length := np.linalg.norm(slope := (values[1:] - values[0]) / 0.01)) > 0:
            break
        direction = slope / length
        step = np.clip(direction @ point - values[0] / length, -7, 7) * direction - point
        point = point + step * min(0.7, 1 / (np.linalg.norm(step) + 1e-12))
        if np.linalg.norm(step) < 0.01:
            break
    return direction, float(direction @ point)


def chances(
    margin: Margin,
    cases: int,
    lines: int,
    direction: np.ndarray,
    distance: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each case's probability of failure, from `lines` lines along `direction`."""
    size = len(direction)
    lines = lines if size > 1 else 1
    across = np.linalg.svd(direction[None])[2][1:]
    uniform = qmc.Sobol(size, rng=rng).random(lines)[:, 1:] + rng.random((cases, 1, size - 1))
    feet = (ndtri((uniform % 1).clip(1e-12)) @ across).reshape(cases * lines, size)

    def along(s: np.ndarray, line: np.ndarray) -> np.ndarray:
        line = line.astype(int)
        return margin(line // lines, feet[line] + s[:, None] * direction)

    grid = np.unique(np.clip(distance + _GRID, -_REACH, _REACH))
    every = np.arange(len(feet))
    values = pd.DataFrame({s: along(np.full(len(feet), s), every) for s in grid})
    if values.loc[:, abs(grid) < 5].isna().any(axis=None):
        message = "the model failed on some draws; each takes the outcome of its neighbour"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    fails = ~(values.ffill(axis=1).bfill(axis=1).to_numpy() <= 0)
    line, cell = np.nonzero(fails[:, 1:] != fails[:, :-1])
    total = fails[:, 0].astype(float)
    if len(line):
        bracket = grid[cell], grid[cell + 1]
        roots = find_root(along, bracket, args=(line,), tolerances={"xatol": 3e-3, "xrtol": 0}).x
        tails = ndtr(-np.where(np.isfinite(roots), roots, bracket[0]))
        np.add.at(total, line, np.where(fails[line, cell + 1], tails, -tails))
    return total.reshape(cases, lines).mean(1)
