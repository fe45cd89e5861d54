"""Where tasks run: in this process, in local worker processes, or on a Dask cluster."""

import io
import os
import tempfile
import time
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from weakref import WeakSet

import cloudpickle
import numpy as np
from loky import get_reusable_executor
from pytensor.compile.ops import FromFunctionOp

from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.tasks import Outcome, Task

_WORTH_STARTING = 1.0  # seconds of work before processes are started; they take a few to import
_WORTH_SENDING = 0.005  # seconds; a shorter task is done sooner here
_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "1")


class LocalWorkers:
    """Runs tasks here until the run proves long, and on `cores` processes once they are ready.

    A task's outcome does not depend on where it runs.
    """

    def __init__(self, density: Density, cores: int, stack: ExitStack) -> None:
        self._density, self._cores, self._stack = density, cores, stack
        # The time and the cost of the tasks run here, whose ratio predicts the next one's time.
        self._seconds = self._cost = 0.0
        # One task for each process, which is done when that process is ready for work.
        self._greetings: list[Future] = []
        self._sent: WeakSet[Future] = WeakSet()
        stack.callback(lambda: [future.cancel() for future in self._sent])

    def submit(self, task: Task) -> Future:
        is_long = task.cost * self._seconds > _WORTH_SENDING * self._cost
        if is_long and self._greetings and any(future.done() for future in self._greetings):
            future = self._pool.submit(_run_from_file, self._file, task)
            self._sent.add(future)
            return future
        started, future = time.perf_counter(), Future()
        future.set_result(task(self._density))
        self._seconds += time.perf_counter() - started
        self._cost += task.cost
        if self._cores > 1 and self._seconds > _WORTH_STARTING and not self._greetings:
            self._start()
        return future

    def _start(self) -> None:
        self._file = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "density")
        self._file.write_bytes(_pickled(self._density))
        self._pool = get_reusable_executor(self._cores, timeout=300, env=_ONE_THREAD)
        self._greetings = [self._pool.submit(_greet, self._file) for _ in range(self._cores)]


class ClusterWorkers:
    """A `dask.distributed` client. It repeats any task whose worker is lost."""

    def __init__(self, density: Density, client: Any, stack: ExitStack) -> None:
        # Made by a task and not scattered, so that the scheduler can make it again.
        self._density = client.submit(bytes, _pickled(density), pure=False)
        self._executor = client.get_executor(pure=False)
        stack.callback(self._executor.shutdown, wait=False)

    def submit(self, task: Task) -> Future:
        return self._executor.submit(_run_pickled, self._density, cloudpickle.dumps(task))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        # PyTensor pickles a wrapped function by name, which a worker cannot find in a notebook.
        if isinstance(item, FromFunctionOp):
            return object.__new__, (type(item),), vars(item)
        # numba pickles a kernel's code, which every worker would then compile again.
        if type(item).__name__ == "CPUDispatcher" and item.__module__.startswith("thermal_pymc."):
            return resolve_name, (f"{item.__module__}:{item.__name__}",)
        return super().reducer_override(item)


def _pickled(density: Density) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(density)
    return buffer.getvalue()


def _greet(file: Path) -> None:
    """Imports, and loads compiled kernels, while the parent is still working alone."""
    density = _unpickled(_contents(file))
    density(np.zeros((density.dimensions, 1)), gradients=True)


_unpickled = lru_cache(maxsize=1)(cloudpickle.loads)
_contents = lru_cache(maxsize=1)(Path.read_bytes)


def _run_from_file(file: Path, task: Task) -> Outcome:
    return _signed(task(_unpickled(_contents(file))))


def _run_pickled(density: bytes, task: bytes) -> Outcome:
    return _signed(cloudpickle.loads(task)(_unpickled(density)))


def _signed(outcome: Outcome) -> Outcome:
    return outcome | {"process": np.array(os.getpid())}
