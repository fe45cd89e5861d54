"""Whether a calibration of one study can stand for that of another."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from thermal_pymc.errors import InputError
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.study import Study


def require_same_basis(study: Study, calibrated: Study) -> None:
    """The two may differ in the questions that they ask, but not in what those rest on."""
    ours, theirs = _basis(study), _basis(calibrated)
    if differing := [part for part in ours if not _is_same(ours[part], theirs[part])]:
        raise InputError(
            f"the calibration is of another study, which differs in its {', '.join(differing)}; "
            "calibrate this study, or leave the calibration out"
        )


def _basis(study: Study) -> dict[str, Any]:
    """What was read is compared where it can be, since a file may change under the same name."""
    model: Any = study.model
    if isinstance(model, Simulator):
        # The budget of runs is no part of the model, and raising it is a remedy for no verdict.
        keys = {name: value for name, value in model.keys if name != "runs"}
        model = keys, model.table, [file.read_bytes() for file in model.files]
    experiments = [
        (
            each.inputs,
            each.load,
            each.measured,
            # An unknown noise is named after what is held out, which is the calibration's affair.
            {name: vars(sensor) | {"noise": None} for name, sensor in each.sensors.items()},
            each.table.drop(columns=["experiment", "held_out"]),
        )
        for each in study.experiments
    ]
    return {
        "model": (model, study.temperature_unit),
        "inputs": study.keys.inputs,
        "experiments": experiments,
        "correlations": {frozenset(each.inputs): each for each in study.correlations},
        "material tests": study.materials,
        "errors": {name: term for name, term in study.keys.errors.items() if name != "joint_time"},
    }


def _is_same(first: Any, second: Any) -> bool:
    """Equality that looks inside containers, tables and arrays."""
    if first is second:
        return True
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_is_same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if type(first) is not type(second):
        return bool(np.isscalar(first) and np.isscalar(second) and first == second)
    if isinstance(first, pd.DataFrame | pd.Series | xr.DataArray | xr.Dataset):
        return bool(first.equals(second))
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    if isinstance(first, BaseModel):
        return _is_same(dict(first), dict(second))
    if is_dataclass(first):
        names = [field.name for field in fields(first) if field.compare]
        return all(_is_same(getattr(first, name), getattr(second, name)) for name in names)
    return bool(first == second or (first != first and second != second))  # NaN matches NaN
