"""A sensor that follows the temperature with a first-order lag, and its adjoint.

    τ dy/dt = T − y,    y = T at the first time of the grid

T is straight between the grid's times, so the shortfall e = y − T is exact. A time u after grid
point i, where T has the slope s:

    e = eᵢ E − s τ (1 − E),    E = exp(−u / τ)

With τ = 0 this is linear interpolation. Before the grid T is held, and after it T goes on straight.
"""

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_SHORTEST_LAG = 1e-100  # stands for zero, without dividing by it


@_compiled
def _shortfalls(tau: float, true: np.ndarray, grid: np.ndarray) -> np.ndarray:
    shortfalls = np.zeros(len(grid))
    for i in range(len(grid) - 1):
        length = grid[i + 1] - grid[i]
        slope, faded = (true[i + 1] - true[i]) / length, -np.expm1(-length / tau)
        shortfalls[i + 1] = shortfalls[i] * (1 - faded) - slope * tau * faded
    return shortfalls


@_compiled
def _interval(grid: np.ndarray, time: float) -> tuple[int, float]:
    """The grid point before `time`, and how long before."""
    i = min(max(int(np.searchsorted(grid, time)) - 1, 0), len(grid) - 2)
    return i, max(time - grid[i], 0.0)


@_compiled
def lagged(rows: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """What the sensor shows. Each row holds τ, T at each time of `grid`, and the times to read."""
    size = len(grid)
    shown = np.empty((len(rows), rows.shape[1] - 1 - size))
    for n in range(len(rows)):
        tau, true, times = (
            max(rows[n, 0], _SHORTEST_LAG),
            rows[n, 1 : 1 + size],
            rows[n, 1 + size :],
        )
        shortfalls = _shortfalls(tau, true, grid)
        for r in range(len(times)):
            i, since = _interval(grid, times[r])
            slope, faded = (
                (true[i + 1] - true[i]) / (grid[i + 1] - grid[i]),
                -np.expm1(-since / tau),
            )
            shown[n, r] = true[i] + slope * (since - tau * faded) + shortfalls[i] * (1 - faded)
    return shown


@_compiled
def lagged_adjoint(rows: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The gradient of `lagged`, for rows that also end with a cotangent for each reading."""
    size = len(grid)
    count = (rows.shape[1] - 1 - size) // 2
    gradient = np.zeros((len(rows), 1 + size + count))
    for n in range(len(rows)):
        tau, true = max(rows[n, 0], _SHORTEST_LAG), rows[n, 1 : 1 + size]
        times, cotangents = rows[n, 1 + size : 1 + size + count], rows[n, 1 + size + count :]
        shortfalls = _shortfalls(tau, true, grid)
        of_true, of_times = gradient[n, 1 : 1 + size], gradient[n, 1 + size :]
        of_shortfalls = np.zeros(size)
        # The readings come first. Then each step of the recursion is undone, from the last: it
        # has the same form as a reading at the step's end, less the temperature there.
        for r in range(count + size - 1):
            if r < count:
                i, since = _interval(grid, times[r])
                pull = cotangents[r]
            else:
                i = count + size - 2 - r
                since, pull = grid[i + 1] - grid[i], of_shortfalls[i + 1]
                of_true[i + 1] -= pull
            length = grid[i + 1] - grid[i]
            slope, faded = (true[i + 1] - true[i]) / length, -np.expm1(-since / tau)
            left, of_slope = 1 - faded, pull * (since - tau * faded)
            of_true[i] += pull - of_slope / length
            of_true[i + 1] += of_slope / length
            of_shortfalls[i] += pull * left
            transient = (shortfalls[i] / tau + slope) * left
            gradient[n, 0] += pull * (transient * since / tau - slope * faded)
            if r < count and since > 0:
                of_times[r] = pull * (slope - transient)
    return gradient
