"""Running a simulator over a design."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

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

# A run's traces, as times × sensors, or why it failed.
Outcome: TypeAlias = pd.DataFrame | str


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
    """Run a function or a program on a design, each run in a process of its own.

    Parameters
    ----------
    simulator : callable or Command
        `simulator(**inputs)` gives a DataFrame indexed by time, a dict of traces, or an array of
        times or of sensors × times.
    priors : mapping or DataFrame
        Each input's value or prior, as in `make_design`; or the design itself.
    runs : int
        The size of the design.
    folder : path
        Where finished runs are kept, so that none is repeated.
    time, sensors : sequence, optional
        Labels for an output that has none.
    timeout : float, optional
        The seconds that one run may take.
    cores : int, optional
        How many runs go at once. By default, one for each core.
    client : dask.distributed.Client, optional
        A cluster to use in place of local cores.
    random_seed : int
        Scrambles the design.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    Runs
        It unpacks as `inputs, outputs`. A run that fails, gives NaN, stops early or times out is
        left out, and listed in its `failed`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> def rise(q):
    ...     return [q, 2 * q, 3 * q]
    >>> inputs, outputs = tp.run_simulator(rise, {"q": (1, 2)}, 8, time=[10, 20, 30], cores=1)
    >>> outputs.shape
    (8, 1, 3)
    """
    is_design = isinstance(priors, pd.DataFrame)
    design = as_inputs(priors) if is_design else make_design(priors, runs, random_seed)
    if isinstance(simulator, Command):
        simulator.check_uses([name for name in design if design[name].nunique() > 1])
    results = run_design(
        simulator, design, Path(folder), time, sensors, timeout, progressbar, cores, client
    )
    return collected(design, results, time)


def run_design(
    simulator: Callable[..., Any],
    design: pd.DataFrame,
    folder: Path,
    time: Sequence[float] | np.ndarray | None,
    sensors: Sequence[str] | None,
    timeout: float | None,
    progressbar: bool,
    cores: int | None = None,
    client: Any = None,
) -> list[Outcome]:
    """The outcome of each row of `design`. Only those that `folder` lacks are run."""
    labels = [None if axis is None else np.asarray(axis).tolist() for axis in (time, sensors)]
    journal, rows = Journal(folder, simulator, labels), design.to_dict("records")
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
    return results


def collected(design: pd.DataFrame, outcomes: Sequence[Outcome], time: Any) -> Runs:
    """The runs that finished, on common times."""
    design, results = design.reset_index(drop=True), list(outcomes)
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
