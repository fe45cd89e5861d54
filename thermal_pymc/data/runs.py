"""Tables of simulator runs: CSV, Dakota tabular, NumPy and netCDF."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.outputs import NUMBERED
from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import plain_name
from thermal_pymc.errors import InputError, suggestion

_BOOKKEEPING = ("eval_id", "interface")


@dataclass(frozen=True)
class Runs:
    """Unpacks as `inputs, outputs`. `failed` has the inputs and `reason` of runs left out."""

    inputs: pd.DataFrame
    outputs: pd.DataFrame | xr.DataArray | np.ndarray
    failed: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __iter__(self) -> Any:
        return iter((self.inputs, self.outputs))


def read_runs(
    path: str | PathLike[str], outputs: str | PathLike[str] | Sequence[str] | None = None
) -> Runs:
    """Read runs from `path`. `outputs` is a second file, or the names of the outputs in the first.

    A name also takes the field unrolled from it, as `T` takes `T_1`, `T_2` and so on. In a netCDF
    file the names may be left out: the inputs are then the variables with one dimension.
    """
    path = Path(path)
    content = _read(path)
    if isinstance(outputs, str | PathLike):
        values = _read(Path(outputs))
        if isinstance(values, xr.Dataset):
            values = _variables(values, [str(name) for name in values.data_vars])
        inputs = content.to_pandas() if isinstance(content, xr.Dataset) else content
        if len(values) != len(inputs):
            hint = "; if its first row holds the times, name them, as in t_0.5" * (
                len(values) == len(inputs) + 1
            )
            raise InputError(f"{path} has {len(inputs)} runs but {outputs} has {len(values)}{hint}")
        return Runs(as_inputs(inputs), values)
    if isinstance(content, np.ndarray):
        raise InputError(f"{path} has no column names; give the outputs as a second file")
    columns = [str(name) for name in content]
    if outputs is None and isinstance(content, xr.Dataset):
        outputs = [name for name in columns if content[name].ndim > 1]
    if not outputs:
        raise InputError(
            f"{path} does not say which columns are outputs; name them from {columns[:30]}"
        )
    chosen: dict[str, str] = {}
    for name in outputs:
        if not (found := _columns_of(name, columns)):
            raise InputError(f"{path} has no output {name!r}; {suggestion(name, columns)}")
        chosen |= found
    rest = [name for name in columns if name not in chosen]
    if isinstance(content, xr.Dataset):
        inputs = pd.DataFrame(
            {name: content[name].values for name in rest if content[name].ndim == 1}
        )
        return Runs(as_inputs(inputs), _variables(content, list(chosen)))
    return Runs(as_inputs(content[rest]), content[list(chosen)].rename(columns=chosen))


def _columns_of(name: str, columns: list[str]) -> dict[str, str]:
    """The column of that name, or the field unrolled from it in order, under the name as asked."""
    for key in (str, plain_name):
        if same := [column for column in columns if key(column) == key(name)]:
            return {same[0]: name}
        parts = ((column, NUMBERED.fullmatch(column)) for column in columns)
        if field := sorted(
            (float(m[2]), c, m[2]) for c, m in parts if m and key(m[1]) == key(name)
        ):
            return {column: f"{name}_{number}" for _, column, number in field}
    return {}


def as_inputs(inputs: Any) -> pd.DataFrame:
    """Runs × inputs as floats, with names. Unnamed inputs are x0, x1 and so on."""
    if isinstance(inputs, xr.DataArray | xr.Dataset):
        inputs = inputs.to_pandas()
    frame = pd.DataFrame(inputs).reset_index(drop=True)
    frame.columns = [f"x{name}" if isinstance(name, int) else str(name) for name in frame.columns]
    frame = frame.drop(columns=list(_BOOKKEEPING), errors="ignore")
    if frame.columns.has_duplicates:
        raise InputError(
            f"two inputs are named {frame.columns[frame.columns.duplicated()][0]!r}; rename one"
        )
    numbers = frame.apply(pd.to_numeric, errors="coerce").astype(float)
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy()))[:1]:
        raise InputError(
            f"input {frame.columns[column]!r} of run {row + 1} is {str(frame.iat[row, column])!r}, "
            "not a number; correct it, or remove the run or the column"
        )
    return numbers


def _read(path: Path) -> Any:
    try:
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as saved:
                dims = {1: ["run"], 2: ["run", "time"], 3: ["run", "sensor", "time"]}
                return xr.Dataset(
                    {
                        k: ([k] if k in ("time", "sensor") else dims[v.ndim], v)
                        for k, v in saved.items()
                    }
                )
        if path.suffix in (".nc", ".nc4"):
            return xr.load_dataset(path, decode_timedelta=False)
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path} cannot be read as arrays of numbers: {error}") from None
    table = load_table(path)
    names = [name for name in table.frame if name not in _BOOKKEEPING]
    worded = (name for name in names if table.frame[name].dtype.kind == "O")
    remarks = [n for n in worded if pd.to_numeric(table.frame[n], errors="coerce").isna().all()]
    if remarks:
        warnings.warn(f"{path}: columns of text are left out: {', '.join(remarks)}", stacklevel=3)
    names = [name for name in names if name not in remarks]
    if all(dtype.kind in "if" for dtype in table.frame[names].dtypes):
        return table.frame[names].reset_index(drop=True)
    return pd.DataFrame({name: table.numbers(name, None) for name in names}).reset_index(drop=True)


def _variables(dataset: xr.Dataset, names: list[str]) -> xr.DataArray:
    if len(names) == 1 and dataset[names[0]].ndim == 3:
        return dataset[names[0]].transpose(
            ..., *(d for d in ("sensor", "time") if d in dataset.dims)
        )
    stacked = dataset[names].to_dataarray("sensor")
    return stacked.transpose(..., "sensor", *(["time"] if "time" in stacked.dims else []))
