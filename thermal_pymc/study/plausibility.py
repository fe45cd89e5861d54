"""Readings that cannot be right: dead sensors, and temperatures below absolute zero."""

import numpy as np
import pandas as pd

from thermal_pymc.data.table import Table
from thermal_pymc.errors import InputError
from thermal_pymc.physics.description import SCALES


def dead_sensors(rows: pd.DataFrame, initial: float) -> list[str]:
    """A sensor is dead if it never moves while others do, away from where the test began."""
    by_sensor = rows.groupby("sensor", sort=False, observed=True).value
    traces = by_sensor.agg(["min", "max", "count", "first"])
    is_stuck = (traces["min"] == traces["max"]) & (traces["count"] >= 10)
    if is_stuck.all():
        return []
    start = traces["first"][~is_stuck].median() if np.isnan(initial) else initial
    return list(traces.index[is_stuck & (abs(traces["min"] - start) > 5)])


def check_above_absolute_zero(rows: pd.DataFrame, unit: str, table: Table) -> None:
    if (frozen := rows.value < SCALES[unit].absolute_zero).any():
        raise InputError(
            f"{table.place(frozen.idxmax())}: {rows.value[frozen].iloc[0]:g} {unit} is below "
            "absolute zero; if it marks a missing reading, list it under `missing`"
        )
