"""What a user's function returns, in whichever form, as traces."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.traces import tidy


class Traces(NamedTuple):
    """One run. `values` is sensors × times."""

    sensors: Sequence[str]
    times: np.ndarray
    values: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values.T, self.times, list(self.sensors))


def traces_of(output: Any, times: Any, sensors: Sequence[str] | None) -> Traces:
    """`times` and `sensors` label an output that has no labels of its own.

    An array or a dict never passes through pandas, which can cost more than the function does.
    """
    if isinstance(output, xr.DataArray):
        axis = "position" if "position" in output.dims else "time"
        is_labelled = axis in output.coords
        output = output.transpose(axis, ...).to_pandas()
        output = output if is_labelled else output.reset_index(drop=True)
    if isinstance(output, pd.Series):
        output = output.to_frame(sensors[0] if sensors else output.name or "output")
    if isinstance(output, pd.DataFrame):
        if times is not None and _has_only_row_numbers(output):
            if len(output) != len(times):
                raise ValueError(
                    f"it gave {len(output)} rows with no times, but {len(times)} are stated; give "
                    "it a `time` column, or a row for each"
                )
            output = output.set_axis(np.asarray(times, float))
        frame = tidy(output.set_index("position") if "position" in output else output)
        return Traces(list(frame.columns), frame.index.to_numpy(), frame.to_numpy().T)
    if isinstance(output, Mapping):
        columns = {str(name): np.atleast_1d(trace) for name, trace in output.items()}
        if times is None:
            times = columns.pop("time", columns.pop("position", None))
        sensors, output = list(columns), list(columns.values())
    # A copy, since the function may write into the same array on its next call.
    values = np.array(output, float, ndmin=2)
    sensors = sensors or (["output"] if len(values) == 1 else list(map(str, range(len(values)))))
    times = np.arange(float(values.shape[1])) if times is None else np.asarray(times, float)
    if values.shape != (len(sensors), len(times)):
        raise ValueError(
            f"it gave an array of shape {values.shape}, but sensors × times is "
            f"{(len(sensors), len(times))}"
        )
    traces = Traces(sensors, times, values)
    is_ascending = (times[1:] > times[:-1]).all()
    return traces if is_ascending else traces_of(traces.to_frame(), None, None)


def _has_only_row_numbers(frame: pd.DataFrame) -> bool:
    index = frame.index
    is_default = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return is_default and index.name is None and not {"time", "position"} & set(frame.columns)
