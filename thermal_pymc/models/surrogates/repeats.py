"""Runs that repeat one another: copies, replicates and close neighbours.

- A *copy* has nearly an earlier run's inputs, and outputs that differ by no more than rounding or
  a tiny step explains. It says nothing new, and is left out.
- A *replicate* has an earlier run's inputs but other outputs. It shows the simulator's scatter.
- *Neighbours* are much closer to each other than a new point is to any run. They are all fitted,
  but held out together.

Throughout, `x` is runs × inputs scaled to ±1, and `outputs` is runs × outputs.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

# Distances between runs, as shares of the usual distance from a new point to its nearest run.
_REPLICATE_RADIUS = 0.001
_TINY_STEP = 0.02
_COPY_RADIUS = 0.1
_NEIGHBOUR_RADIUS = 0.5
# Runs along a line leave most of the box empty, so for copies that distance has a limit.
_WIDEST_GAP = 0.25
# A file that keeps six significant digits changes a number by at most this share of it.
_ROUNDING = 5e-6
# A tiny step may change the outputs this many times faster than the steps to the runs around it.
_STEEPEST = 10
# An input has no effect if it changes the outputs by less than this share of their spread.
_NO_EFFECT = 1e-3
_FEWEST_GROUPS = 4


def find_copies(x: np.ndarray, outputs: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Whether each run is a copy of an earlier one. `scales` has each output's usual size."""
    gap = min(_usual_gap(x), _WIDEST_GAP)
    sites = _gather(x, _COPY_RADIUS * gap)
    firsts, sizes = np.unique(sites, return_counts=True)
    tree = KDTree(x[firsts])
    is_copy = np.zeros(len(x), bool)
    for first in firsts[sizes > 1]:
        # The nearest site is this one itself, and the next few show how fast the outputs change.
        distances, nearest = tree.query(x[first], k=range(1, min(5, len(firsts)) + 1))
        changes = np.linalg.norm((outputs[firsts[nearest]] - outputs[first]) / scales, axis=1)
        slope = np.max(changes[1:] / distances[1:], initial=0.0)

        originals = [first]
        for run in np.flatnonzero(sites == first)[1:]:
            steps = np.linalg.norm(x[originals] - x[run], axis=1)
            differences = abs(outputs[originals] - outputs[run])
            beyond_rounding = np.maximum(differences - _ROUNDING * abs(outputs[run]), 0)
            changes = np.linalg.norm(beyond_rounding / scales, axis=1)
            explained = np.where(steps <= _TINY_STEP * gap, _STEEPEST * slope * steps, 0.0)
            is_copy[run] = np.any(changes <= explained)
            if not is_copy[run]:
                originals.append(run)
    return is_copy


def replicate_sets(x: np.ndarray) -> np.ndarray:
    """For each run, the row of the first run with the same inputs."""
    return _gather(x, _REPLICATE_RADIUS * _usual_gap(x))


def scatter_of(outputs: np.ndarray, sets: np.ndarray) -> float:
    """The sd of one run about the mean of its replicates, pooled over sets and outputs.

    scatter² = Σ (output − its set's mean)² / ((runs − sets) × outputs), or 0 with no replicates.
    """
    firsts, sizes = np.unique(sets, return_counts=True)
    freedom = len(sets) - len(firsts)
    if not freedom:
        return 0.0
    squares = sum(
        size * outputs[sets == first].var(0).mean()
        for first, size in zip(firsts[sizes > 1], sizes[sizes > 1], strict=True)
    )
    return float(np.sqrt(squares / freedom))


def neighbour_groups(x: np.ndarray, standardised: np.ndarray, wanted: int) -> np.ndarray:
    """For each run, the row of the first run in its group of neighbours.

    `standardised` is the outputs less their mean, over their spread. The groups are made smaller
    if that gives the `wanted` number of them.
    """
    matters = [not _has_no_effect(x, standardised, column) for column in range(x.shape[1])]
    if any(matters):
        # Runs that differ only in an input with no effect are twins, however far apart they are.
        effective = x[:, matters]
        radius = _NEIGHBOUR_RADIUS * _usual_gap(effective)
        for shrunk in (radius, radius / 2, radius / 4):
            groups = _gather(effective, shrunk)
            if len(np.unique(groups)) >= wanted:
                break
        if len(np.unique(groups)) >= _FEWEST_GROUPS:
            return groups
    return replicate_sets(x)


def _has_no_effect(x: np.ndarray, standardised: np.ndarray, column: int) -> bool:
    """Whether some runs differ in this input alone, and all that do have the same outputs."""
    others = np.delete(x, column, axis=1)
    _, firsts, labels = np.unique(others, axis=0, return_index=True, return_inverse=True)
    partners = firsts[labels.ravel()]
    stepped = np.flatnonzero(x[:, column] != x[partners, column])
    changes = (standardised[run] - standardised[partners[run]] for run in stepped)
    return len(stepped) > 0 and all(np.mean(change**2) < _NO_EFFECT**2 for change in changes)


def _usual_gap(x: np.ndarray) -> float:
    """The median distance from a point anywhere in the inputs' ranges to its nearest run."""
    anywhere = 2 * qmc.Sobol(x.shape[1], rng=1).random(256) - 1
    return float(np.median(KDTree(x).query(anywhere)[0]))


def _gather(x: np.ndarray, radius: float) -> np.ndarray:
    """For each run, the row of its leader: a run that had none takes all others within `radius`.

    Unlike linking every close pair, this cannot chain a whole ridge of runs into one group.
    """
    tree = KDTree(x)
    leaders = np.full(len(x), -1)
    for run in range(len(x)):
        if leaders[run] < 0:
            near = np.array(tree.query_ball_point(x[run], radius))
            leaders[near[leaders[near] < 0]] = run
    return leaders
