"""A user's own function as a forward model, called at every draw."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.interface import Case, ForwardModel, InputSpec
from thermal_pymc.models.simulators.outputs import Traces, traces_of

# Samplers use threads, and users' code may keep state.
_ONE_AT_A_TIME = threading.RLock()
_STEP = 1e-5  # of an input's size, for central differences


@dataclass(frozen=True, eq=False)
class Called(ForwardModel):
    """`function(**inputs)`, interpolated linearly in time. A call that fails gives NaN.

    Attributes
    ----------
    original
        Names the inputs and the sensors.
    times, labels
        The times and the sensors of an output that has no labels of its own.
    spreads
        The prior sd of each input that is unknown. The others have no gradient.
    example
        A run at a case that the model was resolved for, which shows the times that it covers.
    """

    function: Callable[..., Any]
    original: ForwardModel
    times: np.ndarray | None = None
    labels: Sequence[str] | None = None
    spreads: Mapping[str, float] = field(default_factory=dict)
    example: Traces | None = None

    @property
    def inputs(self) -> Mapping[str, InputSpec]:
        return self.original.inputs

    @property
    def sensors(self) -> Sequence[str]:
        return self.original.sensors or []

    def run(self, inputs: Mapping[str, float]) -> Traces:
        """One call, with a row for each sensor. It raises what the function does."""
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            output = self.function(**{name: float(inputs[name]) for name in self.inputs})
            traces = traces_of(output, self.times, self.labels)
        if len(traces.sensors) == len(self.sensors) == 1:
            return traces
        for name in self.sensors:
            if name not in traces.sensors:
                remedy = suggestion(name, traces.sensors)
                raise InputError(f"the model has no output {name!r}; {remedy}")
        rows = [traces.sensors.index(name) for name in self.sensors]
        return Traces(self.sensors, traces.times, traces.values[rows])

    def attempt(self, inputs: Mapping[str, float]) -> Traces | None:
        """`run`, or None if it fails."""
        try:
            return self.run(inputs)
        except (Exception, SystemExit):  # users' code may fail in any way, which counts as NaN
            return None

    def resolved(self, cases: Sequence[Case]) -> Self:
        runs = [run for case in cases if (run := self.attempt(case.inputs))]
        longest = max(runs, key=lambda run: np.ptp(run.times), default=self.example)
        return replace(self, example=longest)

    def output_times(self, place: float) -> np.ndarray | None:
        return self.example.times if self.example else self.times

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.tensors.python_op import PythonOp

        pieces = [pt.as_tensor(inputs[name])[..., None] for name in self.inputs]
        pieces += np.broadcast_arrays(np.atleast_1d(place), np.atleast_1d(time))
        batch = pt.zeros_like(
            sum(piece.sum(-1, keepdims=True) for piece in pieces), dtype="float64"
        )
        rows = pt.concatenate([piece + batch for piece in pieces], axis=-1)
        return PythonOp(self._of_rows, self._adjoint)(rows)

    def _outputs(self, inputs: Mapping[str, float], place: float) -> tuple[np.ndarray, np.ndarray]:
        """A function may choose its own times, which then vary with its inputs."""
        run = self.attempt(inputs)
        return (run.times, run.values[int(place)]) if run else (np.empty(0), np.empty(0))

    def _rows_at_once(self, readings: int) -> int:
        return 256

    def _evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        *inputs, place, time = arrays
        pieces = [*(values[:, None] for values in inputs), *np.broadcast_arrays(place, time)]
        batch = np.zeros((max(map(len, arrays)), 1))
        return self._of_rows(np.hstack([piece + batch for piece in pieces]))

    def _of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Each row holds the inputs, then each reading's place, then each reading's time."""
        names = list(self.inputs)
        places, times = np.hsplit(rows[:, len(names) :], 2)
        temperatures = np.full(times.shape, np.nan)
        runs: dict[bytes, Traces | None] = {}
        for values, place, time, out in zip(
            rows[:, : len(names)], places, times, temperatures, strict=True
        ):
            # Replicates have the same inputs, and share one call.
            if (key := values.tobytes()) not in runs:
                runs[key] = self.attempt(dict(zip(names, values, strict=True)))
            if (run := runs[key]) is None:
                continue
            slack = 1e-9 * max(abs(run.times[0]), abs(run.times[-1]))
            is_covered = (time >= run.times[0] - slack) & (time <= run.times[-1] + slack)
            for index, trace in enumerate(run.values):
                here = is_covered & (place == index)
                out[here] = np.interp(time[here], run.times, trace)
        return np.where(np.isfinite(temperatures), temperatures, np.nan)

    def _adjoint(self, rows: np.ndarray) -> np.ndarray:
        """The gradient by central differences, for rows that end with each reading's cotangent."""
        readings = (rows.shape[1] - len(self.inputs)) // 3
        rows, cotangents = rows[:, :-readings], rows[:, -readings:]
        gradient = np.zeros_like(rows)
        for column, name in enumerate(self.inputs):
            if name in self.spreads:
                step = np.zeros_like(rows)
                step[:, column] = _STEP * (np.abs(rows[:, column]) + 0.01 * self.spreads[name])
                change = self._of_rows(rows + step) - self._of_rows(rows - step)
                gradient[:, column] = (change * cotangents).sum(1) / (2 * step[:, column])
        return gradient
