"""Tables of simulator runs: CSV, Dakota tabular, NumPy and netCDF."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.outputs import NUMBERED
from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import plain_name, without_unit
from thermal_pymc.data.units import convert, parse_unit
from thermal_pymc.errors import InputError, at_place, suggestion

_BOOKKEEPING = ("eval_id", "interface")


@dataclass(frozen=True)
class Runs:
    """Unpacks as `inputs, outputs`. `failed` has the inputs and `reason` of runs left out, and
    `units` the unit of each input whose file states one."""

    inputs: pd.DataFrame
    outputs: pd.DataFrame | xr.DataArray | np.ndarray
    failed: pd.DataFrame = field(default_factory=pd.DataFrame)
    units: Mapping[str, str] = field(default_factory=dict)

    def __iter__(self) -> Any:
        return iter((self.inputs, self.outputs))


def read_runs(
    path: str | PathLike[str],
    outputs: str | PathLike[str] | Sequence[str] | None = None,
    *,
    unit: str | None = None,
) -> Runs:
    """Read runs from `path`. `outputs` is a second file, or the names of the outputs in the first.

    A name also takes the field unrolled from it, as `T` takes `T_1`, `T_2` and so on. In a netCDF
    file the names may be left out: the inputs are then the variables with one dimension.
    Outputs whose unit the file states are converted to `unit`, if that is given.
    """
    path = Path(path)
    content, units = _read(path)
    if isinstance(outputs, str | PathLike):
        values = _converted(*_read(Path(outputs)), unit, Path(outputs))
        if isinstance(values, xr.Dataset):
            values = _variables(values, [str(name) for name in values.data_vars])
        inputs = content.to_pandas() if isinstance(content, xr.Dataset) else content
        if len(values) != len(inputs):
            hint = "; if its first row holds the times, name them, as in t_0.5" * (
                len(values) == len(inputs) + 1
            )
            raise InputError(f"{path} has {len(inputs)} runs but {outputs} has {len(values)}{hint}")
        return Runs(as_inputs(inputs), values, units=units)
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
        if not (found := _columns_of(name, columns) or _columns_of(without_unit(name), columns)):
            raise InputError(f"{path} has no output {name!r}; {suggestion(name, columns)}")
        chosen |= found
    rest = [name for name in columns if name not in chosen]
    of_outputs = {name: units.pop(name) for name in chosen if name in units}
    content = _converted(content, of_outputs, unit, path)
    if isinstance(content, xr.Dataset):
        inputs = pd.DataFrame(
            {name: content[name].values for name in rest if content[name].ndim == 1}
        )
        return Runs(as_inputs(inputs), _variables(content, list(chosen)), units=units)
    return Runs(as_inputs(content[rest]), content[list(chosen)].rename(columns=chosen), units=units)


def _converted(content: Any, units: Mapping[str, str], unit: str | None, path: Path) -> Any:
    if unit is None or not units:
        return content
    columns = {name: content[name] for name in content}
    for name, stated in units.items():
        with at_place(f"{path}, output {name!r}"):
            zero, one = convert(np.arange(2.0), stated, unit)
        columns[name] = zero + (one - zero) * content[name]
    return type(content)(columns)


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


def _read(path: Path) -> tuple[Any, dict[str, str]]:
    """The file's numbers, and the units that it states, by name."""
    try:
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False), {}
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as saved:
                dims = {1: ["run"], 2: ["run", "time"], 3: ["run", "sensor", "time"]}
                arrays = {
                    k: ([k] if k in ("time", "sensor") else dims[v.ndim], v)
                    for k, v in saved.items()
                }
                return xr.Dataset(arrays), {}
        if path.suffix in (".nc", ".nc4"):
            dataset = xr.load_dataset(path, decode_timedelta=False)
            stated = {str(name): str(v.attrs.get("units", "")) for name, v in dataset.items()}
            return dataset, {name: u for name, u in stated.items() if u and parse_unit(u)}
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path} cannot be read as arrays of numbers: {error}") from None
    return _read_table(path)


def _read_table(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    table = load_table(path)
    if (repeats := table.frame.columns[table.frame.columns.duplicated()]).size:
        raise InputError(f"{path}: two columns are named {repeats[0]!r}; rename one")
    worded = table.frame.drop(columns=list(_BOOKKEEPING), errors="ignore").select_dtypes(
        exclude="number"
    )
    remarks = [n for n in worded if pd.to_numeric(worded[n], errors="coerce").isna().all()]
    if remarks:
        warnings.warn(f"{path}: columns of text are left out: {', '.join(remarks)}", stacklevel=4)
    frame = table.frame.drop(columns=[*_BOOKKEEPING, *remarks], errors="ignore")
    frame = frame.assign(**{n: table.numbers(n, None) for n in worded if n not in remarks})
    counts = Counter(map(without_unit, frame))
    names = {n: without_unit(n) if counts[without_unit(n)] == 1 else n for n in frame}
    units = {names[n]: unit for n in frame if (unit := table.unit_of(n))}
    return frame.rename(columns=names).reset_index(drop=True), units


def _variables(dataset: xr.Dataset, names: list[str]) -> xr.DataArray:
    if len(names) == 1 and dataset[names[0]].ndim == 3:
        return dataset[names[0]].transpose(
            ..., *(d for d in ("sensor", "time") if d in dataset.dims)
        )
    stacked = dataset[names].to_dataarray("sensor")
    return stacked.transpose(..., "sensor", *(["time"] if "time" in stacked.dims else []))
