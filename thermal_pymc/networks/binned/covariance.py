"""The binned algorithm: each trace has a covariance of its own, and specimens may differ."""

from collections.abc import Hashable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from thermal_pymc.networks.binned.block import Block, Member
from thermal_pymc.networks.binned.parts import Parts
from thermal_pymc.networks.binned.reducer import Reducer
from thermal_pymc.networks.binned.reduction import Reduction
from thermal_pymc.networks.binned.trace import Trace, range_of
from thermal_pymc.networks.covariance import (
    Covariance,
    Departure,
    Draws,
    Fitted,
    Pointwise,
    Simulation,
    left_out_log_density,
    surrogate_variance,
)

_DRAWS_AT_ONCE = 128
_CHANCE = 0.01  # that noise alone widens the bands over a bin


# An experiment's position in the study, and a sensor's name.
TraceKey = tuple[int, str]


class Binned(Covariance):
    _reductions: Mapping[TraceKey, Reduction] = {}

    def with_reductions(self, reductions: Mapping[TraceKey, Reduction]) -> "Binned":
        """The same, with these in place of the present statistics and points of those traces."""
        other = Binned(self.prepared, self.errors, self.unknowns, self.fitted)
        other._reductions = {**self._reductions, **reductions}
        return other

    def reducer(self, index: int, name: str) -> Reducer:
        """Of that sensor in the experiment at that position."""
        experiment, rows = self.fitted[index].experiment, self.fitted[index].rows[name]
        times, values = rows.time.to_numpy(), rows.observed.to_numpy()
        noise = self.noise_sd(experiment, name, {}, times, values)
        if (unknown := experiment.sensors[name].noise) and unknown.prior:
            noise = noise + unknown.prior.at_scores(np.zeros(1))
        return Reducer(self.prepared, experiment, name, times, values, noise)

    @cached_property
    def terms(self) -> Parts:
        return Parts(self.errors)

    @cached_property
    def members(self) -> list[Member]:
        return [self._member(fitted) for fitted in self.fitted]

    @cached_property
    def blocks(self) -> list[Block]:
        alike: dict[Hashable, list[Member]] = {}
        for member in self.members:
            alike.setdefault(member.likeness, []).append(member)
        return [
            Block(self.prepared.model_of(members[0].experiment), members, self.terms)
            for members in alike.values()
        ]

    def log_likelihood(self, variables: Mapping[str, Any]) -> Any:
        blocks = (block for block in self.blocks if block.series)
        return sum(block.log_likelihood(self._with_own(block, variables)) for block in blocks)

    @property
    def pointwise_size(self) -> int:
        return sum(trace.bins for member in self.members for trace in member.traces.values())

    def pointwise(self, draws: Draws, rng: np.random.Generator) -> Pointwise:
        count, found = len(next(iter(draws.values()))), {}
        for block in (block for block in self.blocks if block.members[0].traces):
            batches = [
                self._pointwise(
                    block, {k: v[a : a + _DRAWS_AT_ONCE] for k, v in draws.items()}, rng
                )
                for a in range(0, count, _DRAWS_AT_ONCE)
            ]
            for row, member in enumerate(block.members):
                found[member.index] = np.concatenate([batch[..., row, :] for batch in batches], 1)
        labels = [
            pd.DataFrame({"experiment": member.experiment.name, "sensor": name} | columns)
            for member in self.members
            for name, trace in member.traces.items()
            for means in [trace.summary[: trace.bins]]
            for columns in [{"time": means @ trace.times, "observed": means @ trace.values}]
        ]
        values = np.concatenate([found[index] for index in sorted(found)], axis=-1)
        return Pointwise(pd.concat(labels, ignore_index=True), *values)

    def departures(
        self, simulation: Simulation, draws: Draws, rng: np.random.Generator, index: int | None
    ) -> dict[str, Departure]:
        return {name: self._departure(simulation, name, draws, index) for name in simulation.times}

    def discrepancy_sd(self, draws: Draws, sensor: str, rise: float) -> Any:
        # An offset may be the sensor's, but nothing shows that it is not the model's.
        shares = (self.errors.value(key, draws) for key in ("discrepancy", "ripple", "offset"))
        return np.sqrt(sum(share**2 for share in shares)) * abs(rise)

    def points(self, index: int) -> dict[str, np.ndarray]:
        return {name: trace.points for name, trace in self.members[index].traces.items()}

    def whitened(
        self, index: int, sensor: str, terms: Mapping[str, Any], at_points: np.ndarray
    ) -> np.ndarray:
        trace = self.members[index].traces[sensor]
        return trace.binned(at_points) @ self.whitening(index, sensor, terms).T

    def whitening(self, index: int, sensor: str, terms: Mapping[str, Any]) -> np.ndarray:
        """L⁻¹, where L Lᵀ is the covariance of a trace's statistics but for a surrogate's error."""
        member = self.members[index]
        values = {name: np.asarray(value) for name, value in {**member.typical, **terms}.items()}
        weights = self._weights(member, sensor, values) * (1 - self.terms.mask("surrogate"))
        covariance = np.tensordot(weights, member.traces[sensor].parts, 1)
        return np.linalg.inv(np.linalg.cholesky(covariance))

    def _member(self, fitted: Fitted) -> Member:
        experiment = fitted.experiment
        centres = {name: np.mean(ends) for name, ends in self.prepared.bounds.items()}
        typical = {name: centres.get(name, value) for name, value in experiment.nominal.items()}
        traces = {name: self._trace(fitted.index, name, typical) for name in fitted.rows}
        return Member(fitted.index, experiment, self.unknowns.own(experiment), traces, typical)

    def _trace(self, index: int, name: str, typical: Mapping[str, float]) -> Trace:
        reducer, experiment = self.reducer(index, name), self.fitted[index].experiment
        sensor, model = experiment.sensors[name], self.prepared.model_of(experiment)

        def surrogate_errors(points: np.ndarray) -> np.ndarray:
            # One surrogate errs alike in all the traces that it serves, and they are taken as
            # independent. However n errors are correlated, n times each one's covariance bounds it.
            error = model.error(typical, np.array(sensor.depth), points)
            assert error
            served = (each.rows for each in self.fitted if each.experiment.load == experiment.load)
            return np.sqrt(sum(map(len, served))) * error.typical_errors()

        return Trace(
            self.terms,
            self.stated_error(experiment, name),
            reducer.times,
            reducer.values,
            reducer.noise,
            partial(self.prepared.nominal, experiment, name),
            self.prepared.baseline(experiment, name),
            sensor.has_offset(self.errors.likelihood),
            surrogate_errors if experiment.load in self.prepared.surrogates else None,
            self._reductions.get((index, name)) or reducer.usual(),
        )

    def _with_own(self, block: Block, variables: Mapping[str, Any]) -> dict[str, Any]:
        """`variables`, with the block's members picked from each vector of specimens' values."""
        values = dict(variables)
        for name in block.own:
            picks = np.equal.outer(self.unknowns.specimens[name], block.indices).astype(float)
            values[name] = variables[self.unknowns.variable_of(name)] @ picks
        return values

    def _weights(self, member: Member, sensor: str, values: Mapping[str, Any]) -> np.ndarray:
        """(..., parts) for one trace, from values of shape (...)."""
        alone = Block(self.prepared.model_of(member.experiment), [member], self.terms)
        weights = alone.weights({name: np.asarray(v)[..., None] for name, v in values.items()}, np)
        return weights[..., 0, list(member.traces).index(sensor), :]

    def _pointwise(self, block: Block, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """The log densities and the replicates, as 2 × draws × members × the traces' bins."""
        count = len(next(iter(draws.values())))
        columns = {name: v[:, None] if v.ndim == 1 else v for name, v in draws.items()}
        values, batch = self._with_own(block, columns), np.zeros((count, 1, 1, 1))
        shape = len(block.members), block.series, block.width
        outputs = block.outputs(values, np)
        outputs = outputs.reshape(*outputs.shape[:-2], *shape) + batch
        weights = block.weights(values, np) + batch  # draws × members × series × parts
        precisions = block.precisions(weights).matrices
        residuals, parts = block.observed.reshape(shape) - outputs, []
        # A contrast is no reading to plot or to leave out, so it only counts among "the others".
        for series, (name, first) in enumerate(block.members[0].traces.items()):
            bins, precision = first.bins, precisions[:, :, series]
            pull = (precision[..., :bins, :] @ residuals[:, :, series, :, None])[..., 0]
            diagonal = np.diagonal(precision, axis1=-2, axis2=-1)[..., :bins]
            logs = left_out_log_density(pull, diagonal)
            errors = [
                member.traces[name].random_errors(weights[:, row, series], rng)[:, :bins]
                for row, member in enumerate(block.members)
            ]
            parts.append([logs, outputs[:, :, series, :bins] + np.stack(errors, axis=1)])
        return np.concatenate(parts, axis=-1)

    def _departure(
        self, simulation: Simulation, name: str, draws: Draws, index: int | None
    ) -> Departure:
        """The bias and discrepancy, conditioned on the sensor's fitted readings if it has any.

        With c their covariance with the statistics, their mean is c Σ⁻¹ r, and their variance
        falls by c Σ⁻¹ cᵀ.
        """
        experiment, terms = simulation.experiment, self.terms
        sensor, times, shown = (
            experiment.sensors[name],
            simulation.times[name],
            simulation.shown[name],
        )
        member = None if index is None else self.members[index]
        trace = member.traces.get(name) if member else None
        true, batch = np.nanmean(shown, 0), np.zeros((len(shown), 1))
        baseline = trace.baseline if trace else simulation.baselines[name]
        rise = true - baseline if baseline is not None else range_of(true) + 0 * true
        if trace:
            # Σ has the trace's own rise, so c must too. Past its end the model's takes over.
            is_within = (times <= trace.times[-1]) | (baseline is None)
            rise = np.where(is_within, np.interp(times, trace.times, trace.rise_at_readings), rise)
        peak = trace.peak if trace else np.abs(rise).max()
        scales, error = terms.scales(rise, peak), self.stated_error(experiment, name)
        bias = error.bias_sd(true if baseline is None else baseline + rise)
        weights = terms.weights(draws, np) + batch
        sizes = weights @ terms.of_discrepancy  # draws × discrepancies
        offsets = (
            weights @ terms.mask("offset") * peak**2 * sensor.has_offset(self.errors.likelihood)
        )
        mean, variance = np.zeros_like(shown), bias**2 + offsets[:, None] + sizes @ scales**2
        if member and trace:
            fitted = sensor.shown(simulation.model, simulation.inputs, trace.points) + batch
            residuals = trace.observed - trace.binned(fitted)
            own_weights = self._weights(member, name, {**draws, **simulation.inputs})
            precisions = np.linalg.inv(np.tensordot(own_weights + batch, trace.parts, 1))
            variances, crosses = trace.against(times)
            variance += sizes @ (scales**2 * (variances - 1))
            smooth, level = scales[..., None] * crosses, np.outer(bias, trace.bias)
            for draw, precision in enumerate(precisions):
                cross = level + offsets[draw] * trace.level + np.tensordot(sizes[draw], smooth, 1)
                gain = cross @ precision
                mean[draw] = gain @ residuals[draw]
                variance[draw] -= np.einsum("ij,ij->i", gain, cross)
        variance = np.maximum(variance, 0) + surrogate_variance(simulation, name)
        noise = self.noise_sd(experiment, name, draws, times, true)
        # A likelihood with no model error must not gain one here, or its bands would hide a misfit.
        if trace and trace.bins < len(trace.times) and self.errors.has("ripple"):
            prediction, expected = np.nanmean(shown + mean, 0), np.nanmean(variance, 0)
            stated = np.atleast_2d(noise**2).mean(0)
            variance = variance + _missed_within_bins(trace, times, prediction, expected, stated)
        return Departure(mean, np.sqrt(variance + noise**2))


def _missed_within_bins(
    trace: Trace, times: np.ndarray, prediction: np.ndarray, error: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """At each of `times`, the variance of a model's error too fast for the statistics to see.

    It is what the readings in that bin scatter about the `prediction`, beyond the variances of its
    `error` and of the `noise`, and beyond chance. Noise that was understated is not made up for,
    so that the bands still show it.
    """
    readings = np.searchsorted(trace.times, times).clip(max=len(trace.times) - 1)
    is_fitted = trace.times[readings] == times
    bins = np.searchsorted(trace.reduction.statistics.starts, readings, "right") - 1
    counts = np.maximum(np.bincount(bins, is_fitted, trace.bins), 1)
    squares, freedom, _ = trace.scatter
    expected = error + np.maximum(noise, squares / max(freedom, 1))
    seen, expected = (
        np.bincount(bins, is_fitted * each, trace.bins) / counts
        for each in ((trace.values[readings] - prediction) ** 2, expected)
    )
    is_real = seen > expected * stats.chi2.isf(_CHANCE, counts) / counts
    return is_fitted * (is_real * (seen - expected))[bins]
