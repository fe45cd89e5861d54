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

# Dakota's own columns, which are neither inputs nor outputs.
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
    """Read a simulator's runs from a CSV, Dakota tabular, `.npy`, `.npz` or netCDF file.

    Parameters
    ----------
    path : str or path
        A table with a row for each run. Whatever is not an output is an input.
    outputs : path or list of str, optional
        A second file, or the names of the outputs in the first. A name also takes the field
        unrolled from it, as `T` takes `T_1`, `T_2` and so on. For a netCDF or `.npz` file it may
        be left out: the inputs are then the variables with one dimension.
    unit : str, optional
        Outputs whose unit the file states are converted to this.

    Returns
    -------
    Runs
        Unpacks as `inputs, outputs`, ready for `fit_surrogate`.

    Examples
    --------
    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> table = pd.DataFrame({"rate": [0.01, 0.02], "T_5": [95, 90], "T_10": [90, 82]})
    >>> table.to_csv("runs.csv", index=False)
    >>> inputs, outputs = tp.read_runs("runs.csv", ["T"])
    >>> list(inputs), list(outputs)
    (['rate'], ['T_5', 'T_10'])
    """
    if isinstance(outputs, str | PathLike):
        return _from_two_files(Path(path), Path(outputs), unit)
    return _from_one_file(Path(path), outputs, unit)


def _from_two_files(of_inputs: Path, of_outputs: Path, unit: str | None) -> Runs:
    content, units = _read(of_inputs)
    inputs = content.to_pandas() if isinstance(content, xr.Dataset) else content
    values = _converted(*_read(of_outputs), unit, of_outputs)
    if isinstance(values, xr.Dataset):
        values = _variables(values, [str(name) for name in values.data_vars])
    if len(values) != len(inputs):
        message = f"{of_inputs} has {len(inputs)} runs but {of_outputs} has {len(values)}"
        if len(values) == len(inputs) + 1:
            message += "; if its first row holds the times, name them, as in t_0.5"
        raise InputError(message)
    return Runs(as_inputs(inputs), values, units=units)


def _from_one_file(path: Path, outputs: Sequence[str] | None, unit: str | None) -> Runs:
    content, units = _read(path)
    if isinstance(content, np.ndarray):
        raise InputError(f"{path} has no column names; give the outputs as a second file")
    columns = [str(name) for name in content]
    if outputs is None and isinstance(content, xr.Dataset):
        outputs = [name for name in columns if content[name].ndim > 1]
    if not outputs:
        raise InputError(
            f"{path} does not say which columns are outputs; name them from {columns[:30]}"
        )
    chosen: dict[str, str] = {}  # each output's column in the file, and its name in the result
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
    """A DataFrame or Dataset, with each column that is named in `units` converted to `unit`."""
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
    # Try the name exactly as written, and then without regard to case, spaces or underscores.
    for spelling in (str, plain_name):
        wanted = spelling(name)
        if same := [column for column in columns if spelling(column) == wanted]:
            return {same[0]: name}
        numbers = {
            column: match["number"]
            for column in columns
            if (match := NUMBERED.fullmatch(column)) and spelling(match["stem"]) == wanted
        }
        if numbers:
            in_order = sorted(numbers, key=lambda column: (float(numbers[column]), column))
            return {column: f"{name}_{numbers[column]}" for column in in_order}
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
    not_numbers = np.argwhere(~np.isfinite(numbers.to_numpy()))
    if len(not_numbers):
        row, column = not_numbers[0]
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
            return _read_npz(path), {}
        if path.suffix in (".nc", ".nc4"):
            dataset = xr.load_dataset(path, decode_timedelta=False)
            stated = {str(name): str(v.attrs.get("units", "")) for name, v in dataset.items()}
            return dataset, {name: u for name, u in stated.items() if u and parse_unit(u)}
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{path} cannot be read as arrays of numbers: {error}") from None
    return _read_table(path)


def _read_npz(path: Path) -> xr.Dataset:
    """Arrays named `time` and `sensor` label those axes. Any other has a row for each run."""
    dims_by_rank = {1: ["run"], 2: ["run", "time"], 3: ["run", "sensor", "time"]}
    variables = {}
    with np.load(path, allow_pickle=False) as saved:
        for name, values in saved.items():
            dims = [name] if name in ("time", "sensor") else dims_by_rank[values.ndim]
            variables[name] = (dims, values)
    return xr.Dataset(variables)


def _read_table(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    table = load_table(path)
    if (repeats := table.frame.columns[table.frame.columns.duplicated()]).size:
        raise InputError(f"{path}: two columns are named {repeats[0]!r}; rename one")

    # A column with no number in it is a remark. One with some numbers must be all numbers.
    worded = table.frame.drop(columns=list(_BOOKKEEPING), errors="ignore").select_dtypes(
        exclude="number"
    )
    remarks = [n for n in worded if pd.to_numeric(worded[n], errors="coerce").isna().all()]
    if remarks:
        warnings.warn(f"{path}: columns of text are left out: {', '.join(remarks)}", stacklevel=4)
    frame = table.frame.drop(columns=[*_BOOKKEEPING, *remarks], errors="ignore")
    frame = frame.assign(**{n: table.numbers(n, None) for n in worded if n not in remarks})

    # A column's name loses its unit, unless two columns would then have the same name.
    counts = Counter(map(without_unit, frame))
    names = {n: without_unit(n) if counts[without_unit(n)] == 1 else n for n in frame}
    units = {names[n]: unit for n in frame if (unit := table.unit_of(n))}
    return frame.rename(columns=names).reset_index(drop=True), units


def _variables(dataset: xr.Dataset, names: list[str]) -> xr.DataArray:
    """Runs × sensors × times: one variable that has those axes, or a variable for each sensor."""
    if len(names) == 1 and dataset[names[0]].ndim == 3:
        values = dataset[names[0]]
    else:
        values = dataset[names].to_dataarray("sensor")
    return values.transpose(..., *(dim for dim in ("sensor", "time") if dim in values.dims))
