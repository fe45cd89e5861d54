"""Which time steps to cut, once a solution has been found to err."""

from collections.abc import Callable, Mapping

import numpy as np

from thermal_pymc.models.builtin.checks import LEAST_RISE, Target
from thermal_pymc.physics.curves import GAMMA

# A step answers for an error itself if this share of what is allowed arises between its ends.
_OWN_SHARE = 0.5
# Cutting a step leaves a quarter of its bend, so one with less of the worst blame can wait.
_LEAST_BLAME = 0.2


def steps_to_cut(
    steps: np.ndarray,
    target: Target,
    errors: np.ndarray,
    allowed: float,
    states_at: Callable[[Mapping[str, float]], np.ndarray],
) -> np.ndarray:
    """The numbers of the steps that are most to blame for `errors` over what is `allowed`.

    An error that comes and goes within one step is that step's own: it is too long to interpolate
    across, or strides over a feature. Any other error was left behind by the steps before it.
    """
    failing = target.checks.time[np.abs(errors) >= allowed]
    holders = _holders(steps, failing)
    is_own = _within_steps(steps, target, errors)[holders] > _OWN_SHARE * allowed
    if is_own.all():
        return np.unique(holders)
    blame = _left_behind(steps, states_at(target.checks.inputs), failing[~is_own])
    worst_fifth = np.argsort(-blame)[: len(blame) // 5 + 1]
    guilty = worst_fifth[blame[worst_fifth] >= _LEAST_BLAME * blame.max()]
    return np.union1d(holders[is_own], guilty)


def _holders(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The number of the step that each time lies in, or ends."""
    return (np.searchsorted(steps, times) - 1).clip(0, len(steps) - 2)


def _within_steps(steps: np.ndarray, target: Target, errors: np.ndarray) -> np.ndarray:
    """For each step, how far the error strays from the line between its values at the two ends."""
    times, largest = target.checks.between, np.zeros(len(steps) - 1)
    if not len(times):
        return largest
    holders = _holders(steps, times)
    for trace in target.checks.traces(errors):
        chords = np.interp(times, steps, np.interp(steps, times, trace))
        np.maximum.at(largest, holders, np.abs(trace - chords))
    return largest


def _left_behind(steps: np.ndarray, states: np.ndarray, failing: np.ndarray) -> np.ndarray:
    """For each step, a rough measure of the error that it leaves at the `failing` times.

        blame = bend × √(length / (length + wait))

    A step errs where the temperatures bend. Like a pulse of heat, that error then fades as 1/√t
    during the wait from the end of the step to the next of those times.
    """
    starts, ends, lengths = steps[:-1], steps[1:], np.diff(steps)
    if not len(states):  # The solver fails, but only after the last reading.
        return lengths * (starts < failing.max())
    # With infinity as the last of these, a step that none follows gets no blame.
    failing = np.unique(np.r_[failing, np.inf])
    waits = np.maximum(failing[np.searchsorted(failing, starts, "right")] - ends, 0)
    return _bends(states) * np.sqrt(lengths / (lengths + waits))


def _bends(states: np.ndarray) -> np.ndarray:
    """For each step, how far its first stage lies off its chord, over the range of temperatures.

    The first stage is a share γ of the way through the step, so at the node where it is largest

        bend = |T_stage − (1 − γ) T_start − γ T_end|
    """
    starts, stages, ends = states[:-1:2], states[1::2], states[2::2]  # Each is steps × nodes.
    off_chord = stages - (1 - GAMMA) * starts - GAMMA * ends
    return np.abs(off_chord).max(1) / max(np.ptp(states), LEAST_RISE)
