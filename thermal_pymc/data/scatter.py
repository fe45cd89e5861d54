"""How noisy a trace is, and how finely it was recorded, going by its readings alone."""

import math

import numpy as np

_MEDIAN_OF_HALF_NORMAL = 0.6745
_DIGITS = 4  # Differences smaller than this many decimals are those of floating point.


def wiggles(times: np.ndarray, values: np.ndarray, order: int = 3) -> np.ndarray:
    """What a parabola leaves of each four readings in a row: three fewer values than readings.

    Each is a third divided difference, Σ wⱼ yⱼ with wⱼ = 1 / Πₖ (tⱼ − tₖ), over the length of w.
    Under independent noise it then has the noise's own standard deviation. A higher `order` takes
    more readings, and leaves less of a smooth curve.
    """
    count = max(len(times) - order, 0)
    total, squares = np.zeros((2, count))
    for j in range(order + 1):
        apart = (times[j : j + count] - times[k : k + count] for k in range(order + 1) if k != j)
        weight = 1 / math.prod(apart)
        total += weight * values[j : j + count]
        squares += weight**2
    return total / np.sqrt(squares)


def robust_sd(deviations: np.ndarray) -> np.ndarray:
    """The standard deviation along the last axis, which a minority of wild values cannot move."""
    return np.median(abs(deviations), axis=-1) / _MEDIAN_OF_HALF_NORMAL


def scatter(times: np.ndarray, values: np.ndarray) -> float:
    """The standard deviation of a trace's noise. It is zero if there are under four readings."""
    return float(robust_sd(wiggles(times, values))) if len(times) > 3 else 0.0


def resolution(values: np.ndarray) -> float:
    """The step to which readings were rounded, or zero if they show none."""
    steps = np.diff(values)
    moves = abs(steps).round(_DIGITS)
    if not moves.any():
        return 0.0
    smallest = moves[moves > 0].min()
    found = np.gcd.reduce(np.rint(np.minimum(moves, 1e9) * 10**_DIGITS).astype(int)) / 10**_DIGITS
    # A change of unit hides the common divisor. Readings, or steps, that often repeat show it too.
    for changes in (moves, abs(np.diff(steps)).round(_DIGITS)):
        if changes.any() and np.mean(changes == 0) > 0.2:
            found = max(found, min(changes[changes > 0].min(), smallest))
    # A flat trace with a fault has one step, which is the fault's and not the logger's.
    has_levels = len(np.unique(values[:: len(values) // 1000 + 1])) >= 5
    return float(min(found, 5.0 if has_levels else 1.0))


def windows(centres: np.ndarray, width: int, count: int) -> np.ndarray:
    """Centres × `width` indices about each centre, moved inward to stay within `count`."""
    width = min(width, count)
    return np.clip(centres - width // 2, 0, count - width)[:, None] + np.arange(width)
