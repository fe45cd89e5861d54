"""Experiments that are alike enough to be evaluated as one batch."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from thermal_pymc.models.interface import ForwardModel, LowRank
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.networks.binned.trace import Trace
from thermal_pymc.networks.gaussian import mixed_normal, mixed_precisions
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.sensor import shown
from thermal_pymc.tensors.ops import KernelOp

_MOST_EXTRA_POINTS = (
    1.5  # as a factor, that a member reads so as to share its times with the others
)


@dataclass(frozen=True)
class Member:
    """An experiment, its position in the study, its own unknowns and the traces that are fitted.

    `typical` are inputs at which a surrogate's error has its usual size.
    """

    index: int
    experiment: Experiment
    own: dict[str, Prior]
    traces: dict[str, Trace]
    typical: Mapping[str, float]

    @property
    def likeness(self) -> Hashable:
        experiment = self.experiment
        sensors = (experiment.sensors[name] for name in self.traces)
        instruments = tuple((s.depth_input, s.lag, s.gain_input, s.start) for s in sensors)
        shapes = tuple((name, trace.bins) for name, trace in self.traces.items())
        inputs = tuple(experiment.inputs), tuple(experiment.priors), tuple(experiment.measured)
        return tuple(self.own.items()), shapes, instruments, inputs, experiment.load


class Precisions(NamedTuple):
    """Each series' Σ⁻¹, padded with zeros, and each member's log density at no residual."""

    matrices: np.ndarray  # (..., members, series, width, width)
    normalisers: np.ndarray  # (..., members)

    def log_density(self, residuals: np.ndarray) -> np.ndarray:
        """(..., members, cases), from residuals as (..., members, series × width, cases)."""
        shaped = residuals.reshape(*residuals.shape[:-2], *self.matrices.shape[-3:-1], -1)
        return self.normalisers[..., None] - 0.5 * (shaped * (self.matrices @ shaped)).sum((-3, -2))


class Block:
    """A member's *series* are its traces' statistics, then each measured input.

    `lengths` is members × series, and each series is padded to `width`.

    Every method takes `values`: each input with a prior and each error term, as numbers or graphs
    whose last axis, if they have any, broadcasts over the members.
    """

    def __init__(self, model: ForwardModel, members: Sequence[Member], terms: Parts) -> None:
        self.model, self.members, self.terms = model, members, terms
        first = members[0]
        self.own, self.indices = first.own, [member.index for member in members]
        self.priors, self._measured = list(first.experiment.priors), list(first.experiment.measured)
        lengths = [
            [len(trace.observed) for trace in member.traces.values()] + [1] * len(self._measured)
            for member in members
        ]
        self.lengths = np.array(lengths, np.int64)
        self.series, self.width = self.lengths.shape[1], int(self.lengths.max(initial=1))
        self._known = {
            name: _squeezed([member.experiment.inputs[name] for member in members])
            for name in first.experiment.inputs
            if name not in self.priors
        }

    @cached_property
    def observed(self) -> np.ndarray:
        """Members × (series × width)."""
        values = np.zeros((len(self.members), self.series, self.width))
        for own, member in zip(values, self.members, strict=True):
            series = [trace.observed for trace in member.traces.values()]
            series += [np.array([each.value]) for each in member.experiment.measured.values()]
            for row, each in zip(own, series, strict=True):
                row[: len(each)] = each
        return values.reshape(len(values), -1)

    def outputs(self, values: Mapping[str, Any], library: Any) -> Any:
        """What the model makes of `observed`, with any leading axes of `values`."""
        inputs, first = self._inputs(values), self.members[0]
        slots = np.eye(self.series * self.width)[:: self.width]
        measured = zip(self._measured, slots[len(first.traces) :], strict=True)
        total = sum(inputs[name][..., None] * slot for name, slot in measured) + 0 * self.observed
        if not first.traces:
            return total
        probes = []
        for name, (times, depths, origins) in self._sensors.items():
            sensor = first.experiment.sensors[name]
            probe = sensor.probe(self.model, inputs, times)._replace(origin=origins)
            probes.append(probe if sensor.depth_input else probe._replace(place=depths))
        at_points = shown(self.model, inputs, probes, library)
        if self._binning.ndim == 2:
            return total + at_points @ self._binning
        return total + (at_points[..., None, :] @ self._binning)[..., 0, :]

    def weights(self, values: Mapping[str, Any], library: Any, factor: float = 1.0) -> Any:
        """(..., members, series, parts), of each part of each series' covariance."""
        terms = self.terms
        noise_parts = terms.mask("white", "correlated")
        learnt = sum(self._noises.values(), np.zeros((len(self.members), self.series)))
        scales = 1 - (learnt > 0)[..., None] * noise_parts
        for name, per_variance in self._noises.items():
            variance = values[name][..., None, None] ** 2
            scales = scales + variance * (per_variance[..., None] * noise_parts)
        if error := self._surrogate_error(self._inputs(values)):
            of_components, of_remainder = self._surrogate_norms
            size = (error.variances[..., None, :] * of_components).sum(-1)
            size = size + error.remainder_scale[..., None] * of_remainder
            carried = terms.mask("surrogate")
            scales = scales * (1 - carried) + size[..., None] * carried
        return terms.weights(values, library, factor)[..., None, :] * scales

    @property
    def weights_vary_by_specimen(self) -> bool:
        """Whether the covariance depends on own inputs, as a surrogate's error does."""
        return bool(self.own) and len(self.terms.slots["surrogate"]) > 0

    def log_likelihood(self, values: Mapping[str, Any]) -> Any:
        weights = pt.as_tensor(self.weights(values, pt))
        residuals = self.observed - self.outputs(values, pt)
        row = pt.concatenate([weights.ravel(), residuals.ravel()])
        of_bins = KernelOp(mixed_normal, 1)(row, self._parts, self.lengths.ravel())[0].sum()
        return of_bins + self._scatter_log_density(weights, pt).sum() if self._noises else of_bins

    def precisions(self, weights: np.ndarray) -> Precisions:
        rows = weights.reshape(-1, len(self._parts), self.terms.count)
        matrices, logs = mixed_precisions(rows, self._parts, self.lengths.ravel(), self.width)
        normalisers = logs.reshape(weights.shape[:-1]).sum(-1)
        if self._noises:
            normalisers += self._scatter_log_density(weights, np)
        return Precisions(
            matrices.reshape(*weights.shape[:-1], self.width, self.width), normalisers
        )

    def _inputs(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self._known | {name: values[name] for name in self.priors}

    def _surrogate_error(self, inputs: Mapping[str, Any]) -> LowRank | None:
        """Its sizes are the same at every reading, so any one will do."""
        first = self.members[0]
        for name, trace in first.traces.items():
            place = np.array(first.experiment.sensors[name].depth)
            return self.model.error(inputs, place, trace.points[:1])
        return None

    @cached_property
    def _surrogate_norms(self) -> tuple[np.ndarray, np.ndarray]:
        """What turns a surrogate's variances into a trace's mean square, over the typical one.

        Members × series × components, and members × series for its remainder.
        """
        rows = []
        for member in self.members:
            for name, trace in member.traces.items():
                place = np.array(member.experiment.sensors[name].depth)
                error = self.model.error(member.typical, place, trace.points)
                assert error
                norms = np.r_[np.mean(error.basis**2, 1), np.mean(error.remainders**2)]
                rows.append(
                    norms / (np.r_[error.variances, error.remainder_scale] @ norms + 1e-300)
                )
            rows += [0 * rows[-1]] * len(self._measured)
        norms = np.reshape(rows, (len(self.members), self.series, -1))
        return norms[..., :-1], norms[..., -1]

    @cached_property
    def _noises(self) -> dict[str, np.ndarray]:
        """For each learnt noise, members × series of 1 / the variance in its traces' parts."""
        noises: dict[str, np.ndarray] = {}
        for row, member in enumerate(self.members):
            for column, (name, trace) in enumerate(member.traces.items()):
                if noise := member.experiment.sensors[name].noise:
                    mask = noises.setdefault(noise.name, np.zeros((len(self.members), self.series)))
                    mask[row, column] = trace.noise[0] ** -2
        return noises

    def _scatter_log_density(self, weights: Any, library: Any) -> Any:
        """(..., members), of the scatter within the bins of traces whose noise is learnt."""
        squares, freedom, parts = self._scatters
        variance = (weights * parts).sum(-1) + (freedom == 0)
        return -0.5 * (freedom * library.log(2 * np.pi * variance) + squares / variance).sum(-1)

    @cached_property
    def _scatters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        squares, freedom = np.zeros((2, len(self.members), self.series))
        parts = np.zeros((*squares.shape, self.terms.count))
        for row, member in enumerate(self.members):
            for column, (name, trace) in enumerate(member.traces.items()):
                if member.experiment.sensors[name].noise:
                    squares[row, column], freedom[row, column], parts[row, column] = trace.scatter
        return squares, freedom, parts

    @cached_property
    def _sensors(self) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each sensor's points, depth and origin, with an axis of members where those differ."""
        return {
            name: (
                _squeezed(list(self._points[name])),
                _squeezed([member.experiment.sensors[name].depth for member in self.members]),
                _squeezed([member.traces[name].error.origin for member in self.members]),
            )
            for name in self.members[0].traces
        }

    @cached_property
    def _points(self) -> dict[str, np.ndarray]:
        """For each sensor, members × the times at which the model is read.

        Members whose points are much the same all take all of them, so that one solve can serve
        replicates. Otherwise each has its own, padded with its last.
        """
        found = {}
        for name in self.members[0].traces:
            each = [member.traces[name].points for member in self.members]
            most, union = max(map(len, each)), np.unique(np.concatenate(each))
            if len(union) <= _MOST_EXTRA_POINTS * most:
                found[name] = np.tile(union, (len(each), 1))
            else:
                found[name] = np.array([np.pad(own, (0, most - len(own)), "edge") for own in each])
        return found

    @cached_property
    def _binning(self) -> np.ndarray:
        """All sensors' points × (series × width), after an axis of members if theirs differ."""
        matrices = []
        for series, (name, points) in enumerate(self._points.items()):
            matrix = np.zeros((*points.shape, self.series * self.width))
            for own, times, member in zip(matrix, points, self.members, strict=True):
                trace, first = member.traces[name], series * self.width
                weights = trace.reduction.quadrature.weights.T  # its points × its statistics
                columns = own[:, first : first + weights.shape[1]]
                np.add.at(columns, np.searchsorted(times, trace.points), weights)
            matrices.append(matrix)
        return _squeezed(list(np.concatenate(matrices, axis=1)))

    @cached_property
    def _parts(self) -> np.ndarray:
        """(members × series) × parts × entries, as the kernels take them."""
        count = self.terms.count
        parts = np.zeros((len(self.members), self.series, count, self.width**2))
        for own, member in zip(parts, self.members, strict=True):
            for row, trace in zip(own, member.traces.values(), strict=False):
                row[:, : len(trace.observed) ** 2] = trace.parts.reshape(count, -1)
            # A measured input's whole variance stands where a bias does, whose weight is one.
            variances = [m.error.sd(m.value) ** 2 for m in member.experiment.measured.values()]
            own[len(member.traces) :, :, 0] = np.outer(variances, self.terms.mask("bias"))
        return parts.reshape(-1, *parts.shape[2:])


def _squeezed(values: Sequence[Any]) -> np.ndarray:
    """Stacked along an axis of members, unless all are the same."""
    stacked = np.array(values, float)
    return np.asarray(stacked[0]) if (stacked == stacked[0]).all() else stacked
