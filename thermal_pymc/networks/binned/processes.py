"""A random process's covariance with weighted sums of readings, at a cost linear in the readings.

With r the time between two readings over the process's length, the correlation is

    exp(−r)                      if it is rough (exponential)
    (1 + r + r² / 3) exp(−r)     if it is smooth (Matérn 5/2), where r is also multiplied by √5

Both are made of the sums sₚ = Σⱼ wⱼ rⱼᵖ exp(−rⱼ) over the readings so far. A step d later,

    s₀ → s₀ e,    s₁ → (s₁ + d s₀) e,    s₂ → (s₂ + 2 d s₁ + d² s₀) e,    e = exp(−d)

so one pass in each direction gives the covariance exactly, with no readings × readings matrix.
"""

import numba
import numpy as np


def covariance_with_sums(
    at: np.ndarray, times: np.ndarray, weights: np.ndarray, length: float, is_smooth: bool = False
) -> np.ndarray:
    """`at` × sums, for a process of unit variance. `weights` is `times` × sums."""
    clock = np.r_[times, at] * ((5**0.5 if is_smooth else 1.0) / length)
    order = np.argsort(clock, kind="stable")
    covariance = np.zeros((len(at), weights.shape[1]))
    for direction in (order, order[::-1].copy()):
        _add_pass(clock, direction, np.ascontiguousarray(weights), float(is_smooth), covariance)
    return covariance


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _add_pass(
    clock: np.ndarray, order: np.ndarray, weights: np.ndarray, smooth: float, covariance: np.ndarray
) -> None:
    """Adds what comes from the readings that `order` meets first. They lead in `clock`."""
    readings, count = weights.shape
    s0, s1, s2 = np.zeros(count), np.zeros(count), np.zeros(count)
    now = clock[order[0]]
    for event in order:
        step, now = abs(clock[event] - now), clock[event]
        if step > 0:
            left = np.exp(-step)
            for k in range(count):
                s2[k] = (s2[k] + step * (2 * s1[k] + step * s0[k])) * left
                s1[k] = (s1[k] + step * s0[k]) * left
                s0[k] *= left
        if event < readings:
            for k in range(count):
                s0[k] += weights[event, k]
        else:
            for k in range(count):
                covariance[event - readings, k] += s0[k] + smooth * (s1[k] + s2[k] / 3)
