"""Experiments that are alike enough to be evaluated as one batch."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign.errors import Trace
from thermal_pymc.networks.gaussian import mixed_normal, mixed_precisions
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.tensors.ops import KernelOp


@dataclass(frozen=True)
class Member:
    """An experiment, its position in the study, its own unknowns and the traces that are fitted."""

    index: int
    experiment: Experiment
    own: dict[str, Prior]
    traces: dict[str, Trace]

    @property
    def likeness(self) -> Hashable:
        shapes = tuple((name, trace.shape) for name, trace in self.traces.items())
        experiment = self.experiment
        return tuple(self.own.items()), shapes, tuple(experiment.measured), tuple(experiment.priors)


class Block:
    """An experiment's outputs are its traces' bins, then each measured input, each padded to
    `width`. Arrays of them end in the axes experiment × (series × width)."""

    def __init__(self, model: ForwardModel, members: Sequence[Member], weights: int) -> None:
        self.model, self.members, self._weights = model, members, weights
        first = members[0]
        self.own, self.indices = first.own, [member.index for member in members]
        self.priors, self._measured = list(first.experiment.priors), list(first.experiment.measured)
        lengths = [trace.shape[0] for trace in first.traces.values()] + [1] * len(self._measured)
        self.series, self.width = len(lengths), max(lengths, default=1)
        self._lengths = np.tile(lengths, len(members)).astype(np.int64)
        self._known = {
            name: _squeezed([member.experiment.inputs[name] for member in members])
            for name in model.inputs
            if name not in self.priors
        }

    @cached_property
    def observed(self) -> np.ndarray:
        values = np.zeros((len(self.members), self.series, self.width))
        for own, member in zip(values, self.members, strict=True):
            series = [trace.observed for trace in member.traces.values()]
            series += [np.array([each.value]) for each in member.experiment.measured.values()]
            for row, each in zip(own, series, strict=True):
                row[: len(each)] = each
        return values.reshape(len(values), -1)

    def outputs(self, values: Mapping[str, Any], library: Any) -> Any:
        """`values` has each input with a prior, with a last axis that broadcasts over members."""
        inputs = self._known | {name: values[name] for name in self.priors}
        slots = np.eye(self.series * self.width)[:: self.width]
        measured = zip(self._measured, slots[len(self.members[0].traces) :], strict=True)
        total = sum(inputs[name][..., None] * slot for name, slot in measured) + 0 * self.observed
        if not self.members[0].traces:
            return total
        sensor_of, times, averaging = self._points
        place = 0.0
        for index, name in enumerate(self.members[0].traces):
            depths = _squeezed([member.experiment.sensors[name].depth for member in self.members])
            depth = inputs.get(self.members[0].experiment.sensors[name].depth_input, depths)
            place = place + depth[..., None] * (sensor_of == index)
        if library is pt:
            return total + self.model.temperature(inputs, place, times) @ averaging
        return total + evaluate_stacked(self.model, inputs, place, times) @ averaging

    def log_likelihood(self, values: Mapping[str, Any], weights: Any) -> Any:
        residuals = (self.observed - self.outputs(values, pt)).ravel()
        row = pt.concatenate([pt.as_tensor(weights), residuals])
        return KernelOp(mixed_normal, 1)(row, self._parts, self._lengths)[0].sum()

    def precisions(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draws × members × series × width × width, and each member's log normaliser."""
        matrices, logs = mixed_precisions(weights, self._parts, self._lengths, self.width)
        shape = len(weights), len(self.members), self.series
        return matrices.reshape(*shape, self.width, self.width), logs.reshape(shape).sum(-1)

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each point's sensor, its time in each member, and the matrix that averages into bins."""
        shapes = [trace.shape for trace in self.members[0].traces.values()]
        sensor_of = np.repeat(np.arange(len(shapes)), [bins * each for bins, each in shapes])
        slots = np.concatenate([np.arange(bins).repeat(each) for bins, each in shapes])
        averaging = np.eye(self.series * self.width)[sensor_of * self.width + slots]
        times = [np.concatenate([t.points for t in m.traces.values()]) for m in self.members]
        return sensor_of, np.array(times), averaging / np.maximum(averaging.sum(0), 1)

    @cached_property
    def _parts(self) -> np.ndarray:
        parts = np.zeros((len(self.members), self.series, self._weights, self.width**2))
        for own, member in zip(parts, self.members, strict=True):
            for row, trace in zip(own, member.traces.values(), strict=False):
                row[:, : trace.shape[0] ** 2] = trace.parts.reshape(self._weights, -1)
            variances = [m.error.sd(m.value) ** 2 for m in member.experiment.measured.values()]
            own[len(member.traces) :, 0, 0] = variances
        return parts.reshape(-1, *parts.shape[2:])


def evaluate_stacked(
    model: ForwardModel, inputs: Mapping[str, Any], place: Any, time: Any
) -> np.ndarray:
    """`model.evaluate` with any leading axes."""
    batches = [np.shape(inputs[name]) for name in model.inputs]
    shape = np.broadcast_shapes(*batches, np.shape(place)[:-1], np.shape(time)[:-1])

    def flat(value: Any, last: tuple[int, ...]) -> np.ndarray:
        rows = np.reshape(value, (-1, *last))
        if len(rows) == 1 or (rows == rows[0]).all():
            return rows[:1]
        return np.broadcast_to(value, shape + last).reshape(-1, *last)

    values = {name: flat(inputs[name], ()) for name in model.inputs}
    result = model.evaluate(values, *(flat(v, np.shape(v)[-1:]) for v in (place, time)))
    return np.broadcast_to(result, (int(np.prod(shape)), result.shape[1])).reshape(*shape, -1)


def _squeezed(values: Sequence[Any]) -> np.ndarray:
    return np.array(values if len(set(values)) > 1 else values[0], float)
