"""How the normal probability along each line divides among bins of a function's value."""

import math

import numba
import numpy as np
from scipy.special import ndtr

_BIN = 0.125  # the width of a bin, in normal scores of the function's value


def edges_even_in_score(values: np.ndarray, weights: np.ndarray, reach: float) -> np.ndarray:
    """Bin edges at the weighted quantiles of evenly spaced normal scores, out to ± `reach`."""
    finite = np.isfinite(values)
    order = np.argsort(values[finite])
    values, weights = values[finite][order], weights[finite][order] / weights[finite].sum()
    # Each tail is summed from its own end, where rounding cannot swamp it.
    tails = ndtr(-np.arange(_BIN / 2, reach, _BIN))
    low = values[np.searchsorted(np.cumsum(weights), tails)]
    high = values[::-1][np.searchsorted(np.cumsum(weights[::-1]), tails)]
    edges = np.unique(np.concatenate([low, high, values[[0, -1]]]))
    # Bins narrower than rounding error would have no inside.
    margin = 1e-13 * np.abs(edges) + 1e-290
    edges = edges[np.diff(edges, prepend=-np.inf) > margin]
    lower_edges = edges[:-1] if len(edges) > 1 else edges
    return np.append(lower_edges, values[-1] + margin[-1])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def line_histograms(
    values: np.ndarray, along: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each line's probability in each bin, and its first moment along the line.

    The function has `values` at the distances `along`, both of shape (lines, nodes). `weights` has
    shape (lines,), and both results (lines, bins).

    Between two nodes the function is a monotone parabola, bent as the neighbouring nodes suggest:

        f(x) = f₀ + rise · ((1 − bend) x + bend x²),    0 ≤ x ≤ 1,  |bend| < 1

    The stretch is cut wherever f crosses an edge, and each piece's normal probability goes to its
    bin. A stretch with a value that is not finite goes to none.
    """
    lines, nodes = values.shape
    bins = len(edges) - 1
    mass, moment = np.zeros((lines, bins)), np.zeros((lines, bins))
    for line in range(lines):
        f = values[line]
        start = along[line, 0]  # where the next piece begins
        start_tail = _tail(start)
        current = 0  # the bin that it lies in
        for j in range(nodes - 1):
            while current < bins - 1 and edges[current + 1] <= f[j]:
                current += 1
            while current > 0 and edges[current] > f[j]:
                current -= 1
            rise = f[j + 1] - f[j]
            bend = 0.0
            if 0 < j < nodes - 2:
                bend = (f[j + 2] - f[j + 1] - f[j] + f[j - 1]) / (4 * rise)
                bend = min(max(bend, -0.99), 0.99) if np.isfinite(bend) else 0.0
            while True:
                onward = current + 1 if rise > 0 else current - 1
                edge = edges[max(current, onward)]
                passes_edge = edge < f[j + 1] if rise > 0 else edge > f[j + 1]
                crosses = passes_edge and 0 <= onward < bins
                end = along[line, j + 1]
                if crosses:
                    # Solve f(x) = edge, in the form that stays accurate as the bend vanishes.
                    share = (edge - f[j]) / rise
                    x = 2 * share / (1 - bend + math.sqrt((1 - bend) ** 2 + 4 * bend * share))
                    end = along[line, j] + x * (end - along[line, j])
                end_tail = _tail(end)
                if np.isfinite(rise):
                    piece = weights[line] * _normal_mass(start, start_tail, end, end_tail)
                    mass[line, current] += piece
                    moment[line, current] += piece * (start + end) / 2
                start, start_tail = end, end_tail
                if not (crosses and np.isfinite(rise)):
                    break
                current = onward
    return mass, moment


@numba.njit(cache=True, nogil=True)
def _tail(score: float) -> float:
    """Φ(−|score|), the smaller of the two tails."""
    return 0.5 * math.erfc(abs(score) / math.sqrt(2))


@numba.njit(cache=True, nogil=True)
def _normal_mass(a: float, tail_a: float, b: float, tail_b: float) -> float:
    """|Φ(b) − Φ(a)|, from the smaller tail at each of the two scores."""
    return abs(tail_a - tail_b) if a * b >= 0 else 1 - tail_a - tail_b
