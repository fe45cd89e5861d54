"""Bringing measured or simulated traces onto common times."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError

_GAP = 5  # times a trace's longest usual step
_FEWEST_FOR_DEAD = 10


def prepare_traces(
    traces: Sequence[pd.DataFrame] | Mapping[Any, pd.DataFrame],
    times: Sequence[float] | np.ndarray | None = None,
    *,
    align: tuple[str, float] | None = None,
    beyond: Literal["truncate", "zero", "missing"] = "truncate",
    find_dead: bool = True,
) -> xr.DataArray:
    """Traces, each with a column per sensor and indexed by time, as experiment × sensor × time.

    `align=(sensor, level)` restarts each clock where that sensor first crosses that level. `times`
    defaults to the first trace's. Where a trace does not reach, `beyond` drops those times for all,
    pads with zeros, or leaves NaN. Readings at one time are averaged. Long gaps are NaN, and so is
    a dead sensor: one that is empty or, if `find_dead`, stuck while it moves in another trace.
    """
    if beyond not in ("truncate", "zero", "missing"):
        raise InputError(f"beyond must be 'truncate', 'zero' or 'missing', not {beyond!r}")
    named = dict(traces) if isinstance(traces, Mapping) else dict(enumerate(traces))
    frames = {name: tidy(frame) for name, frame in named.items()}
    if align is not None:
        frames = {
            name: f.set_axis(f.index - crossing(f, *align, name)) for name, f in frames.items()
        }
    grid = np.asarray(next(iter(frames.values())).index if times is None else times, float)
    spans = np.array([frame.index[[0, -1]] for frame in frames.values()])
    if beyond == "truncate":
        grid = grid[(grid >= spans[:, 0].max()) & (grid <= spans[:, 1].min())]
        if not grid.size:
            raise InputError("the traces share no times; check their units, or align them")
    sensors = list(dict.fromkeys(sensor for frame in frames.values() for sensor in frame))
    values = np.full((len(frames), len(sensors), len(grid)), np.nan)
    for row, frame, (start, stop) in zip(values, frames.values(), spans, strict=True):
        for index, sensor in enumerate(sensors):
            if sensor in frame and frame[sensor].notna().any():
                row[index] = resampled(frame[sensor].dropna(), grid)
                if beyond == "zero":
                    row[index, (grid < start) | (grid > stop)] = 0.0
    if find_dead:
        stuck = np.array([[s in f and is_stuck(f[s]) for s in sensors] for f in frames.values()])
        values[stuck & ~stuck.all(0)] = np.nan
    coords = {"experiment": list(frames), "sensor": sensors, "time": grid}
    return xr.DataArray(values, coords)


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Indexed by ascending, distinct times. A column named `time` is taken as the index."""
    if "time" in frame and frame.index.name is None and isinstance(frame.index, pd.RangeIndex):
        frame = frame.set_index("time")
    frame = frame.astype(float).rename(columns=str).set_axis(frame.index.astype(float))
    is_tidy = frame.index.is_monotonic_increasing and frame.index.is_unique
    return frame if is_tidy else frame.groupby(level=0).mean()


def is_stuck(trace: pd.Series) -> bool:
    return trace.count() >= _FEWEST_FOR_DEAD and trace.nunique() == 1


def crossing(frame: pd.DataFrame, sensor: str, level: float, name: object) -> float:
    """When `sensor` first crosses `level`."""
    trace = frame[sensor].dropna() if sensor in frame else pd.Series([level])
    times, offsets = trace.index.to_numpy(), trace.to_numpy() - level
    crossed = np.flatnonzero(np.sign(offsets) != np.sign(offsets[:1]))
    if not crossed.size:
        raise InputError(
            f"in trace {name!r}, {sensor!r} never crosses {level:g}; choose another event"
        )
    pair = slice(crossed[0] - 1, crossed[0] + 1)
    (t0, t1), (y0, y1) = times[pair], offsets[pair]
    return t0 - y0 * (t1 - t0) / (y1 - y0)


def resampled(trace: pd.Series, grid: np.ndarray) -> np.ndarray:
    """Linear interpolation, with NaN beyond the ends and inside long gaps."""
    times = trace.index.to_numpy()
    values = np.interp(grid, times, trace.to_numpy(), left=np.nan, right=np.nan)
    steps = np.diff(times)
    if len(steps) > 2:
        # Against its neighbours, so that a logger that slows down is not taken for a gap.
        neighbours = np.maximum(np.r_[steps[1], steps[:-1]], np.r_[steps[1:], steps[-2]])
        for gap in np.flatnonzero(steps > _GAP * np.maximum(neighbours, np.median(steps))):
            values[(grid > times[gap]) & (grid < times[gap + 1])] = np.nan
    return values
