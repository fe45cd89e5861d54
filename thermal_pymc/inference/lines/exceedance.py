"""Small probabilities of many cases at once, by line sampling with exact roots.

A line that enters failure at a distance s from its foot, and stays there, fails with probability
Φ(−s). With several modes, each point belongs to the mode m for which αₘ · u − βₘ is greatest. These
regions fill the space without overlap, and each is crossed by lines along its own direction:

    P = Σₘ E over the feet [ ∫ 1(the point fails, and belongs to m) φ(s) ds ]
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri

from thermal_pymc.inference.lines.frame import Frame
from thermal_pymc.inference.lines.modes import REACH, Modes, sobol_normals

# The places where each line is tried for a change of sign, measured from the likeliest failure.
_GRID = np.array([-20, -3, -1, 0, 1, 3, 20])
_ROOT_TOLERANCE = {"xatol": 3e-3, "xrtol": 0}
_HUGE = 1e100  # stands for an infinite margin, which a root finder cannot take

# A function from each point's case, shape (points,), and its standard-normal scores, shape
# (points, inputs), to a value that is positive on failure. NaN counts as failure.
CaseMargin = Callable[[np.ndarray, np.ndarray], np.ndarray]


def chances(
    margin: CaseMargin, cases: np.ndarray, lines: int, modes: Modes, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The probability of failure in each of `cases`, and its standard error.

    Each mode gets `lines` lines. All cases share them, so that no two differ by chance.
    """
    directions, size = modes.directions, modes.directions.shape[1]
    if size == 1:
        # One line is the whole space, so it can be tried closely and has no error.
        grid = np.linspace(-REACH, REACH, 19)
        whole = _along(margin, cases, np.ones(1), np.zeros((1, 1)), grid, -np.inf)
        return whole[:, 0], np.zeros(len(cases))
    # The foot is tried too, or a line that fails in both tails could seem to fail throughout.
    grids = [np.union1d(np.clip(each + _GRID, -REACH, REACH), 0.0) for each in modes.distances]
    distances = np.zeros((len(cases), len(directions)))
    if len(directions) > 1:
        # The modes' regions differ between cases. A line through the median finds each case's βₘ.
        for index, grid in enumerate(grids):
            ahead = _along(margin, cases, directions[index], np.zeros((1, size)), grid, 0.0)
            distances[:, index] = -ndtri(ahead[:, 0].clip(ndtr(-REACH), 0.5))
    by_line = np.zeros((len(cases), lines))
    for index, grid in enumerate(grids):
        # Lines come in mirrored pairs, which cancels the error of a direction that is a little off.
        normals = sobol_normals(lines // 2, size - 1, rng)
        feet = Frame.standard(directions[index], REACH).feet(np.vstack([normals, -normals]))
        starts = _region_starts(directions, distances, index, feet)
        by_line += _along(margin, cases, directions[index], feet, grid, starts)
    by_pair = by_line.reshape(len(cases), 2, -1).mean(1)
    return by_pair.mean(1).clip(0, 1), by_pair.std(1, ddof=1) / np.sqrt(lines // 2)


def _along(
    margin: CaseMargin,
    cases: np.ndarray,
    direction: np.ndarray,
    feet: np.ndarray,
    grid: np.ndarray,
    starts: np.ndarray | float,
) -> np.ndarray:
    """The probability of failure on each line from its start on, shape (cases, lines)."""
    lines = len(feet)

    def margin_along(along: np.ndarray, line: np.ndarray) -> np.ndarray:
        line = line.astype(int)  # the root finder passes its arguments as floats
        values = margin(cases[line // lines], feet[line % lines] + along[:, None] * direction)
        return np.nan_to_num(values, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)

    starts = np.broadcast_to(starts, (len(cases), lines)).ravel()
    every_line, places = np.arange(len(starts)), np.maximum(grid, starts[:, None].clip(max=REACH))
    fails = np.zeros(places.shape, bool)  # (cases × lines, grid)
    for column, along in enumerate(places.T):
        # Places before a line's region have all been moved to its start, which is tried once.
        is_new = along > places[:, column - 1] if column else every_line >= 0
        fails[:, column] = fails[:, column - 1]
        if is_new.any():
            fails[is_new, column] = margin_along(along[is_new], every_line[is_new]) > 0

    # P = Φ(−start) if the line starts in failure, + Σ Φ(−s) over entries − Σ Φ(−s) over exits
    by_line = fails[:, 0] * ndtr(-starts)
    line, cell = np.nonzero(fails[:, 1:] != fails[:, :-1])
    if len(line):
        before, after = places[line, cell], places[line, cell + 1]
        roots = find_root(margin_along, (before, after), args=(line,), tolerances=_ROOT_TOLERANCE).x
        tails = ndtr(-np.where(np.isfinite(roots), roots, before))
        is_entry = fails[line, cell + 1]
        np.add.at(by_line, line, np.where(is_entry, tails, -tails))
    return by_line.reshape(len(cases), lines)


def _region_starts(
    directions: np.ndarray, distances: np.ndarray, index: int, feet: np.ndarray
) -> np.ndarray:
    """Where each line of mode m enters its region, which it never leaves, shape (cases, lines).

    s − βₘ ≥ αₖ · (foot + s αₘ) − βₖ  for every other mode k
    """
    is_other = np.arange(len(directions)) != index
    gaps = distances[:, [index]] - distances[:, is_other]  # (cases, others)
    leads = feet @ directions[is_other].T + gaps[:, None]
    return (leads / (1 - directions[is_other] @ directions[index])).max(2, initial=-np.inf)
