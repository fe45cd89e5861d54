"""Readings that cannot be right: dead sensors, and temperatures in the wrong unit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from thermal_pymc.data.table import Table
from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.physics.description import SCALES

_FAR_FROM_START = 30  # kelvin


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
            "absolute zero; if it marks a missing reading, leave the cell empty"
        )


def check_start(
    rows: pd.DataFrame, model: ForwardModel, nominal: Mapping[str, float], unit: str, table: Table
) -> None:
    """A test that starts far from `initial` is usually in another unit."""
    initial = nominal["initial"]
    before = rows[rows.time < 0] if (rows.time < 0).any() else rows[rows.time == 0]
    if before.empty and isinstance(model, Slab):
        # Heating cannot cool a slab.
        before = rows[(rows.value - initial) * np.sign(nominal["q"]) < 0]
    start = before.value.median()
    if abs(start - initial) > _FAR_FROM_START * SCALES[unit].degrees_per_kelvin:
        raise InputError(
            f"{table.place(before.index[0])}: the test starts at {start:g} but `initial` is "
            f"{initial:g} {unit}; correct `initial` or `temperature_unit`, or put the "
            'readings\' unit in their header, as in "face (K)"'
        )
