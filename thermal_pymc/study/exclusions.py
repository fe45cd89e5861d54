"""The ranges of time that a study tells the reader to leave out."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError, at_place
from thermal_pymc.study.clock import TableClock
from thermal_pymc.study.schema import ExperimentSection, TimeRange


def excluded(rows: pd.DataFrame, section: ExperimentSection, clock: TableClock) -> np.ndarray:
    """Which of `rows`, with their columns sensor and time, lie in a range. Its ends count too."""
    is_excluded, times = np.zeros(len(rows), bool), rows.time.to_numpy()
    for place, sensor, (start, end) in _ranges(section):
        with at_place(place):
            first = -np.inf if start is None else clock.since_start("its start", start)
            last = np.inf if end is None else clock.since_start("its end", end)
            if last < first:
                raise InputError("it ends before it starts; write [start, end]")
            # The ends may have been converted from another unit, or read off a clock.
            slack = 1e-9 * np.nanmax(abs(times), initial=0)
            is_within = (times >= first - slack) & (times <= last + slack)
            # One range serves all the specimens of a table, and some may have ended before it.
            if not is_within.any() and section.specimen is None:
                raise InputError(
                    f"{clock.table.source} has no row in it; give times as that table has them"
                )
        is_excluded |= is_within if sensor is None else is_within & (rows.sensor == sensor).values
    return is_excluded


def _ranges(section: ExperimentSection) -> Iterator[tuple[str, str | None, TimeRange]]:
    """Each one's place in the study, its sensor unless it is for all of them, and its ends."""
    for index, ends in enumerate(section.exclude):
        yield f"exclude[{index}]", None, ends
    for name, sensor in section.sensors.items():
        for index, ends in enumerate(sensor.exclude):
            yield f"sensors.{name}.exclude[{index}]", name, ends
