"""Measured traces, matched to a model's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from thermal_pymc.data.outputs import Layout, stack
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.surrogates.emulator import Emulator


@dataclass(frozen=True)
class Group:
    """Experiments read at the same sensors and times. `values` is experiments × readings."""

    layout: Layout
    clocks: dict[str, np.ndarray]
    values: np.ndarray
    settings: pd.DataFrame

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each sensor's readings lie in a row of `values`."""
        ends = np.cumsum([len(times) for times in self.clocks.values()])
        return {
            s: slice(end - len(t), end)
            for (s, t), end in zip(self.clocks.items(), ends, strict=True)
        }

    @cached_property
    def replicates(self) -> tuple[np.ndarray, np.ndarray]:
        """The first experiment at each distinct setting, and which setting each experiment has."""
        rows = [tuple(row) for row in self.settings.to_numpy()]
        return np.unique([rows.index(row) for row in rows], return_inverse=True)

    def repeated(self, rows: Any) -> Any:
        """A row for each experiment, from a row for each distinct setting."""
        distinct, which = self.replicates
        return rows if len(distinct) == len(which) else np.eye(len(distinct))[which] @ rows

    @cached_property
    def reader(self) -> sparse.csr_array:
        """Readings × the model's outputs. The model is interpolated, never the data."""
        return sparse.vstack(
            [self.layout.interpolation(s, t) for s, t in self.clocks.items()]
        ).tocsr()

    def read(self, outputs: np.ndarray) -> np.ndarray:
        """Rows of the model's outputs, as the sensors would read them."""
        return (self.reader @ outputs.T).T


def group_observations(emulator: Emulator, observed: Any, settings: Any) -> tuple[list[Group], int]:
    """The groups, and the number of readings left out because the runs do not span their times."""
    layout = emulator.layout
    matrix, own, names = _stacked(observed, layout)
    table = _settings(emulator, observed, settings, names)
    usable = np.zeros(matrix.shape[1], bool)
    for sensor, columns in own.traces.items():
        if np.isnan(matrix[:, columns]).all():
            continue
        span, times = layout.times(sensor), own.times(sensor)
        slack = 1e-9 * max(np.abs(span).max(), 1e-300)
        usable[columns] = (times >= span[0] - slack) & (times <= span[-1] + slack)
        if not usable[columns].any():
            raise InputError(
                f"{sensor!r} was read from time {times[0]:g} to {times[-1]:g}, but the runs span "
                f"{span[0]:g} to {span[-1]:g}; check the unit of time, or align the traces"
            )
    if np.isinf(matrix).any():
        raise InputError("a reading is infinite; use NaN for one that is missing")
    present = ~np.isnan(matrix) & usable
    if not present.any(1).all():
        raise InputError(
            f"experiment {names[present.any(1).argmin()]!r} has no readings; remove it"
        )
    members: dict[bytes, list[int]] = {}
    for index, row in enumerate(present):
        members.setdefault(row.tobytes(), []).append(index)
    groups = []
    for rows in members.values():
        is_read = present[rows[0]]
        read = {s: c[is_read[c]] for s, c in own.traces.items() if is_read[c].any()}
        clocks = {sensor: own.columns.time.to_numpy()[c] for sensor, c in read.items()}
        values = matrix[np.ix_(rows, np.concatenate(list(read.values())))]
        groups.append(Group(layout, clocks, values, table.iloc[rows]))
    return groups, int((~np.isnan(matrix) & ~usable).sum())


def _stacked(observed: Any, layout: Layout) -> tuple[np.ndarray, Layout, list]:
    """Experiments × readings, the readings' own labels, and the experiments' names."""
    only = next(iter(layout.traces)) if len(layout.traces) == 1 else None
    if isinstance(observed, Mapping) and not isinstance(observed, xr.Dataset):
        observed = pd.Series(observed)
    if isinstance(observed, pd.Series):
        observed = observed.to_frame(0).T
    if isinstance(observed, xr.DataArray) and {"sensor", "time", "output"} & set(observed.coords):
        leading = [dim for dim in observed.dims if dim not in ("sensor", "time", "output")]
        observed = observed if leading else observed.expand_dims("experiment")
        if only and "time" in observed.dims and observed.sizes.get("sensor", 1) == 1:
            observed = (
                observed
                if "sensor" in observed.dims
                else observed.drop_vars("sensor", errors="ignore").expand_dims("sensor")
            )
            observed = observed.assign_coords(sensor=[only])
        names = list(observed[leading[0] if leading else "experiment"].values.tolist())
        return (*stack(observed), names)
    if isinstance(observed, pd.DataFrame) and not isinstance(observed.columns, pd.RangeIndex):
        return (*stack(observed), list(observed.index))
    values = np.atleast_1d(np.asarray(observed, float))
    shape = tuple(map(len, layout.axes.values()))
    if values.shape[-len(shape) :] != shape and values.shape[-1] != len(layout.kept):
        raise InputError(
            f"observed has shape {values.shape}, but a run has {shape}; give one row for each "
            "experiment, or a DataArray labelled with its own sensors and times"
        )
    matrix = values.reshape(-1, len(layout.kept))[:, layout.kept]
    return matrix, layout, list(range(len(matrix)))


def _settings(emulator: Emulator, observed: Any, settings: Any, names: list) -> pd.DataFrame:
    if settings is None:
        coords = observed.coords if isinstance(observed, xr.DataArray) else {}
        settings = {name: coords[name].values for name in emulator.input_names if name in coords}
    return settings_table(emulator, settings, len(names)).set_axis(
        pd.Index(names, name="experiment")
    )


def settings_table(emulator: Emulator, settings: Any, count: int | None = None) -> pd.DataFrame:
    """Rows of known inputs, from a DataFrame or a mapping of names to numbers or lists."""
    columns = {str(name): np.atleast_1d(np.asarray(settings[name], float)) for name in settings}
    count = count or max(map(len, columns.values()), default=1)
    for name, values in list(columns.items()):
        if name in emulator.fixed:
            emulator.check_fixed(name, columns.pop(name))
        elif name not in emulator.input_names:
            raise InputError(
                f"the model has no input {name!r}; {suggestion(name, emulator.input_names)}"
            )
        elif len(values) not in (1, count) or not np.isfinite(values).all():
            raise InputError(
                f"setting {name!r} needs one number, or one for each of {count} experiments"
            )
    return pd.DataFrame(
        {name: np.resize(v, count) for name, v in columns.items()}, index=range(count)
    )
