"""Finished runs on disk, filed under the simulator that made them."""

import inspect
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from zipfile import BadZipFile

import joblib
import numpy as np
import pandas as pd

from thermal_pymc.models.simulators.command import Command


class Journal:
    """An edited simulator starts a new journal, so stale outputs are never served."""

    def __init__(self, folder: Path, simulator: Any, labels: Any) -> None:
        self._folder = folder / joblib.hash([_identity(simulator, set()), labels])[:12]
        self._folder.mkdir(parents=True, exist_ok=True)

    def load(self, inputs: dict[str, float]) -> pd.DataFrame | None:
        with (
            suppress(OSError, ValueError, EOFError, BadZipFile),
            np.load(self._file(inputs)) as run,
        ):
            trace = pd.DataFrame(run["values"], run["time"], run["sensor"].tolist())
            trace.attrs["seconds"] = float(run.get("seconds", np.nan))
            return trace
        return None

    def save(self, inputs: dict[str, float], trace: pd.DataFrame) -> None:
        unfinished = self._file(inputs).with_suffix(".partial")
        with unfinished.open("wb") as file:
            labels = {"time": trace.index.to_numpy(float), "sensor": np.array(trace.columns, str)}
            labels["seconds"] = np.array(trace.attrs["seconds"])
            np.savez(
                file, values=trace.to_numpy(), inputs=repr(inputs), allow_pickle=False, **labels
            )
        unfinished.replace(self._file(inputs))

    def _file(self, inputs: dict[str, float]) -> Path:
        return self._folder / f"{joblib.hash(repr(sorted(inputs.items())))}.npz"


def _identity(value: Any, seen: set[int]) -> Any:
    """A function's code, and that of the user's functions and values that it refers to."""
    if isinstance(value, Command):
        settings = [v for k, v in vars(value).items() if k != "folder"]
        return repr(settings), [file.read_bytes() for file in value.files]
    if isinstance(value, partial):
        return [_identity(part, seen) for part in (value.func, value.args, value.keywords)]
    if inspect.ismethod(value):
        return [_identity(part, seen) for part in (value.__func__, value.__self__)]
    if isinstance(value, ModuleType | type):
        with suppress(TypeError, OSError):
            if "site-packages" not in (file := inspect.getfile(value)):
                return Path(file).read_bytes()
        return value.__name__
    if inspect.isfunction(value):
        if id(value) in seen or "site-packages" in value.__code__.co_filename:
            return value.__qualname__
        seen.add(id(value))
        codes = [value.__code__]
        parts: list[Any] = [value.__defaults__, value.__kwdefaults__]
        parts += [cell.cell_contents for cell in value.__closure__ or ()]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            parts += [
                code.co_code,
                code.co_names,
                *(c for c in code.co_consts if not inspect.iscode(c)),
            ]
            parts += [value.__globals__[n] for n in code.co_names if n in value.__globals__]
        return [_identity(part, seen) for part in parts]
    if callable(value) and hasattr(value, "__dict__") and id(value) not in seen:
        seen.add(id(value))
        parts = [getattr(value, "__wrapped__", None) or type(value).__call__]
        parts += [] if hasattr(value, "__wrapped__") else vars(value).values()
        return [_identity(part, seen) for part in parts]
    try:
        return joblib.hash(value)
    except Exception:  # what cannot be pickled has no value to compare
        return type(value).__name__
