"""Running a simulator over a design."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from os import PathLike
from pathlib import Path
from typing import Any

import cloudpickle
import loky
import numpy as np
import pandas as pd

from thermal_pymc.data.runs import Runs, as_inputs
from thermal_pymc.data.traces import prepare_traces
from thermal_pymc.errors import InputError
from thermal_pymc.models.design import make_design
from thermal_pymc.models.simulators.command import Command
from thermal_pymc.models.simulators.isolation import run_isolated
from thermal_pymc.models.simulators.journal import Journal
from thermal_pymc.progress import progress_bar


def run_simulator(
    simulator: Callable[..., Any],
    priors: Mapping[str, Any] | pd.DataFrame,
    runs: int = 256,
    *,
    folder: str | PathLike[str] = "simulator-runs",
    time: Sequence[float] | np.ndarray | None = None,
    sensors: Sequence[str] | None = None,
    timeout: float | None = None,
    cores: int | None = None,
    client: Any = None,
    random_seed: int = 0,
    progressbar: bool = True,
) -> Runs:
    """Run a function or a `Command` on a design from `priors`, or on a DataFrame of inputs.

    `simulator(**inputs)` gives a DataFrame indexed by time, a dict of traces, or an array of times
    or of sensors × times, which `sensors` and `time` label. Each finished run is kept in `folder`
    and never repeated. A run that fails, gives NaN, stops early or outlasts `timeout` seconds is
    left out, and listed in the result's `failed`. Runs go to `cores` processes, or a Dask `client`.
    """
    is_design = isinstance(priors, pd.DataFrame)
    design = as_inputs(priors) if is_design else make_design(priors, runs, random_seed)
    if isinstance(simulator, Command):
        simulator.check_uses([name for name in design if design[name].nunique() > 1])
    labels = [None if axis is None else np.asarray(axis).tolist() for axis in (time, sensors)]
    journal, rows = Journal(Path(folder), simulator, labels), design.to_dict("records")
    results: list[Any] = [journal.load(row) for row in rows]
    left = [index for index, result in enumerate(results) if result is None]
    job = cloudpickle.dumps((simulator, *labels))
    workers: list[loky.ProcessPoolExecutor] = []
    pool = (
        client.get_executor(pure=False) if client else ThreadPoolExecutor(cores or loky.cpu_count())
    )
    futures = {pool.submit(run_isolated, job, rows[i], timeout, workers): i for i in left}
    try:
        with progress_bar("Running the simulator", len(left), progressbar) as advance:
            for future in as_completed(futures):
                results[futures[future]] = result = future.result()
                if isinstance(result, pd.DataFrame):
                    journal.save(rows[futures[future]], result)
                advance(1)
    finally:
        for future in futures:
            future.cancel()
        for worker in workers:
            worker.shutdown(kill_workers=True)
        pool.shutdown(wait=False)
    return _collected(design, results, time)


def _collected(design: pd.DataFrame, results: list[Any], time: Any) -> Runs:
    traces = {i: trace for i, trace in enumerate(results) if isinstance(trace, pd.DataFrame)}
    if not traces:
        raise InputError(f"every run of the simulator failed; the first: {results[0]}")
    start, end = np.median([trace.index[[0, -1]] for trace in traces.values()], axis=0)
    for index in [i for i, trace in traces.items() if trace.index[-1] < end - 0.1 * (end - start)]:
        results[index] = f"stopped early, at time {traces.pop(index).index[-1]:g}"
    failed = design.drop(index=list(traces))
    failed = failed.assign(reason=[results[index] for index in failed.index])
    if len(failed):
        message = f"{len(failed)} of {len(design)} runs failed; the first {failed.reason.iloc[0]}"
        warnings.warn(message, stacklevel=3)
    outputs = prepare_traces(traces, time, find_dead=False).rename(experiment="run")
    return Runs(design.loc[list(traces)], outputs, failed)
