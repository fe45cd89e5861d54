"""Bringing measured or simulated traces onto common times."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError

# A step between readings is a gap if it is this many times longer than the steps about it.
_GAP = 5
# A sensor that repeats one value is taken to be stuck only if it has this many readings.
_FEWEST_FOR_DEAD = 10


def prepare_traces(
    traces: Sequence[pd.DataFrame] | Mapping[Any, pd.DataFrame],
    times: Sequence[float] | np.ndarray | None = None,
    *,
    align: tuple[str, float] | None = None,
    beyond: Literal["truncate", "zero", "missing"] = "truncate",
    find_dead: bool = True,
) -> xr.DataArray:
    """Bring temperature traces that were logged at different times onto common times.

    Values are interpolated linearly, and readings at one time are averaged. Nothing is made up
    inside a long gap, which is a step over five times as long as those on either side of it and as
    the median step.

    Parameters
    ----------
    traces : sequence or mapping of pandas.DataFrame
        A table for each experiment, with a column for each sensor. Time is its index, or a column
        named `time`. A mapping's keys name the experiments, which are otherwise numbered from 0.
    times : array_like, optional
        The times wanted. By default they are the first trace's.
    align : (str, float), optional
        A sensor and a level. Each trace's clock restarts from zero where that sensor first crosses
        that level, and `times` are on the new clock.
    beyond : {"truncate", "zero", "missing"}, default "truncate"
        What to do at times that a trace does not reach: drop those times from every trace, fill
        them with zeros, or leave NaN.
    find_dead : bool, default True
        Whether to discard a sensor that is stuck at one value, over ten readings or more, unless it
        is stuck in every trace.

    Returns
    -------
    xarray.DataArray
        The values over `experiment`, `sensor` and `time`. They are NaN in long gaps, and where a
        sensor is absent, empty or discarded.

    Raises
    ------
    InputError
        If truncating leaves no times, or a trace never crosses the level in `align`.

    Examples
    --------
    The second logger is slower and stops sooner, so the last time is dropped:

    >>> import pandas as pd
    >>> import thermal_pymc as tp
    >>> fast = pd.DataFrame({"time": [0, 10, 20, 30], "face": [20, 30, 40, 50]})
    >>> slow = pd.DataFrame({"time": [0, 20], "face": [20, 60]})
    >>> traces = tp.prepare_traces({"fast": fast, "slow": slow})
    >>> traces.time.values.tolist()
    [0.0, 10.0, 20.0]
    >>> traces.sel(experiment="slow", sensor="face").values.tolist()
    [20.0, 40.0, 60.0]
    """
    if beyond not in ("truncate", "zero", "missing"):
        raise InputError(f"beyond must be 'truncate', 'zero' or 'missing', not {beyond!r}")
    named = dict(traces) if isinstance(traces, Mapping) else dict(enumerate(traces))
    frames = {name: tidy(frame) for name, frame in named.items()}
    if align is not None:
        for name, frame in frames.items():
            frames[name] = frame.set_axis(frame.index - crossing(frame, *align, name))

    if times is None:
        times = next(iter(frames.values())).index
    grid = np.asarray(times, float)
    starts, stops = np.array([frame.index[[0, -1]] for frame in frames.values()]).T
    if beyond == "truncate":
        grid = grid[(grid >= starts.max()) & (grid <= stops.min())]
        if not grid.size:
            raise InputError("the traces share no times; check their units, or align them")

    sensors = list(dict.fromkeys(sensor for frame in frames.values() for sensor in frame))
    values = np.full((len(frames), len(sensors), len(grid)), np.nan)
    for row, frame, start, stop in zip(values, frames.values(), starts, stops, strict=True):
        for index, sensor in enumerate(sensors):
            if sensor in frame and frame[sensor].notna().any():
                row[index] = resampled(frame[sensor].dropna(), grid)
                if beyond == "zero":
                    row[index, (grid < start) | (grid > stop)] = 0.0
    if find_dead:
        values[_dead(list(frames.values()), sensors)] = np.nan
    coords = {"experiment": list(frames), "sensor": sensors, "time": grid}
    return xr.DataArray(values, coords)


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Indexed by ascending, distinct times. A column named `time` is taken as the index."""
    if "time" in frame and frame.index.name is None and isinstance(frame.index, pd.RangeIndex):
        frame = frame.set_index("time")
    frame = frame.astype(float).rename(columns=str).set_axis(frame.index.astype(float))
    is_tidy = frame.index.is_monotonic_increasing and frame.index.is_unique
    return frame if is_tidy else frame.groupby(level=0).mean()


def _dead(frames: Sequence[pd.DataFrame], sensors: Sequence[str]) -> np.ndarray:
    """Which sensors have failed, as experiments × sensors.

    One that is steady in every experiment may be measuring something that is steady, so it stays.
    """
    stuck = np.array(
        [[sensor in frame and is_stuck(frame[sensor]) for sensor in sensors] for frame in frames]
    )
    return stuck & ~stuck.all(axis=0)


def is_stuck(trace: pd.Series) -> bool:
    return trace.count() >= _FEWEST_FOR_DEAD and trace.nunique() == 1


def crossing(frame: pd.DataFrame, sensor: str, level: float, name: object) -> float:
    """When `sensor` first crosses `level`, either way. `name` is the trace's, for the message."""
    # An absent sensor is given a single reading, which crosses nothing.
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
        # A step is compared with its neighbours, so that a logger that slows down leaves no gap.
        before, after = np.r_[steps[1], steps[:-1]], np.r_[steps[1:], steps[-2]]
        usual = np.maximum(np.maximum(before, after), np.median(steps))
        for gap in np.flatnonzero(steps > _GAP * usual):
            values[(grid > times[gap]) & (grid < times[gap + 1])] = np.nan
    return values
