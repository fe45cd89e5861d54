"""The few times at which the model must be read to give its statistics over all the readings.

The readings are cut into *panels*. In each, the model is the polynomial through five of the
readings' times, its *points*. With P that interpolation and S the statistics,

    S · model(readings) ≈ (S P) · model(points)

The panel that errs most on some example traces is halved, until the error in all the statistics
together is a small share of their noise. A panel of a few readings keeps them all, so this ends, at
worst, with the model at every reading.
"""

import heapq
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_MOST_EXACT = 200  # readings, up to which choosing points would save nothing
_NODES = (np.polynomial.legendre.leggauss(5)[0] + 1) / 2  # Gauss's, as shares of a panel
_MOST_GAIN = 6.0  # by which interpolation may magnify an error, as it would across a gap


class Quadrature(NamedTuple):
    """The statistics of a trace are `weights` (statistics × points) times its values at `picks`."""

    picks: np.ndarray  # the positions of the points among the readings
    weights: np.ndarray


class _Panel(NamedTuple):
    """Panels sort with the worst first."""

    rank: float
    start: int
    stop: int
    picks: np.ndarray
    weights: np.ndarray  # statistics × its points
    errors: np.ndarray  # whitened statistics × examples


def at_every_reading(summary: np.ndarray) -> Quadrature:
    return Quadrature(np.arange(summary.shape[1]), summary)


def fitted_quadrature(
    times: np.ndarray,
    noise: np.ndarray,
    summary: np.ndarray,
    starts: np.ndarray,
    examples: np.ndarray,
    tolerance: float,
) -> Quadrature:
    """Points that serve all `examples`, which are traces × readings.

    `summary` is statistics × readings, and the first panels begin at `starts`. The `tolerance` is
    on the length of the vector of all statistics' errors, in standard deviations of their white
    noise. No posterior mean can move by more of its own standard deviations than that.
    """
    if len(times) <= _MOST_EXACT or not len(examples):
        return at_every_reading(summary)
    whitening = np.linalg.inv(np.linalg.cholesky((summary * noise**2) @ summary.T))

    def panels(start: int, stop: int) -> list[_Panel]:
        """One over these readings, or several if no polynomial can serve them."""
        if (found := _interpolation(times[start:stop])) is None:
            return halves(start, stop)
        picks, shapes = start + found[0], found[1]
        own = summary[:, start:stop]
        misses = examples[:, picks] @ shapes.T - examples[:, start:stop]
        errors = whitening @ (own @ misses.T)
        return [_Panel(-np.square(errors).sum(0).max(), start, stop, picks, own @ shapes, errors)]

    def halves(start: int, stop: int) -> list[_Panel]:
        middle = np.searchsorted(times, (times[start] + times[stop - 1]) / 2)
        middle = np.clip(middle, start + 1, stop - 1)
        return panels(start, int(middle)) + panels(int(middle), stop)

    heap = [panel for ends in pairwise([*starts, len(times)]) for panel in panels(*ends)]
    heapq.heapify(heap)
    # Panels' errors may cancel by luck, so their sum of squares must be small as well as their sum.
    total, squares = sum(p.errors for p in heap), -sum(p.rank for p in heap)
    while heap[0].rank < 0 and max(np.square(total).sum(0).max(), squares) > tolerance**2:
        worst = heapq.heappop(heap)
        total, squares = total - worst.errors, squares + worst.rank
        for panel in halves(worst.start, worst.stop):
            heapq.heappush(heap, panel)
            total, squares = total + panel.errors, squares - panel.rank
    # The first and last readings are always points, so that the points span the trace.
    picks = np.unique(np.concatenate([[0, len(times) - 1], *(panel.picks for panel in heap)]))
    weights = np.zeros((len(summary), len(picks)))
    for panel in heap:
        weights[:, np.searchsorted(picks, panel.picks)] = panel.weights
    return Quadrature(picks, weights)


def _interpolation(times: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A panel's points, and its readings × points. None if its times are too uneven for them."""
    count, span = len(times), times[-1] - times[0]
    if count <= len(_NODES) + 2:
        return np.arange(count), np.eye(count)
    if not span:
        return np.zeros(1, int), np.ones((count, 1))
    shares = (times - times[0]) / span
    picks = np.interp(_NODES, shares, np.arange(count)).round().astype(int)
    if not np.diff(shares[picks]).min() > 1e-3:
        return None
    powers = np.vander(2 * shares - 1, len(_NODES))
    shapes = powers @ np.linalg.inv(powers[picks])
    return (picks, shapes) if np.abs(shapes).sum(1).max() <= _MOST_GAIN else None
