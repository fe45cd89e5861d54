"""The limits that a design must stay between, and where, when and in what conditions it must."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.physics.description import History, histories_of
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.extreme_place import is_front_the_extreme, joints_at
from thermal_pymc.study.reader import Reader
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.slots import is_name

ANYWHERE = "anywhere"
# These are shares of a window. They crowd its start, since a heated face rises as √t.
_PEAK_TIMES = np.linspace(0, 1, 121) ** 2
_PLACES_FOR_A_PEAK = 401
_MOST_CORNERS, _MOST_FOLLOWED = 500, 8


@dataclass(frozen=True)
class Requirement:
    """The chance of passing either limit should be under `probability`.

    Attributes
    ----------
    limit, lower_limit
        One that is not stated is infinite.
    conditions
        Its sensors are the places, and its times span the window.
    window
        The first and the last time, which are the same for a single `time`. For a model along
        positions they are positions.
    is_anywhere
        Whether every depth counts. The sensors of `conditions` are then only the two faces.
    joints
        For each sensor on a contact resistance, its number and the next layer's. Both sides count.
    """

    limit: float
    probability: float | None
    conditions: Experiment
    lower_limit: float
    window: tuple[float, float]
    is_anywhere: bool = False
    joints: tuple[tuple[int, int], ...] = ()

    @property
    def sides(self) -> list[int]:
        """+1 if there is an upper limit, and −1 if there is a lower one."""
        return _sides(self.limit, self.lower_limit)

    def limit_on(self, side: Any) -> np.ndarray:
        return np.where(side > 0, self.limit, self.lower_limit)


def read_requirement(reader: Reader, section: schema.ComplianceSection) -> Requirement:
    model = reader.inputs.model
    with at_place("compliance"):
        lower_limit, limit = _limits(section, reader.instruments.unit)
        sensors, times = _sensors(model.sensors, section), _times(reader, section)
    start, end = window = float(times[0]), float(times[-1])
    has_time = reader.instruments.has_time
    # At time zero nothing has happened yet, and a simulator need not have an output there.
    times = times[times > 0] if has_time else times
    conditions = reader.conditions("compliance", section.inputs, sensors, times)
    is_anywhere = section.depth == ANYWHERE and model.sensors is None
    if section.depth is None and model.sensors is None:
        is_anywhere = not all(
            is_front_the_extreme(model, conditions, side, is_from_the_start=start == 0)
            for side in _sides(limit, lower_limit)
        )
    if is_anywhere:
        faces = {"front face": 0.0, "back face": model.deepest(conditions.nominal)}
        sensors = {name: schema.SensorSection(depth=depth) for name, depth in faces.items()}
        conditions = reader.conditions("compliance", section.inputs, sensors, times)
    if has_time and start < end:
        histories = [history for _, history in conditions.load.histories]
        if isinstance(model, Wall):
            histories += histories_of(*model.parts[0], *model.parts[1])
        features = np.hstack([0, *(_features(each, conditions, window) for each in histories)])
        conditions = conditions.at(
            np.union1d(times, features[(features > start) & (features < end)])
        )
    elif start < end:
        # The hottest place may lie between the stated positions.
        conditions = conditions.at(np.union1d(times, np.linspace(start, end, _PLACES_FOR_A_PEAK)))
    joints = () if is_anywhere else joints_at(model, conditions)
    return Requirement(
        limit, section.requirement, conditions, lower_limit, window, is_anywhere, joints
    )


def values_of(history: History, inputs: dict[str, float]) -> np.ndarray:
    """At each of its times, before its factors, which do not change its shape."""
    return np.array([inputs[slot] if isinstance(slot, str) else slot for slot in history.values])


def _sides(limit: float, lower_limit: float) -> list[int]:
    return [side for side, each in ((1, limit), (-1, lower_limit)) if np.isfinite(each)]


def _limits(section: schema.ComplianceSection, unit: str) -> tuple[float, float]:
    if section.limit is None and section.lower_limit is None:
        raise InputError("`limit` is missing; give it, or `lower_limit`, or both")
    upper = np.inf if section.limit is None else magnitude(section.limit, unit)
    lower = -np.inf if section.lower_limit is None else magnitude(section.lower_limit, unit)
    if not lower < upper:
        raise InputError(f"`lower_limit`, {lower:g}, must be under `limit`, {upper:g}")
    if np.isinf([lower, upper]).all():
        raise InputError("an infinite limit cannot be passed; give a temperature")
    return lower, upper


def _sensors(
    named: Sequence[str] | None, section: schema.ComplianceSection
) -> dict[str, schema.SensorSection]:
    """A sensor for each place that is listed. `named` are the model's own, if it has any."""
    for key in ("depth", "sensor"):
        if getattr(section, key) == []:
            raise InputError(f"`{key}` is an empty list; give at least one")
    depths: list[Any] = section.depth if isinstance(section.depth, list) else [section.depth]
    if ANYWHERE in depths and (section.depth != ANYWHERE or section.sensor is not None):
        raise InputError(f'depth = "{ANYWHERE}" covers every place; give it alone, with no list')
    if named is None:
        if section.sensor is not None:
            raise InputError("this model takes a `depth`; remove `sensor`")
        if section.depth in (None, ANYWHERE):
            depths = [0.0]
        if len(depths) == 1:
            return {"compliance": schema.SensorSection(depth=depths[0])}
        labels = (depth if is_name(depth) else f"{magnitude(depth, 'm')} m" for depth in depths)
        pairs = zip(labels, depths, strict=True)
        return {f"depth {label}": schema.SensorSection(depth=depth) for label, depth in pairs}
    if section.depth not in (None, ANYWHERE):
        raise InputError("this model's sensors have names, not depths; remove `depth`")
    if section.sensor is None and section.depth is None and len(named) != 1:
        raise InputError(
            f'name the `sensor`, one of {", ".join(named[:20])}, or give depth = "{ANYWHERE}"'
        )
    asked = [section.sensor] if isinstance(section.sensor, str) else section.sensor or named
    return {name: schema.SensorSection() for name in asked}


def _times(reader: Reader, section: schema.ComplianceSection) -> np.ndarray:
    """In order, from the start of the window to its end."""
    model, unit = reader.inputs.model, reader.instruments.time_unit
    written = [time for time in (section.time, section.peak_until) if time is not None]
    if isinstance(model, Simulator) and (positions := model.keys.positions):
        if written or section.peak_from is not None:
            raise InputError("this model has no time; give a `position`, or none for the hottest")
        asked = section.position
        return np.sort(positions) if asked is None else np.array([magnitude(asked, unit)])
    if section.position is not None:
        raise InputError("`position` needs a model with `positions`; give a `time`")
    if section.peak_from is not None and section.peak_until is None:
        raise InputError("`peak_from` starts a window; give `peak_until` for its end, not `time`")
    if len(written) != 1 or not (end := magnitude(written[0], unit)) > 0:
        raise InputError("give one positive `time`, or `peak_until` for the peak up to then")
    if section.peak_until is None:
        return np.array([end])
    start = 0.0 if section.peak_from is None else magnitude(section.peak_from, unit)
    if not 0 <= start < end:
        raise InputError(f"`peak_from`, {start:g}, must be from 0 to under `peak_until`, {end:g}")
    return np.append(start + (end - start) * _PEAK_TIMES[:-1], end)


def _features(history: History, conditions: Experiment, window: tuple[float, float]) -> np.ndarray:
    """The times of a history's corners, and some after the sharpest of them.

    A face peaks at or just before a corner. At depth the peak comes later, by a delay that may
    have any size, so each sharp corner is followed at delays that double.
    """
    (start, end), times = window, np.array(history.times)
    if len(times) < 2:
        return times
    changes = np.r_[0, np.diff(values_of(history, conditions.nominal)), 0]
    sharpness = np.where(times < end, abs(np.diff(changes)), 0)
    sharpest = np.argsort(-sharpness, kind="stable")
    # A corner that is a tenth as sharp as the sharpest needs no times of its own.
    followed = sharpest[sharpness[sharpest] > 0.1 * sharpness.max()][:_MOST_FOLLOWED]
    found, distinct = [times[sharpest[:_MOST_CORNERS]]], np.union1d(times, 0.0)
    for corner in np.unique(times[followed]):
        if len(earlier := distinct[distinct < corner]):
            delays = (corner - earlier[-1]) * 2.0 ** np.arange(-1, 40)
            found.append(corner + delays[delays < (end - start) / 60])
    return np.concatenate(found)
