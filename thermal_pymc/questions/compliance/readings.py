"""What the readings say against a finding that the design meets its requirement."""

import numpy as np
from scipy.special import ndtri

from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.requirement import Requirement

_FALSE_ALARMS = 0.01  # the most often that some held-out trace of a right model is too far off


def objections(calibration: Calibration, requirement: Requirement) -> list[str]:
    return _held_out_misses(calibration) + _read_over_the_limit(calibration, requirement)


def _held_out_misses(calibration: Calibration) -> list[str]:
    """The band misses most held-out readings, or one trace lies far outside it."""
    if not any(each.held_out.any() for each in calibration.study.experiments):
        return []
    held, level = calibration.bands[calibration.bands.held_out], calibration.level
    if held.empty:
        return []
    sd = (held.upper - held.lower) / (2 * ndtri((1 + level) / 2))
    squares = ((held.observed - held["mean"]) / sd) ** 2
    misses = squares.groupby([held.experiment, held.sensor], observed=True).mean() ** 0.5
    coverage = held.observed.between(held.lower, held.upper).mean()
    # A trace's errors may all be one error, so its RMS is judged as a single normal score.
    is_far_off = misses.max() > -ndtri(_FALSE_ALARMS / (2 * len(misses)))
    if not is_far_off and coverage >= level - 0.5:
        return []
    experiment, sensor = misses.idxmax()
    return [
        f"the held-out readings contradict the calibrated model: its {level:.0%} band holds "
        f"{coverage:.0%} of them, and {sensor!r} in {experiment!r} is off by {misses.max():.1f} sd"
    ]


def _read_over_the_limit(calibration: Calibration, requirement: Requirement) -> list[str]:
    """More of the specimens tested in the requirement's conditions failed than it allows."""
    study, conditions = calibration.study, requirement.conditions
    names = list(study.model.under(conditions.load).inputs)
    hottest = {
        each.name: reading
        for each in study.experiments
        if each.load == conditions.load
        and all(np.isclose(each.nominal[n], conditions.nominal[n], 1e-6, 0) for n in names)
        and (reading := _hottest_reading(each, conditions)) is not None
    }
    over = [name for name, reading in hottest.items() if reading > requirement.limit]
    if len(over) <= (requirement.probability or 1) * len(hottest):
        return []
    return [f"{over[0]!r} read {hottest[over[0]]:.4g}, over the limit, in these very conditions"]


def _hottest_reading(experiment: Experiment, conditions: Experiment) -> float | None:
    """At the place and the times of `conditions`. None if nothing was read there."""
    [place] = (sensor.depth for sensor in conditions.sensors.values())
    asked, read = conditions.table.time.to_numpy(), []
    for name, trace in experiment.traces.items():
        if np.isclose(experiment.sensors[name].depth, place):
            trace = trace.sort_values("time")
            read += trace.observed[trace.time.between(asked.min(), asked.max())].tolist()
            spanned = asked[(asked >= trace.time.min()) & (asked <= trace.time.max())]
            read += np.interp(spanned, trace.time, trace.observed).tolist()
    return max(read, default=None)
