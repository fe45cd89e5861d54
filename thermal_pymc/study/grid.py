"""The times or positions at which a function that takes them is called."""

from collections.abc import Mapping, Sequence

import numpy as np

from thermal_pymc.models.simulators.called import Called
from thermal_pymc.study.experiment import Experiment, thinned

# A function was found quick on its stated grid, so a long log must not multiply its work.
_MOST_ADDED = 1000
_FOR_A_LAG = np.linspace(0, 1, 401) ** 2
# Of the range of a trace. An adaptive solver's outputs move about this much with their times.
_SAME = 1e-5


def with_needed(stated: np.ndarray, conditions: Sequence[Experiment], has_time: bool) -> np.ndarray:
    """The stated grid, and the points within its span at which `conditions` read the model.

    The span is what keeps a reading out of a fit, so only a prediction may come before it.
    """
    grid = np.unique(stated)
    needed = np.unique(np.concatenate([each.readings.time.values for each in conditions]))
    sensors = [sensor for each in conditions for sensor in each.sensors.values()]
    if any(sensor.lag or sensor.start for sensor in sensors):
        # Such a sensor depends on the model between its readings too.
        end = needed[-1] - min(sensor.delays[0] for sensor in sensors)
        needed = np.union1d(needed, end * _FOR_A_LAG)
    is_prediction = all(np.isnan(each.readings.values).all() for each in conditions)
    first = min(grid[0], 0) if is_prediction and has_time else grid[0]
    needed = needed[(needed >= first) & (needed <= grid[-1])]
    # Points that differ only by rounding would give a time-stepping function a step of nothing.
    rounding, above = 1e-9 * np.abs(grid).max(), np.searchsorted(grid, needed)
    distance = np.minimum(grid[above] - needed, abs(needed - grid[np.maximum(above - 1, 0)]))
    added = needed[distance > rounding]
    added = added[np.diff(added, prepend=-np.inf) > rounding]
    return np.union1d(grid, added[thinned(len(added), _MOST_ADDED)])


def keeps_its_outputs(stated: Called, finer: Called, trials: Sequence[Mapping[str, float]]) -> bool:
    """Whether the added points leave the outputs on the stated grid as they were.

    They do not if the function assumes even steps, or starts its clock at the first point.
    """
    compared = 0
    for inputs in trials:
        if (before := stated.attempt(inputs)) is None or not np.isfinite(before.values).all():
            continue
        if (after := finer.attempt(inputs)) is None or not np.isfinite(after.values).all():
            return False
        for old, new in zip(before.values, after.values, strict=True):
            change = np.interp(before.times, after.times, new) - old
            if np.abs(change).max() > _SAME * np.ptp(old) + 1e-12 * np.abs(old).max():
                return False
        compared += 1
    return compared > 0
