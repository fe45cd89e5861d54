"""The labels of a simulator's outputs, and stacking them into a matrix and back."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from thermal_pymc.errors import InputError, suggestion

# A label that ends in a number, such as T_12.5 or "probe 3".
NUMBERED = re.compile(r"(?P<stem>.*?)[_ @=]*(?P<number>[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?)")
_FEW = 8  # so few numbered outputs may as well be different quantities as one trace


@dataclass(frozen=True)
class Layout:
    """`axes` labels one run's outputs: by `output`, or by `sensor` and `time`.

    Stacked, they make a row of sensors one after another. Only the columns in `kept` are used.
    """

    axes: dict[str, np.ndarray]
    kept: np.ndarray

    @cached_property
    def columns(self) -> pd.DataFrame:
        """The `sensor` and `time` of each kept column."""
        if "output" in self.axes:
            table = _parse_labels(self.axes["output"])
        else:
            axes = {"sensor": np.array(["output"]), "time": np.zeros(1)} | self.axes
            table = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(
                index=False
            )
        return table[self.kept].reset_index(drop=True).astype({"sensor": str, "time": float})

    @cached_property
    def traces(self) -> dict[str, np.ndarray]:
        """Each sensor's kept columns, in order of time."""
        ordered = self.columns.sort_values("time", kind="stable").groupby("sensor").groups
        return {sensor: np.asarray(ordered[sensor]) for sensor in self.columns.sensor.unique()}

    def times(self, sensor: str) -> np.ndarray:
        if sensor not in self.traces:
            raise InputError(
                f"the model has no output {sensor!r}; {suggestion(sensor, self.traces)}"
            )
        return self.columns.time.to_numpy()[self.traces[sensor]]

    def renamed(self, sensor: str) -> "Layout":
        """A layout of one trace, with that trace given a name."""
        times = Layout(self.axes, np.ones_like(self.kept)).columns.time.to_numpy()
        return Layout({"sensor": np.array([sensor]), "time": times}, self.kept)

    def unstack(self, matrix: np.ndarray, *leading: str) -> xr.DataArray:
        """Kept columns, with any `leading` axes, back under their labels."""
        full = np.full((*matrix.shape[:-1], len(self.kept)), np.nan)
        full[..., self.kept] = matrix
        shaped = full.reshape(*matrix.shape[:-1], *map(len, self.axes.values()))
        return xr.DataArray(shaped, coords=self.axes, dims=(*leading, *self.axes))

    def interpolation(self, sensor: str, times: np.ndarray) -> sparse.csr_array:
        """The matrix that takes kept columns to `sensor` at `times`, linearly."""
        own, columns = self.times(sensor), self.traces[sensor]
        # Each time lies a `fraction` of the way from the output `below` it to the one `above`.
        place = np.interp(times, own, np.arange(len(own)))
        below = np.floor(place).astype(int)
        above = np.minimum(below + 1, len(own) - 1)
        fraction = place - below
        rows = np.tile(np.arange(len(times)), 2)
        return sparse.csr_array(
            (np.r_[1 - fraction, fraction], (rows, columns[np.r_[below, above]])),
            shape=(len(times), len(self.columns)),
        )


def stack(outputs: Any) -> tuple[np.ndarray, Layout]:
    """Runs × outputs, from an array, DataFrame or DataArray whose first axis counts the runs."""
    if isinstance(outputs, xr.Dataset):
        outputs = outputs.to_dataarray("sensor")
    if isinstance(outputs, pd.Series):
        outputs = outputs.to_frame()
    if isinstance(outputs, xr.DataArray):
        named = [dim for dim in ("sensor", "time", "output") if dim in outputs.dims]
        outputs = outputs.transpose(..., *named)
        labels = [outputs[dim].values for dim in outputs.dims[1:]]
    else:
        named = []
        labels = [outputs.columns.to_numpy()] if isinstance(outputs, pd.DataFrame) else []
    try:
        values = np.asarray(outputs, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the outputs must all be numbers, equally many in each run ({error})"
        ) from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim not in (2, 3):
        raise InputError(
            f"outputs are runs × outputs or runs × sensors × times, not {values.shape}"
        )
    labels = labels or [np.arange(length) for length in values.shape[1:]]
    only_dim = named[0] if named else "output"
    dims = ["sensor", "time"] if values.ndim == 3 else [only_dim]
    axes = {dim: _plain(dim, label) for dim, label in zip(dims, labels, strict=True)}
    matrix = values.reshape(len(values), -1)
    return matrix, Layout(axes, np.ones(matrix.shape[1], bool))


def _plain(dim: str, labels: np.ndarray) -> np.ndarray:
    """The labels as numbers or strings, which can be saved as text."""
    if len(set(labels)) < len(labels):
        raise InputError(f"two outputs have the same {dim} label; make the labels unique")
    if labels.dtype.kind in "iuf":
        return labels
    if dim == "time":
        raise InputError("times must be plain numbers; convert them to seconds")
    return labels.astype(str)


def _parse_labels(labels: np.ndarray) -> pd.DataFrame:
    """Many labels that differ only by a final number, such as T_1 … T_90, are one trace."""
    rows: list[tuple[str | None, float]] = []
    for label in labels:
        if match := NUMBERED.fullmatch(str(label)):
            rows.append((match["stem"] or "output", float(match["number"])))
        else:
            rows.append((None, 0.0))
    table = pd.DataFrame(rows, columns=["sensor", "time"])
    is_trace = (table.groupby("sensor").time.transform("size") > _FEW).to_numpy()
    names = np.where(is_trace, table.sensor, labels.astype(str))
    return pd.DataFrame({"sensor": names, "time": np.where(is_trace, table.time, 0.0)})
