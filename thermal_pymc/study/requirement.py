"""The limit that a design must stay under, and the conditions in which it must."""

from dataclasses import dataclass, replace

import numpy as np

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.physics.description import histories_of
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.simulator import Simulator

_PEAK_TIMES = np.linspace(0, 1, 121)[1:] ** 2
_PLACES_FOR_A_PEAK = 401


@dataclass(frozen=True)
class Requirement:
    """The chance of exceeding `limit` at any time of `conditions` should be under `probability`."""

    limit: float
    probability: float | None
    conditions: Experiment
    lower_limit: float = -np.inf


def read_requirement(reader: Reader, section: schema.ComplianceSection) -> Requirement:
    model = reader.inputs.model
    with at_place("compliance"):
        if section.sensor is not None and model.sensors is None:
            raise InputError("this model takes a `depth`, 0 by default; remove `sensor`")
        if section.sensor is None and model.sensors is not None and len(model.sensors) != 1:
            raise InputError(f"name the `sensor`, one of {', '.join(model.sensors[:20])}")
        times = _times(reader, section)
        limit = magnitude(section.limit, reader.instruments.unit)
    name = section.sensor or (model.sensors[0] if model.sensors else "compliance")
    is_face = section.depth is None and model.sensors is None
    sensors = {name: schema.SensorSection(depth=0.0 if is_face else section.depth)}
    conditions = reader.conditions("compliance", section.inputs, sensors, times)
    if section.peak_until is not None:
        # A peak is sharp where a load stops.
        histories = [history for _, history in conditions.load.histories]
        if isinstance(model, Wall):
            histories += histories_of(*model.parts[0], *model.parts[1])
        corners = np.hstack([0, *(history.times for history in histories)])
        times = np.union1d(times, corners[(corners > 0) & (corners < times[-1])])
        conditions = conditions.at(times)
    requirement = Requirement(limit, section.requirement, conditions)
    is_along_positions = not reader.instruments.has_time and len(times) > 1
    return _between_positions(requirement) if is_along_positions else requirement


def _times(reader: Reader, section: schema.ComplianceSection) -> np.ndarray:
    model, unit = reader.inputs.model, reader.instruments.time_unit
    written = [time for time in (section.time, section.peak_until) if time is not None]
    if isinstance(model, Simulator) and (positions := model.keys.positions):
        if written:
            raise InputError("this model has no time; give a `position`, or none for the hottest")
        asked = section.position
        return np.sort(positions) if asked is None else np.array([magnitude(asked, unit)])
    if section.position is not None:
        raise InputError("`position` needs a model with `positions`; give a `time`")
    if len(written) != 1 or not (end := magnitude(written[0], unit)) > 0:
        raise InputError("give one positive `time`, or `peak_until` for the peak up to then")
    return end * (np.ones(1) if section.peak_until is None else _PEAK_TIMES)


def _between_positions(requirement: Requirement) -> Requirement:
    """The hottest place may lie between the stated positions."""
    stated = requirement.conditions.table.time.to_numpy()
    places = np.union1d(stated, np.linspace(stated.min(), stated.max(), _PLACES_FOR_A_PEAK))
    return replace(requirement, conditions=requirement.conditions.at(places))
