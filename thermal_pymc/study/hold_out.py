"""Readings that a calibration predicts, and does not see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment


def with_hold_out(
    experiments: Sequence[Experiment], section: schema.HoldOutSection, time_unit: str
) -> list[Experiment]:
    """The experiments, with the readings that a calibration is not to see marked."""
    sensors = {name: None for experiment in experiments for name in experiment.sensors}
    names = [experiment.name for experiment in experiments]
    for asked, known in ((section.sensors, sensors), (section.experiments, names)):
        for name in asked:
            if name not in known:
                raise InputError(f"there is no {name!r}; {suggestion(name, known)}")
    after = np.inf if section.after is None else magnitude(section.after, time_unit)
    marked = []
    for experiment in experiments:
        readings = experiment.readings
        held = (readings.time.values > after) | pd.Index(readings.sensor.values).isin(
            section.sensors
        )
        held |= experiment.name in section.experiments
        marked.append(
            replace(experiment, readings=readings.assign_coords(held_out=("reading", held)))
        )
    every = np.concatenate([experiment.held_out for experiment in marked])
    if every.all() or not every.any():
        raise InputError(f"it holds out {'every' if every.all() else 'no'} reading; correct it")
    return marked
