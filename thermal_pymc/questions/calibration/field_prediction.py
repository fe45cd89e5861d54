"""Predictions of a new experiment from a calibration's draws."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.networks.field.likelihood import GroupLikelihood
from thermal_pymc.networks.field.network import FieldNetwork
from thermal_pymc.networks.field.observations import Group
from thermal_pymc.networks.field.spectrum import GivenCovariance, Spectrum
from thermal_pymc.tensors.forward_draws import ForwardDraws


def predict_experiment(
    network: FieldNetwork,
    draws: Mapping[str, np.ndarray],
    setting: pd.DataFrame,
    level: float,
    rng: np.random.Generator,
) -> xr.Dataset:
    """One new experiment at the single row of `setting`, for each posterior draw.

    The likelihood integrated the errors out. Here they are drawn again given the readings, and
    carried to the new setting as far as experiments were found to share them.
    """
    emulator = network.emulator
    where = network.scaled_settings(setting)[0]

    def distance(part: GroupLikelihood) -> tuple[float, int]:
        gaps = np.square(network.scaled_settings(part.group.settings) - where).sum(1)
        return gaps.min(), -part.group.values.size

    predictor = _Predictor(network, min(network.parts, key=distance), where, rng)
    count = len(next(iter(draws.values())))
    terms = predictor.terms(count, rng, draws)
    parameters = {name: draws[name][:, None, None] for name in network.priors}
    points = network.points(parameters, pd.concat([predictor.part.group.settings, setting]))
    simulated, corrections, readings = np.empty((3, count, emulator.envelope.shape[1]))
    for i in range(count):
        own = {name: values[i] for name, values in terms.items()}
        simulated[i], corrections[i], noise = predictor.draw(points[i], own)
        readings[i] = simulated[i] + corrections[i] + noise
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(readings, tails, axis=0)
    least, most = np.quantile(simulated, tails, axis=0)
    summary = {
        "mean": simulated.mean(0) + corrections.mean(0),
        "sd": readings.std(0),
        "lower": lower,
        "upper": upper,
        "simulator": simulated.mean(0),
        "simulator_sd": simulated.std(0),
        "simulator_lower": least,
        "simulator_upper": most,
        "discrepancy": corrections.mean(0),
        "discrepancy_sd": corrections.std(0),
    }
    return xr.Dataset({name: emulator.layout.unstack(values) for name, values in summary.items()})


class _Predictor:
    def __init__(
        self,
        network: FieldNetwork,
        part: GroupLikelihood,
        where: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.part, self._where, self._rng = part, where, rng
        emulator, errors = network.emulator, network.errors
        self._emulator, layout = emulator, emulator.layout
        whole = Group(
            layout, {s: layout.times(s) for s in layout.traces}, np.empty(0), pd.DataFrame()
        )
        self._spectrum, self._order = (
            Spectrum(whole.spans),
            np.concatenate(list(layout.traces.values())),
        )
        graphs = {
            "noise": part.noise,
            "discrepancy": part.discrepancy,
            "truncation": part.truncation,
            "everywhere": errors.discrepancy_variances(self._spectrum, emulator.spreads),
            "discrepancy_shares": errors.discrepancy_shares,
            "surrogate_shares": errors.surrogate_shares,
            "surrogate": errors.surrogate,
            "truncation_scale": errors.truncation,
        }
        if isinstance(emulator, Surrogate):
            graphs["latent"] = part.latent_variances
        named = [pt.as_tensor(graph).copy(name) for name, graph in graphs.items()]
        self.terms = ForwardDraws(named, given=network.model.free_RVs)

    def draw(
        self, points: np.ndarray, terms: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The simulator's outputs at the last of `points`, the discrepancy there, and noise."""
        part, rng, emulator = self.part, self._rng, self._emulator
        outputs = emulator.stacked(points)
        left = part.sharing.rotation @ part.spectrum.transform(
            part.group.values - part.group.read(outputs[:-1])
        )
        discrepancy = terms["discrepancy"][:, part.spectrum.band]
        rest = terms["noise"][part.spectrum.band] + np.zeros_like(discrepancy)
        simulated = outputs[-1]
        if isinstance(emulator, Surrogate):
            truncation = terms["truncation"][:, part.spectrum.band]
            latent = self._latent_errors(
                emulator, left, rest + discrepancy + truncation, terms["latent"]
            )
            left = left - latent @ part.basis
            left = left - (missed := self._share_of(left, truncation, rest + discrepancy))
            weights, unknown = self._carry(terms["surrogate_shares"])
            _, variances, factors = emulator.latent_values(points)
            # The carried error is rescaled to the size that errors have at the new point.
            carried = weights @ latent * np.sqrt(variances[-1] / variances[:-1].mean(0))
            fresh = np.linalg.cholesky(emulator.arrays["error_correlation"]) @ rng.normal(
                size=len(carried)
            )
            fresh *= unknown * terms["surrogate"] * np.sqrt(variances[-1])
            example = rng.choice([-1, 1]) * rng.choice(emulator.arrays["truncation_examples"])
            example *= terms["truncation_scale"] * np.sqrt(factors[-1])
            simulated = simulated + (carried + fresh) @ emulator.basis
            simulated += self._spread(weights @ missed, unknown, example)
        weights, unknown = self._carry(terms["discrepancy_shares"])
        unseen = np.empty(len(simulated))
        scales = np.sqrt(terms["everywhere"][self._spectrum.band])
        unseen[self._order] = self._spectrum.inverse(rng.normal(0, scales))
        correction = self._spread(
            weights @ self._share_of(left, discrepancy, rest), unknown, unseen
        )
        return simulated, correction, self._noise(terms["noise"])

    def _latent_errors(
        self, surrogate: Surrogate, left: np.ndarray, others: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        basis, inverse = self.part.basis, np.linalg.inv(surrogate.arrays["error_correlation"])
        errors = []
        for residual, other, variance in zip(left, others, variances, strict=True):
            scaled = np.sqrt(variance)[:, None] * basis / np.sqrt(other)
            values, axes = np.linalg.eigh(inverse + scaled @ scaled.T)
            values = np.maximum(values, 1 / len(basis))
            pull = axes.T @ (scaled @ (residual / np.sqrt(other)))
            errors.append(
                np.sqrt(variance) * (axes @ self._rng.normal(pull / values, values**-0.5))
            )
        return np.array(errors)

    def _share_of(self, total: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A draw of one of two independent normal terms, given their sum."""
        share = own / (own + others)
        return self._rng.normal(share * total, np.sqrt(share * others))

    def _carry(self, shares: np.ndarray) -> tuple[np.ndarray, float]:
        weights, unknown = self.part.sharing.carry(shares, self._where)
        return self.part.sharing.rotation @ weights, unknown

    def _spread(self, coefficients: np.ndarray, unknown: float, unseen: np.ndarray) -> np.ndarray:
        """An error on all outputs: partly known where there were readings, `unseen` elsewhere."""
        group, layout = self.part.group, self._emulator.layout
        known, everywhere = self.part.spectrum.inverse(coefficients), unseen.copy()
        for sensor, times in group.clocks.items():
            values = np.interp(
                layout.times(sensor), times, known[group.spans[sensor]], np.nan, np.nan
            )
            columns = layout.traces[sensor][~np.isnan(values)]
            everywhere[columns] = values[~np.isnan(values)] + unknown * unseen[columns]
        return everywhere

    def _noise(self, variances: np.ndarray) -> np.ndarray:
        spectrum, emulator = self.part.spectrum, self._emulator
        by_sensor = dict(zip(spectrum.sensor, variances, strict=True))
        if isinstance(spectrum, GivenCovariance):
            each = variances[0] * np.square(spectrum.factor).sum(1)
            by_sensor = {sensor: each[span].mean() for sensor, span in spectrum.spans.items()}
        # A sensor that was never read is taken to be as noisy, for its spread, as the others.
        usual = np.mean([v / emulator.spreads[sensor] ** 2 for sensor, v in by_sensor.items()])
        noise = self._rng.normal(size=len(self._order))
        for sensor, columns in emulator.layout.traces.items():
            noise[columns] *= np.sqrt(by_sensor.get(sensor, usual * emulator.spreads[sensor] ** 2))
        return noise
