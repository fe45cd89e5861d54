"""A user's function or program as something to call, and whether to call it at every draw."""

import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.simulators.called import Called
from thermal_pymc.models.simulators.command import Command
from thermal_pymc.models.simulators.loaded import Loaded, OnGrid
from thermal_pymc.study.simulator import Simulator


def callable_of(model: Simulator, times: Any = None) -> Callable[..., Any]:
    """A function of the model's inputs alone. `times` replace the stated ones, if it takes them."""
    keys, function = model.keys, _unbound(model)
    if takes_times(model, function):
        asked = np.asarray(model.times if times is None else times, float)
        function = OnGrid(function, _axis_argument(model), asked)
    if not model.load.histories:
        return function
    if keys.kind == "pytensor" and model.load.named:
        raise InputError("a pytensor model's histories must be numbers; scale them in the function")
    return Loaded(function, model.load, tuple(model.input_names))


def takes_times(model: Simulator, function: Any = None) -> bool:
    """Whether the function has an argument `times`, or `positions`, that the study can give."""
    name = _axis_argument(model)
    if model.keys.kind != "python" or model.times is None or name in model.inputs:
        return False
    argument = inspect.signature(function or _unbound(model)).parameters.get(name)
    if argument is None:
        return False
    # A default that differs from the stated times is in some other unit, or means something else.
    default = argument.default
    if default is None or default is argument.empty:
        return True
    return np.shape(default) == np.shape(model.times) and np.allclose(default, model.times)


def called(model: Simulator, priors: Mapping[str, Any], times: Any = None) -> Called:
    """The model, called directly. `priors` has each input's value or prior."""
    spreads = {name: prior.sd for name, prior in priors.items() if isinstance(prior, Prior)}
    stated = model.times if times is None else times
    labels = None if stated is None else np.asarray(stated, float)
    return Called(callable_of(model, times), model, labels, model.keys.sensors, spreads)


def repeats_itself(model: Called, design: pd.DataFrame) -> bool:
    """Whether two calls agree, at the first row of `design` where the function works."""
    failure = "it gave NaN, or nothing"
    for inputs in design.to_dict("records"):
        try:
            first, second = model.run(inputs).values, model.run(inputs).values
        except InputError:
            raise
        except (Exception, SystemExit) as error:  # users' code may fail in any way
            failure = f"{type(error).__name__}: {error}"
            continue
        if np.isfinite(first).any():
            is_alike = first.shape == second.shape
            return is_alike and np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
    raise InputError(f"every call of the simulator failed; the last: {failure}")


def _axis_argument(model: Simulator) -> str:
    return f"{model.axis[0]}s"


def _unbound(model: Simulator) -> Any:
    keys = model.keys
    if keys.kind == "command" and keys.command and keys.output_file:
        files = keys.output_file, keys.template, keys.input_file, model.folder
        return Command(keys.command, *files, model.unit, model.axis[1])
    if not isinstance(keys.function, str):
        return keys.function
    file, name = model.files[-1].resolve(), keys.function.rpartition(":")[2]
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # as Python does for a script, so its own imports work
    try:
        names = runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"{file} fails to load: {error!r}; correct it") from error
    if name not in names:
        functions = [key for key, value in names.items() if callable(value)]
        raise InputError(f"{file} has no function {name!r}; {suggestion(name, functions)}")
    return names[name]


def check_uses(model: Simulator, priors: Mapping[str, Any]) -> None:
    """Refuses a program whose deck lacks an input that varies, or a history."""
    if model.keys.kind == "command":
        varied = [n for n in model.input_names if isinstance(priors.get(n), Prior)]
        _unbound(model).check_uses([*varied, *dict(model.load.histories)])
