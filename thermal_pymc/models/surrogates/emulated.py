"""A surrogate or a user's graph behind the forward-model interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse

from thermal_pymc.models.interface import Case, ForwardModel, InputSpec, LowRank
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.surrogate import Surrogate

_MOST_DENSE = 2_000_000  # entries of a matrix that interpolates; a larger one is not formed
_STRAY_SHARE = 0.05  # of an input's draws, which may lie beyond the runs as a normal's tails do


@dataclass(frozen=True, eq=False)
class Emulated(ForwardModel):
    """The emulator's outputs, interpolated linearly in time.

    `places` has the place of each of its sensors. `original` is the model that it stands for, if
    there is one. Places and times must be numbers, not graphs.
    """

    emulator: Emulator
    places: Mapping[str, float]
    original: ForwardModel | None = None

    is_quick = True

    @property
    def inputs(self) -> Mapping[str, InputSpec]:
        if self.original is None:
            return dict.fromkeys([*self.emulator.input_names, *self.emulator.fixed], InputSpec(""))
        return self.original.inputs

    @property
    def sensors(self) -> Sequence[str] | None:
        return list(self.places) if self.original is None else self.original.sensors

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> TensorVariable:
        place, time = np.broadcast_arrays(np.atleast_1d(place), np.atleast_1d(time))
        points = pt.as_tensor(self._points(inputs))
        rows = pt.atleast_2d(points)
        reader = self._reader(place.ravel(), time.ravel())  # all readings × outputs
        offset: Any = 0.0
        if isinstance(surrogate := self.emulator, Surrogate):
            values, weights = surrogate.latent(rows)[0], reader @ surrogate.basis.T
            offset = (reader @ surrogate.envelope[1]).reshape(time.shape)
        elif time.ndim == 1 and np.prod(reader.shape) > _MOST_DENSE:
            values = _gathered(self.emulator.stacked_graph(rows), reader)
            return values if points.ndim > 1 else values[0]
        else:
            values, weights = self.emulator.stacked_graph(rows), reader.toarray()
        values = values if points.ndim > 1 else values[0]
        if time.ndim == 1:
            return offset + values @ weights.T
        return offset + (values[..., None, :] * weights.reshape(*time.shape, -1)).sum(-1)

    def error(
        self, inputs: Mapping[str, Any], place: np.ndarray, time: np.ndarray
    ) -> LowRank | None:
        if not isinstance(surrogate := self.emulator, Surrogate):
            return None
        points = self._points(inputs)
        if isinstance(points, TensorVariable):
            varying: Sequence[Any] = surrogate.latent(pt.atleast_2d(points))
            varying = varying if points.ndim > 1 else [part[0] for part in varying]
        else:
            flat = surrogate.latent_values(points.reshape(-1, points.shape[-1]))
            varying = [part.reshape((*points.shape[:-1], *part.shape[1:])) for part in flat]
        reader = self._reader(*np.broadcast_arrays(place, time))
        return LowRank(
            reader @ surrogate.envelope[1],
            (reader @ surrogate.basis.T).T,
            surrogate.arrays["error_correlation"],
            (reader @ surrogate.arrays["truncation_examples"].T).T,
            surrogate.components,
            *varying,
        )

    def outside_domain(self, inputs: Mapping[str, Any]) -> list[str]:
        emulator = self.emulator
        reasons = [
            f"every run has {name} = {value:g}"
            for name, value in emulator.fixed.items()
            if not np.allclose(inputs[name], value, rtol=1e-9, atol=0)
        ]
        if not isinstance(emulator, Surrogate):
            return reasons
        for name, (lower, upper) in emulator.ranges.iterrows():
            values, slack = np.asarray(inputs[name]), self.slack * (upper - lower)
            if np.mean((values < lower - slack) | (values > upper + slack)) > _STRAY_SHARE:
                reasons.append(f"{name} lies outside the runs' range, {lower:.4g} to {upper:.4g}")
        if reasons:
            return reasons
        # The ranges have been judged with their slack, so only the gaps inside them are sought.
        points = np.atleast_2d(self._points(inputs)).clip(*emulator.ranges.to_numpy().T)
        if np.mean(is_far := emulator.is_far(points)) > _STRAY_SHARE:
            example = zip(emulator.input_names, points[is_far][0], strict=True)
            listed = ", ".join(f"{name} = {value:.4g}" for name, value in example)
            reasons.append(f"no run is near inputs such as {listed}")
        return reasons

    @property
    def slack(self) -> float:
        """The share of an input's range by which its edge is uncertain, for so many runs."""
        return 0.02 + 2 / len(self.emulator.design)

    def output_times(self, place: float) -> np.ndarray:
        return self.emulator.layout.times(self._sensor_at(place))

    def material(self, *arguments: Any, **keywords: Any) -> Any:
        assert self.original
        return self.original.material(*arguments, **keywords)

    def discretisation_error(self, case: Case) -> float:
        return self.original.discretisation_error(case) if self.original else 0.0

    def _rows_at_once(self, readings: int) -> int:
        return max(2**20 // readings, 1)

    def _evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        *inputs, place, time = arrays
        place, time = np.broadcast_arrays(place, time)
        outputs = self.emulator.stacked(self._points(dict(zip(self.inputs, inputs, strict=True))))
        reader = self._reader(place.ravel(), time.ravel())
        if len(time) == 1:
            return (reader @ outputs.T).T
        # Each case has readings of its own, which take their outputs from that case's row.
        entries = reader.tocoo()
        terms = entries.data * outputs[entries.row // time.shape[1] % len(outputs), entries.col]
        return np.bincount(entries.row, terms, time.size).reshape(time.shape)

    def _points(self, inputs: Mapping[str, Any]) -> Any:
        """(..., inputs), in the emulator's order. It is a graph if any input is one."""
        values = [inputs[name] for name in self.emulator.input_names]
        is_graph = any(isinstance(value, TensorVariable) for value in values)
        convert = pt.as_tensor if is_graph else np.asarray
        units = np.eye(len(values))
        return sum(convert(v)[..., None] * unit for v, unit in zip(values, units, strict=True))

    def _reader(self, place: np.ndarray, time: np.ndarray) -> sparse.csr_array:
        """Readings × outputs: linear interpolation in time, on the sensor at each place."""
        layout, spots = self.emulator.layout, np.unique(place)
        blocks = [layout.interpolation(self._sensor_at(s), time[place == s]) for s in spots]
        by_place = np.argsort(place, kind="stable")
        return sparse.vstack(blocks).tocsr()[np.argsort(by_place)]

    def _sensor_at(self, place: float) -> str:
        return {spot: name for name, spot in self.places.items()}[float(place)]


def _gathered(outputs: TensorVariable, reader: sparse.csr_array) -> TensorVariable:
    """`outputs @ reader.T`, given that each reading lies between two outputs."""
    first, last = reader.indptr[:-1], reader.indptr[1:] - 1
    before, after = (outputs.T[reader.indices[entry]].T for entry in (first, last))
    return reader.data[first] * before + (1 - reader.data[first]) * after
