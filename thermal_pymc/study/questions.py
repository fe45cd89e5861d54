"""What a study asks beyond its per-reading factors, and its material tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.physics.description import histories_of
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment, Sensor
from thermal_pymc.study.measurement import MeasurementError, Size
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.wall import MATERIAL_UNITS

_PEAK_TIMES = np.linspace(0, 1, 121)[1:] ** 2


@dataclass(frozen=True)
class MaterialTests:
    """Measurements of one property, each on a specimen of its own."""

    name: str
    layer: int
    unit: str
    temperatures: np.ndarray
    values: np.ndarray
    sigma: np.ndarray


@dataclass(frozen=True)
class Requirement:
    """The chance of exceeding `limit` at any time of `conditions` should be under `probability`."""

    limit: float
    probability: float | None
    conditions: Experiment


def material_tests(reader: Reader, section: schema.MaterialSection) -> Iterator[MaterialTests]:
    table = reader.table(section)
    units = {name: spec.unit for name, spec in reader.model.inputs.items()}
    if isinstance(reader.model, Wall):
        units = MATERIAL_UNITS
        if section.layer > len(reader.model.layers):
            raise InputError(f"layer: the wall has only {len(reader.model.layers)}; correct it")
    if unused := section.sigma.keys() - section.columns.keys():
        raise InputError(f"sigma names {unused.pop()!r}, which `columns` does not; correct it")
    for name, column in section.columns.items():
        if name not in units:
            raise InputError(f"the model has no property {name!r}; {suggestion(name, units)}")
        values = table.numbers(column, units[name] or None).dropna()
        temperatures = table.numbers(section.temperature, reader.unit)[values.index]
        if values.empty or temperatures.isna().any():
            raise InputError(f"{table.source}: each {column!r} needs a temperature; fill them in")
        sigma = Size.parse(section.sigma.get(name, 0.0), units[name]).of(values) + 0 * values
        arrays = (series.to_numpy() for series in (temperatures, values, sigma))
        yield MaterialTests(name, section.layer - 1, units[name], *arrays)


def requirement(reader: Reader, section: schema.ComplianceSection) -> Requirement:
    inputs, own = reader.inputs(section.inputs, None, "compliance")
    with at_place("compliance"):
        written = [time for time in (section.time, section.peak_until) if time is not None]
        if len(written) != 1 or not (end := magnitude(written[0], reader.time_unit)) > 0:
            raise InputError("give one positive `time`, or `peak_until` for the peak up to then")
        times = end * (np.ones(1) if section.peak_until is None else _PEAK_TIMES)
        if section.peak_until is not None and isinstance(wall := reader.model, Wall):
            # A peak is sharp where a flux stops.
            knots = np.hstack([0, *(h.times for h in histories_of(*wall.parts[0], *wall.parts[1]))])
            times = np.union1d(times, knots[(knots > 0) & (knots < end)])
        if section.sensor is not None and reader.model.sensors is None:
            raise InputError("this model takes a `depth`, 0 by default; remove `sensor`")
        is_face = section.depth is None and reader.model.sensors is None
        place = reader.place(section.sensor, 0.0 if is_face else section.depth)
        name = section.sensor or f"{1000 * place:g} mm"
        coords = {"sensor": ("reading", [name] * len(times)), "time": ("reading", times)}
        readings = xr.DataArray(np.nan * times, coords, "reading")
        conditions = Experiment("compliance", inputs, {}, {}, readings, "", own, "application")
        nominal = conditions.nominal
        error = MeasurementError(Size(), origin=nominal.get("initial", 0.0))
        sensor = Sensor(name, reader.check_depth(place, nominal), error)
        limit = magnitude(section.limit, reader.unit)
    return Requirement(limit, section.requirement, replace(conditions, sensors={name: sensor}))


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
