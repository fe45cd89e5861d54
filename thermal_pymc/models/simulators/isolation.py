"""One run of a simulator, in a process of its own. It imports little, so that it starts quickly."""

import multiprocessing
import threading
from time import perf_counter
from typing import Any

import cloudpickle
import loky
import numpy as np
import pandas as pd

from thermal_pymc.models.simulators.outputs import traces_of

_thread = threading.local()


def run_isolated(job: bytes, inputs: dict, timeout: float | None, workers: list) -> Any:
    """One run in this thread's own process, which can crash or be killed. A failure gives text."""
    if getattr(_thread, "worker", None) is None:
        # Dask's workers are daemons, which may not otherwise start processes.
        multiprocessing.current_process()._config.pop("daemon", None)  # type: ignore[attr-defined]
        _thread.worker = loky.ProcessPoolExecutor(1, timeout=20)
        workers.append(_thread.worker)
    try:
        _thread.worker.submit(_prepare, job).result()  # imports do not count towards the timeout
        return _thread.worker.submit(_simulate, job, inputs).result(timeout)
    except Exception as error:
        _thread.worker.shutdown(kill_workers=True)
        _thread.worker = None
        is_late = isinstance(error, TimeoutError)
        return f"took longer than {timeout:g} s" if is_late else f"its process died: {error}"[:200]


def _prepare(job: bytes) -> None:
    cloudpickle.loads(job)


def _simulate(job: bytes, inputs: dict[str, float]) -> pd.DataFrame | str:
    simulator, time, sensors = cloudpickle.loads(job)
    try:
        started = perf_counter()
        output = simulator(**inputs)
        seconds = perf_counter() - started
        trace = traces_of(output, time, sensors).to_frame()
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    trace.attrs["seconds"] = seconds
    return trace if trace.size and np.isfinite(trace.to_numpy()).all() else "gave NaN, or nothing"
