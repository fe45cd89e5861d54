"""A sensor, and what it shows of the model's temperature before its noise and bias.

    shown(t) = origin + gain · (lagged T(depth, t − delay) − origin)

The delay is how much later than its nominal time the test started.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import Slot
from thermal_pymc.study.measurement import MeasurementError


class Start(NamedTuple):
    """An uncertain start. Times count from `nominal`, and the delay lies between the other two."""

    input: str
    nominal: float
    least_delay: float
    most_delay: float


class UnknownNoise(NamedTuple):
    """The error term that is a sensor's sd. It has a name once the whole study has been read."""

    prior: Prior | None
    name: str = ""
    is_assumed: bool = False


@dataclass(frozen=True)
class Sensor:
    """One sensor in one experiment.

    Attributes
    ----------
    depth, depth_input
        Its nominal place in the model, and the input that the place is, if it is one.
    error, noise
        What is stated of its error, and its noise if that is to be learnt.
    lag
        Its time constant, or the input that is.
    gain_input
        The input that multiplies its rise.
    is_described, states_bias
        Whether anything at all was stated of its error, and whether a bias was, even one of zero.
    """

    name: str
    depth: float
    error: MeasurementError
    depth_input: str | None = None
    lag: Slot = 0.0
    gain_input: str | None = None
    start: Start | None = None
    noise: UnknownNoise | None = None
    is_described: bool = True
    states_bias: bool = True

    def has_offset(self, likelihood: str) -> bool:
        """Whether it reads high or low by an unknown amount, beyond any stated bias."""
        return likelihood in ("latent", "bias") and not (self.is_described and self.states_bias)

    @property
    def input_names(self) -> list[str]:
        """Of the inputs that describe the sensor."""
        slots = self.depth_input, self.lag, self.gain_input, self.start and self.start.input
        return [slot for slot in slots if isinstance(slot, str)]

    @property
    def delays(self) -> tuple[float, float]:
        return (self.start.least_delay, self.start.most_delay) if self.start else (0.0, 0.0)

    def place(self, inputs: Mapping[str, Any]) -> Any:
        return inputs[self.depth_input] if self.depth_input else self.depth

    def probe(self, model: ForwardModel, inputs: Mapping[str, Any], times: Any) -> "Probe":
        times, grid = np.atleast_1d(np.asarray(times, float)), None
        if self.lag or self.start:
            grid = model.fine_times(self.depth, max(times.max() - self.delays[0], 1e-9))
        return Probe(
            times,
            self.place(inputs),
            self.error.origin,
            inputs[self.gain_input] if self.gain_input else None,
            grid,
            inputs[self.lag] if isinstance(self.lag, str) else self.lag,
            inputs[self.start.input] - self.start.nominal if self.start else 0.0,
        )

    def shown(self, model: ForwardModel, inputs: Mapping[str, Any], times: Any) -> np.ndarray:
        """Cases × times, from inputs that are numbers or vectors."""
        probe = self.probe(model, inputs, times)
        if probe.grid is None and probe.gain is None:
            return model.evaluate(inputs, np.reshape(probe.place, (-1, 1)), probe.times)
        return np.atleast_2d(shown(model, inputs, [probe], np))


class Probe(NamedTuple):
    """A sensor with its inputs put in, as numbers or graphs whose axes broadcast.

    `times` has a last axis of readings. If there is a lag or a delay, the model is read on `grid`.
    """

    times: np.ndarray
    place: Any
    origin: Any
    gain: Any
    grid: np.ndarray | None
    lag: Any
    delay: Any


def shown(
    model: ForwardModel, inputs: Mapping[str, Any], probes: Sequence[Probe], library: Any
) -> Any:
    """(..., readings) of all `probes` in turn, from one solve. `library` is NumPy or PyTensor."""
    asked = [probe.times if probe.grid is None else probe.grid for probe in probes]
    owner = np.repeat(np.arange(len(probes)), [times.shape[-1] for times in asked])
    place = sum(_column(probe.place) * (owner == index) for index, probe in enumerate(probes))
    solve = model.evaluate_stacked if library is np else model.temperature
    true = solve(inputs, place, _joined(asked, np))
    if all(probe.grid is None and probe.gain is None for probe in probes):
        return true
    ends = np.cumsum([0, *(times.shape[-1] for times in asked)]).tolist()
    traces = []
    for probe, first, last in zip(probes, ends, ends[1:], strict=False):
        trace = true[..., first:last]
        if probe.grid is not None:
            trace = _lagged(trace, probe, library)
        if probe.gain is not None:
            trace = _column(probe.origin) + _column(probe.gain) * (trace - _column(probe.origin))
        traces.append(trace)
    return _joined(traces, library)


def _lagged(on_grid: Any, probe: Probe, library: Any) -> Any:
    from thermal_pymc.physics.lag import lagged, lagged_adjoint

    rows = _joined([_column(probe.lag), on_grid, probe.times - _column(probe.delay)], library)
    if library is np:
        flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
        return lagged(flat, probe.grid).reshape(*rows.shape[:-1], -1)
    from thermal_pymc.tensors.ops import SolverOp

    return SolverOp(lagged, lagged_adjoint)(rows, probe.grid)


def _column(value: Any) -> Any:
    return (np.asarray(value) if np.isscalar(value) else value)[..., None]


def _joined(pieces: Sequence[Any], library: Any) -> Any:
    """Along the last axis, with the others broadcast."""
    batch = sum(
        library.zeros_like(piece.sum(-1, keepdims=True), dtype="float64") for piece in pieces
    )
    return library.concatenate([piece + batch for piece in pieces], axis=-1)
