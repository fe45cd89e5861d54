"""The standard uncertainties of one experiment's comparison with the model.

Let f(m, s) be what a sensor shows when the model's inputs are m and its own depth, lag and start
are s. With m₀ and s₀ their nominal values,

    S        = f(m₀, s₀)
    u_input² = var f(m, s₀)
    u_D²     = var f(m₀, s) + noise² + bias² + gain²
    u_val²   = u_num² + u_input² + u_D²

Where m and s share an input, var f(m, s) replaces the sum of those two variances in u_val.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.before_fitting import REPLICATES, KnownInputs
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.sensor import Probe, shown

# The grid convergence index is this many times Richardson's estimate, where two grids are compared
# and the order is assumed. The index is taken as a 95 % bound, which is two standard deviations.
_SAFETY_FACTOR, _COVERAGE_FACTOR = 3.0, 2.0

# An array for each sensor, whose last axis is its readings.
BySensor = dict[str, np.ndarray]


class Propagated(NamedTuple):
    """Variances at one sensor's readings, as replicates × readings, and the draws that failed."""

    of_inputs: np.ndarray
    of_sensor: np.ndarray
    of_both: np.ndarray
    failed: int


@dataclass(frozen=True)
class Budget:
    """One experiment's prediction and uncertainties, at any `times` of its sensors."""

    campaign: Campaign
    experiment: Experiment
    inputs: KnownInputs

    @property
    def model(self) -> ForwardModel:
        return self.campaign.prepared.model_of(self.experiment)

    def predicted(self, times: BySensor) -> BySensor:
        """S."""
        return self._nominally_shown(self.model, times)

    def predicted_mcse(self, times: BySensor) -> BySensor:
        """The error in S that comes of sampling the inputs' means, which is zero for exact ones."""
        means = self.inputs.replicate_nominals
        if not any(map(np.ndim, means.values())):
            return {name: np.zeros(len(at)) for name, at in times.items()}
        replicates = self._shown(self.model, means, means, times)
        return {name: standard_error(each) for name, each in replicates.items()}

    def numerical(self, times: BySensor) -> BySensor:
        """u_num: of the mesh and steps, of interpolating outputs, and of a surrogate."""
        model, nominal = self.model, self.inputs.nominal
        solver = model.original if isinstance(model, Emulated) else model
        of_mesh = dict.fromkeys(times, np.zeros(1))
        if isinstance(solver, Conduction):
            coarse, fine = (self._nominally_shown(s, times) for s in (solver, solver.reference))
            of_mesh = {name: RICHARDSON * (coarse[name] - fine[name]) for name in times}
        found = {}
        for name, at in times.items():
            place = self.experiment.sensors[name].depth
            estimate = np.hypot(of_mesh[name], model.interpolation_errors(nominal, place, at))
            variance = (_SAFETY_FACTOR * estimate / _COVERAGE_FACTOR) ** 2
            if of_surrogate := model.error(nominal, np.array(place), at):
                variance += of_surrogate.variance()
            found[name] = np.sqrt(variance)
        return found

    def stated(self, name: str, times: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The part of u_D that is noise, bias and gain. A share is one of the measured rise."""
        experiment, sensor = self.experiment, self.experiment.sensors[name]
        learnt = {}
        if sensor.noise and (prior := sensor.noise.prior):
            # A noise of unknown size has the variance E[σ²].
            learnt[sensor.noise.name] = np.array([np.hypot(prior.mean, prior.sd)])
        noise = self.campaign.covariance.noise_sd(experiment, name, learnt, times, observed)
        gain = experiment.priors[sensor.gain_input].sd if sensor.gain_input else 0.0
        of_gain = gain * (observed - sensor.error.origin)
        return np.sqrt(np.ravel(noise) ** 2 + sensor.error.bias_sd(observed) ** 2 + of_gain**2)

    def propagated(self, times: BySensor) -> dict[str, Propagated]:
        nominal, draws = self.inputs.nominal, self._draws
        uncertain = {name: at for name, at in times.items() if self._uncertain_inputs_of(name)}
        sharing = {name: at for name, at in times.items() if self.shares_an_input(name)}
        of_inputs = self._shown(self.model, draws, nominal, times)
        of_sensors = self._shown(self.model, nominal, draws, uncertain)
        of_both = self._shown(self.model, draws, draws, sharing)
        found = {}
        for name, at in times.items():
            samples = [of_inputs[name], of_sensors.get(name, np.zeros((1, len(at))))]
            samples += [of_both[name]] if name in sharing else []
            first, second, *joint = map(_replicate_variances, samples)
            failures = sum(~np.isfinite(each).all(1) for each in samples)
            together = joint[0] if joint else first + second
            found[name] = Propagated(first, second, together, int(np.count_nonzero(failures)))
        return found

    def rough_variances(self, times: BySensor, predicted: BySensor) -> BySensor:
        """var f(m, s) from a few draws, which is cheap at any number of readings."""
        totals = {name: np.zeros(len(at)) for name, at in times.items()}
        for index in range(REPLICATES):
            draw = {name: v[index] if np.ndim(v) else v for name, v in self._draws.items()}
            for name, [values] in self._shown(self.model, draw, draw, times).items():
                totals[name] += np.nan_to_num(values - predicted[name]) ** 2 / REPLICATES
        return totals

    def shares_an_input(self, name: str) -> bool:
        """Whether an uncertain input of this sensor is the model's too, or varies with one."""
        of_sensor = self._uncertain_inputs_of(name)
        pairs = (each.inputs for each in self.campaign.study.correlations)
        related = of_sensor.union(*(pair for pair in pairs if of_sensor.intersection(pair)))
        return bool(related.intersection(self.model.inputs))

    @cached_property
    def _draws(self) -> dict[str, Any]:
        """With each gain held at one, since its effect is known without sampling."""
        gains = (sensor.gain_input for sensor in self.experiment.sensors.values())
        return self.inputs.draws | {gain: 1.0 for gain in gains if gain}

    def _uncertain_inputs_of(self, name: str) -> set[str]:
        names = self.experiment.sensors[name].input_names
        return {each for each in names if np.ndim(self._draws[each])}

    def _nominally_shown(self, model: ForwardModel, times: BySensor) -> BySensor:
        nominal = self.inputs.nominal
        return {name: row for name, [row] in self._shown(model, nominal, nominal, times).items()}

    def _shown(
        self,
        model: ForwardModel,
        of_model: Mapping[str, Any],
        of_sensors: Mapping[str, Any],
        times: BySensor,
    ) -> BySensor:
        """f(m, s) as cases × readings, where the cases are one unless some input has draws.

        A depth that follows a thickness lies beyond the back face L when only one of the two is
        varied. The temperature is then continued with its slope there: T(L + d) = 2T(L) − T(L − d).
        """
        if not times:
            return {}

        def read(probes: list[Probe]) -> np.ndarray:
            return np.atleast_2d(shown(model, of_model, probes, np))

        inside, mirrored, is_beyond = [], [], False
        for name, at in times.items():
            sensor = self.experiment.sensors[name]
            probe, excess = sensor.probe(model, of_sensors, at), 0.0
            if sensor.depth_input in model.inputs:
                excess = np.maximum(probe.place - model.deepest(of_model), 0.0)
            inside.append(probe._replace(place=probe.place - excess))
            mirrored.append(probe._replace(place=probe.place - 2 * excess))
            is_beyond |= bool(np.any(excess))
        values = 2 * read(inside) - read(mirrored) if is_beyond else read(inside)
        ends = np.cumsum([len(at) for at in times.values()])[:-1]
        return dict(zip(times, np.split(values, ends, axis=1), strict=True))


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis. One row stands for replicates that are all the same."""
    if len(replicates) == 1:
        return np.zeros(replicates.shape[1:])
    return (replicates - replicates[0]).std(0, ddof=1) / np.sqrt(len(replicates))


def _replicate_variances(values: np.ndarray) -> np.ndarray:
    """Replicates × readings, whose mean is the variance of draws × readings, less failed draws."""
    if len(values) == 1:
        return np.zeros((REPLICATES, values.shape[1]))
    is_solved = np.isfinite(values)
    solved = np.where(is_solved.sum(0) > 1, is_solved.sum(0), np.nan)
    mean = values.sum(0, where=is_solved) / solved
    squares = np.where(is_solved, values - mean, 0.0) ** 2
    return squares.reshape(REPLICATES, -1, values.shape[1]).sum(1) * REPLICATES / solved
