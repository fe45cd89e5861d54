"""The spectral algorithm, for many sensors in experiments that share every unknown.

Its discrepancy is Kennedy and O'Hagan's: experiments have part of it in common, and that part is
carried to a new setting.
"""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import LowRank
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.networks.covariance import (
    Covariance,
    Departure,
    Draws,
    Fitted,
    Pointwise,
    Simulation,
)
from thermal_pymc.networks.spectral.group import Group
from thermal_pymc.networks.spectral.prediction import Given, at_each_draw
from thermal_pymc.networks.spectral.spectrum import GivenCovariance, Spectrum
from thermal_pymc.study.experiment import Experiment


class Spectral(Covariance):
    @cached_property
    def groups(self) -> list[Group]:
        alike: dict[Hashable, list[Fitted]] = {}
        for fitted in (fitted for fitted in self.fitted if fitted.rows):
            alike.setdefault(_likeness(fitted), []).append(fitted)
        return [
            Group(
                self.prepared.model_of(members[0].experiment),
                self.errors,
                members,
                np.array([self._settings(member.experiment) for member in members]),
                self.scales,
            )
            for members in alike.values()
        ]

    @cached_property
    def scales(self) -> Mapping[str, float]:
        """What each sensor's errors are shares of: its largest rise in the fitted readings."""
        scales: dict[str, float] = {}
        for fitted in self.fitted if not self.errors.scales else ():
            for name, rows in fitted.rows.items():
                baseline = self.prepared.baseline(fitted.experiment, name)
                rise = _largest_rise(rows.observed.to_numpy(), baseline)
                scales[name] = max(scales.get(name, 1e-9), rise)
        return self.errors.scales or scales

    def log_likelihood(self, variables: Mapping[str, Any]) -> Any:
        return sum(group.log_likelihood(variables) for group in self.groups)

    @property
    def pointwise_size(self) -> int:
        """The diagonal likelihood is a density of the latent responses, and not of readings."""
        has_readings = self.errors.likelihood != "diagonal"
        return has_readings * sum(group.values.size for group in self.groups)

    def pointwise(self, draws: Draws, rng: np.random.Generator) -> Pointwise:
        found: dict[int, np.ndarray] = {}
        for group in self.groups:
            each = [
                (given.left_out(), given.replicate(rng)) for given in at_each_draw(group, draws)
            ]
            values = np.transpose(each, (2, 1, 0, 3))  # members × 2 × draws × readings
            found |= dict(zip((member.index for member in group.members), values, strict=True))
        rows = [rows for fitted in self.fitted for rows in fitted.rows.values()]
        labels = pd.concat(rows, ignore_index=True)[["experiment", "sensor", "time", "observed"]]
        return Pointwise(labels, *np.concatenate([found[index] for index in sorted(found)], -1))

    def departures(
        self, simulation: Simulation, draws: Draws, rng: np.random.Generator, index: int | None
    ) -> dict[str, Departure]:
        """Of a new experiment at that setting, from the group that was read nearest to it."""
        experiment, setting = simulation.experiment, self._settings(simulation.experiment)

        def distance(group: Group) -> tuple[bool, float, int]:
            is_other_load = group.members[0].experiment.load != experiment.load
            return (
                is_other_load,
                np.square(group.settings - setting).sum(1).min(),
                -group.values.size,
            )

        group = min(self.groups, key=distance)
        carrier = _Carrier(self, group, simulation, None if distance(group)[0] else setting)
        each = [
            carrier.at(draw, given, rng) for draw, given in enumerate(at_each_draw(group, draws))
        ]
        departures = {}
        for name, times in simulation.times.items():
            mean, variance = np.transpose([errors[name] for errors in each], (1, 0, 2))
            variance = variance + self._instrument_variance(group, experiment, name, draws, times)
            departures[name] = Departure(mean, np.sqrt(variance))
        return departures

    def discrepancy_sd(self, draws: Draws, sensor: str, rise: float) -> Any:
        return self.errors.value("discrepancy", draws) * self.scale_at(sensor, abs(rise))

    def scale_at(self, sensor: str, rise: Any) -> Any:
        """A discrepancy grows with the rise, once that passes any that the sensor read."""
        return self.errors.scales.get(sensor) or np.maximum(self.scales.get(sensor, 0.0), rise)

    def points(self, index: int) -> dict[str, np.ndarray]:
        return {name: rows.time.to_numpy() for name, rows in self.fitted[index].rows.items()}

    def whitened(
        self, index: int, sensor: str, terms: Mapping[str, Any], at_points: np.ndarray
    ) -> np.ndarray:
        [group] = (g for g in self.groups if index in [member.index for member in g.members])
        values = {name: np.asarray(value) for name, value in terms.items()}
        variances = group.variances(values, None, np).noise + group.discrepancy(values, np)
        alone = Spectrum({sensor: slice(0, at_points.shape[-1])})
        return alone.transform(at_points) / np.sqrt(
            variances[group.spectrum.band[group.spans[sensor]]]
        )

    def _settings(self, experiment: Experiment) -> np.ndarray:
        """The known inputs, scaled to ±1 over the range that the study's runs would span."""
        study = self.prepared.study
        names = [name for name in study.model.inputs if name not in self.unknowns.shared]
        nominal = experiment.nominal
        if study.is_bare:
            assert isinstance(study.model, Emulated)
            emulator = study.model.emulator
            point = emulator.scaled(np.array([nominal[name] for name in emulator.input_names]), np)
            return point[np.isin(emulator.input_names, names)]
        least, most = self._setting_ranges[names].to_numpy()
        half = np.where(most > least, 0.55 * (most - least), 0.1 * np.abs(most) + (most == 0))
        values = np.array([nominal.get(name, np.nan) for name in names])
        return np.nan_to_num((values - (least + most) / 2) / half)

    @cached_property
    def _setting_ranges(self) -> pd.DataFrame:
        study = self.prepared.study
        table = pd.DataFrame(
            [each.nominal for each in study.conditions], columns=[*study.model.inputs]
        )
        return table.agg(["min", "max"])

    def _instrument_variance(
        self, group: Group, experiment: Experiment, name: str, draws: Draws, times: np.ndarray
    ) -> Any:
        """Of the noise and the stated bias, broadcasting to draws × times."""
        if self.errors.likelihood == "diagonal":
            return (self.errors.value("latent", draws)[..., None] * self.scale_at(name, 0.0)) ** 2
        if isinstance(given := group.spectrum, GivenCovariance):
            each = np.square(given.factor).sum(1)[group.spans.get(name, slice(None))].mean()
            return self.errors.value("scale", draws)[..., None] ** 2 * each
        bias = self.stated_error(experiment, name).bias_sd(0 * times)
        return self.noise_sd(experiment, name, draws, times, 0 * times) ** 2 + bias**2


class _Carrier:
    """Carries a group's errors to the sensors and times of a `simulation`, at its scaled `setting`.

    Nothing is carried where the group has no readings, or if there is no setting because the
    histories differ. There an error has its whole variance.
    """

    def __init__(
        self, spectral: Spectral, group: Group, simulation: Simulation, setting: np.ndarray | None
    ) -> None:
        self._group, self._simulation, self._setting = group, simulation, setting
        self._scales, self._errors = {}, {}
        for name, times in simulation.times.items():
            true = np.nanmean(simulation.shown[name], 0)
            rise = _largest_rise(true, simulation.baselines[name])
            self._scales[name] = spectral.scale_at(name, rise)
            place = np.array(simulation.experiment.sensors[name].depth)
            error = simulation.model.error(simulation.inputs, place, times)
            if error:
                self._errors[name] = error, error.variance()

    def at(self, draw: int, given: Given, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """For each sensor, 2 × times of the error's mean and variance at this draw."""
        group, terms, spectrum = self._group, given.terms, self._group.spectrum
        errors, value = given.errors(rng), group.errors.value
        weights, unknown = self._carry(group.discrepancy_shares(terms))
        discrepancy = spectrum.inverse(weights @ errors.discrepancy)
        profile = group.discrepancy(terms, np) @ spectrum.profiles
        is_same_surrogate = self._simulation.model is group.model and errors.components.size
        of_surrogate, unknown_of_surrogate = self._carry(group.surrogate_shares(terms))
        remainder = spectrum.inverse(of_surrogate @ errors.remainder)
        found = {}
        for name, scale in self._scales.items():
            whole = (value("discrepancy", terms) * scale) ** 2
            if group.errors.likelihood == "bias":
                whole *= self._simulation.experiment.sensors[name].has_offset("bias")
            mean = self._along(name, discrepancy, 0.0)
            growth = (scale / group.scales.get(name, scale)) ** 2
            variance = self._along(name, (unknown**2 + growth - 1) * profile, whole)
            if name in self._errors and group.errors.has("surrogate"):
                error, variances = self._errors[name]
                size = max(value("surrogate", terms), value("truncation", terms))
                own = size**2 * variances[draw]
                if is_same_surrogate:
                    mean += self._carried(error, draw, of_surrogate @ self._scores(given, errors))
                    mean += self._along(name, remainder, 0.0)
                    own = own * self._along(name, unknown_of_surrogate**2 + 0 * profile, 1.0)
                variance = variance + own
            found[name] = np.array([mean, variance])
        return found

    def _carry(self, shares: np.ndarray) -> tuple[np.ndarray, float]:
        """Each rotated experiment's weight in the new one's error, and the sd that is left."""
        sharing = self._group.sharing
        if self._setting is None:
            return np.zeros(len(sharing.rotation)), 1.0
        weights, unknown = sharing.carry(shares, self._setting)
        return sharing.rotation @ weights, unknown

    def _scores(self, given: Given, errors: Any) -> np.ndarray:
        """The components' errors over their usual sd, so that they can take the new point's."""
        sizes = self._group.sharing.variances(self._group.surrogate_shares(given.terms))
        factor = self._group.errors.value("surrogate", given.terms)
        return errors.components * factor * np.sqrt(sizes)[:, None]

    @staticmethod
    def _carried(error: LowRank, draw: int, scores: np.ndarray) -> np.ndarray:
        return (scores * np.sqrt(error.variances[draw])) @ error.basis

    def _along(self, name: str, at_readings: np.ndarray, elsewhere: float) -> np.ndarray:
        """From the group's readings to the sensor's new times."""
        group, times = self._group, self._simulation.times[name]
        sensor = self._simulation.experiment.sensors[name]
        is_read = name in group.sensors and group.sensors[name].depth == sensor.depth
        if not is_read or self._setting is None:
            return np.full(len(times), elsewhere)
        values = at_readings[group.spans[name]]
        return np.interp(times, group.clocks[name], values, elsewhere, elsewhere)


def _likeness(fitted: Fitted) -> Hashable:
    experiment = fitted.experiment
    traces = []
    for name, rows in fitted.rows.items():
        sensor = experiment.sensors[name]
        stated = sensor.error.noise(0.0), sensor.error.bias, sensor.noise, sensor.has_offset("bias")
        traces.append(
            (name, rows.time.to_numpy().tobytes(), sensor.depth, sensor.depth_input, stated)
        )
    return experiment.load, tuple(experiment.priors), tuple(traces)


def _largest_rise(values: np.ndarray, baseline: float | None) -> float:
    return float(np.ptp(values) if baseline is None else np.abs(values - baseline).max())
