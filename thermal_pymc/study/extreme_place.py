"""Where in a wall or a slab a limit could be passed, judged from its description alone."""

from collections.abc import Mapping
from itertools import accumulate
from math import isclose

import numpy as np

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import Face, History, Slot, histories_of
from thermal_pymc.study.experiment import Experiment

Inputs = Mapping[str, float | Prior]
_SCORES = np.array([-4.0, 4.0])  # between which a prior is taken to lie


def is_front_the_extreme(
    model: ForwardModel, conditions: Experiment, side: int, is_from_the_start: bool
) -> bool:
    """Whether no depth can be hotter than the front face or, if `side` is −1, colder.

    Without a source, the extreme since the start lies on a face, and so on the front unless the
    back drives that way. In a later window, heat must also never flow back towards the front.
    """
    front, back, inputs = Face(flux=History(("q",))), Face(), conditions.inputs
    if isinstance(model, Wall):
        wall = model.under(conditions.load)
        front, back = wall.front, wall.back
        if any(each.source or each.source_correction for each in wall.parts[0]):
            return False
    if np.any(side * _drives(back, inputs) > 0):
        return False
    if is_from_the_start:
        return True
    is_only_a_flux = front == Face(flux=front.flux)
    never_reverses = _is_steady(back) and (is_only_a_flux or _is_steady(front))
    return never_reverses and not np.any(side * _drives(front, inputs) < 0)


def joints_at(model: ForwardModel, conditions: Experiment) -> tuple[tuple[int, int], ...]:
    """For each sensor that lies on a contact resistance, its number and the next layer's."""
    if not isinstance(model, Wall):
        return ()
    nominal, slots = conditions.nominal, (layer.thickness for layer in model.layers[:-1])
    depths = list(accumulate(nominal[slot] if isinstance(slot, str) else slot for slot in slots))
    return tuple(
        (number, layer)
        for number, sensor in enumerate(conditions.sensors.values())
        for layer, depth in enumerate(depths, start=1)
        if model.layers[layer].contact_resistance and isclose(sensor.depth, depth, rel_tol=1e-6)
    )


def _drives(face: Face, inputs: Inputs) -> np.ndarray:
    """Numbers with every sign that its flux, or its temperatures less the initial one, can have."""
    drives = [_extremes(face.flux, inputs) if face.flux else np.zeros(1)]
    ambients = [pair[1] for pair in (face.convection, face.radiation) if pair]
    for history in filter(None, [face.temperature, *ambients]):
        if history.factors or set(history.values) != {"initial"}:
            drives.append(np.subtract.outer(_extremes(history, inputs), _ends("initial", inputs)))
    return np.concatenate(drives, axis=None)


def _extremes(history: History, inputs: Inputs) -> np.ndarray:
    values = np.concatenate([_ends(slot, inputs) for slot in set(history.values)])
    values = np.array([values.min(), values.max()])
    for factor in history.factors:
        values = np.outer(values, _ends(factor, inputs)).ravel()
    return values


def _ends(slot: Slot, inputs: Inputs) -> np.ndarray:
    value = inputs[slot] if isinstance(slot, str) else slot
    return value.at_scores(_SCORES) if isinstance(value, Prior) else np.array([value])


def _is_steady(face: Face) -> bool:
    return all(len(set(history.values)) == 1 for history in histories_of(face))
