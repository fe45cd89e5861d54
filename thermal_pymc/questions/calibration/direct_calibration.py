"""A calibration of the model itself, specimen by specimen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign.block import Member
from thermal_pymc.networks.campaign.network import Campaign
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.experiment import thinned
from thermal_pymc.tensors.threads import one_blas_thread

_DRAWS, _MOST_SHOWN = 600, 2000


@dataclass(frozen=True, repr=False, kw_only=True)
class DirectCalibration(Calibration):
    campaign: Campaign

    @property
    def model(self) -> pm.Model:
        return self.campaign.model

    @property
    def priors(self) -> Mapping[str, Prior]:
        errors = self.campaign.errors.priors
        return {name: prior for name, prior in self.campaign.shared.items() if name not in errors}

    def discrepancy_sd(self, draws: Mapping[str, np.ndarray], sensor: str, rise: float) -> Any:
        return np.hypot(draws.get("error_discrepancy", 0), draws.get("error_ripple", 0)) * abs(rise)

    def inputs_of(self, member: Member, draws: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """One experiment's inputs, for each of `draws`."""
        inputs = {name: draws.get(name, value) for name, value in member.experiment.inputs.items()}
        for name in member.own:
            column = [other.index for other in self.campaign.specimens[name]].index(member.index)
            inputs[name] = draws[self.campaign.variable_of(name)][:, column]
        return inputs

    def _doubts(self) -> list[str]:
        flags = []
        if failures := self.posterior.attrs.get("nan_calls"):
            flags.append(f"The model failed on {failures} draws, which count as impossible.")
        rises = [trace.peak for member in self.campaign.members for trace in member.traces.values()]
        tolerance = getattr(self.campaign.study.model, "tolerance", np.inf)
        if rises and not self.discretisation_error <= 2 * tolerance * max(rises):
            flags.append(
                f"The solver's error at the fitted inputs is {self.discretisation_error:.2g}, over "
                "twice its tolerance; centre the priors nearer to them, or lower the tolerance."
            )
        return flags

    def _bands(self) -> pd.DataFrame:
        draws, rng, tables = self.thinned(_DRAWS), np.random.default_rng(0), []
        with one_blas_thread():
            for member in self.campaign.members:
                for name, rows in member.experiment.traces.items():
                    rows = rows[rows.time > 0]
                    if len(rows := rows.iloc[thinned(len(rows), _MOST_SHOWN)]):
                        columns = self._predicted(member, name, rows.time.to_numpy(), draws, rng)
                        tables.append(rows.assign(**columns))
        return pd.concat(tables)

    def _predicted(
        self,
        member: Member,
        sensor: str,
        times: np.ndarray,
        draws: Mapping[str, np.ndarray],
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """The bias and discrepancy are conditioned on the sensor's fitted readings, if any."""
        errors, inputs = self.campaign.errors, self.inputs_of(member, draws)
        error = self.campaign.sensor_error(member.experiment, sensor)
        place = np.reshape(member.experiment.sensors[sensor].place(inputs), (-1, 1))

        def simulate(at: np.ndarray) -> np.ndarray:
            return self.campaign.study.model.evaluate(inputs, place, at) + np.zeros((_DRAWS, 1))

        simulated, trace = simulate(times), member.traces.get(sensor)
        true = np.nanmean(simulated, 0)
        rise, bias = true - error.origin, errors.bias_scale(error, true)
        scale = errors.discrepancy_scales(rise, trace.peak if trace else np.abs(rise).max())
        weights = errors.weights(draws, np) + np.zeros((_DRAWS, 1))
        variance = bias**2 + weights[:, 6:] @ scale**2
        mean = simulated.copy()
        if trace:
            residuals = trace.observed - trace.binned(simulate(trace.points))
            smooth, level = scale[..., None] * trace.against(times), np.outer(bias, trace.bias)
            for i, precision in enumerate(np.linalg.inv(np.tensordot(weights, trace.parts, 1))):
                cross = level + np.tensordot(weights[i, 6:], smooth, 1)
                gain = cross @ precision
                mean[i] += gain @ residuals[i]
                variance[i] -= np.einsum("ij,ij->i", gain, cross)
        sd = np.sqrt(np.maximum(variance, 0) + error.noise(true) ** 2)
        readings = mean + sd * rng.standard_normal((_DRAWS, 1))
        readings = np.r_[readings, 2 * mean - readings][np.tile(np.isfinite(mean).all(1), 2)]
        lower, upper = np.quantile(readings, 0.5 + np.r_[-0.5, 0.5] * self.level, axis=0)
        spread, best = np.nanstd(simulated, 0), np.nanmean(mean, 0)
        return {
            "simulator": true,
            "simulator_sd": spread,
            "mean": best,
            "lower": lower,
            "upper": upper,
        }
