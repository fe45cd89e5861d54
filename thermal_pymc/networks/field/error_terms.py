"""The calibrated error terms, and their priors. Sizes are scaled by how much the runs differ."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.networks.field.sharing import COMMON, OWN, SMOOTH
from thermal_pymc.networks.field.spectrum import Spectrum

LIKELIHOODS = ("latent", "independent", "bias", "full", "diagonal")
_USUAL_SHARE = np.log(0.03)
_HIGHEST_CORNER = 20.0  # half-waves. A discrepancy that could be white would stand in for noise.
_NOISE_FLOOR = 1e-5  # of a sensor's spread; any less and sums of squares lose their digits


class ErrorTerms:
    """Adds its variables, all named `error_…`, to the model in context."""

    def __init__(
        self,
        likelihood: str,
        spreads: Mapping[str, float],
        noise: float | Mapping[str, float] | None,
        *,
        has_traces: bool,
        has_surrogate: bool,
        experiments: int,
    ) -> None:
        self._likelihood, self._spreads = likelihood, dict(spreads)
        self.noise = self._noise(noise)
        is_carried = has_surrogate and likelihood != "diagonal"
        # The held-out error is itself uncertain, and larger at some points than at others.
        self.surrogate = (
            pm.LogNormal("error_surrogate", 0, 0.3) if is_carried else pt.constant(1e-6)
        )
        # Scaled apart: readings show the truncation plainly, and would shrink the other with it.
        self.truncation = pm.LogNormal("error_truncation", 0, 0.7) if is_carried else self.surrogate
        self.discrepancy = pt.constant(0.0)
        if likelihood in ("latent", "bias"):
            self.discrepancy = pm.LogNormal("error_discrepancy", _USUAL_SHARE, 1.5)
        self._corner = self._slope = pt.constant(1.0)
        if likelihood == "latent" and has_traces:
            self._corner = pm.LogNormal("error_frequency", np.log(2), 1)
            self._slope = pm.Uniform("error_smoothness", 1, 2.5)
        common = own = exact = pt.constant(0.3)
        if experiments > 1 and likelihood in ("latent", "bias"):
            common, own = pm.Uniform("error_common"), pm.Beta("error_own", 0.5, 2)
        if experiments > 1 and is_carried:
            exact = pm.Uniform("error_surrogate_common")
        self.discrepancy_shares = (1 - own) * (common * COMMON + (1 - common) * SMOOTH) + own * OWN
        self.surrogate_shares = exact * COMMON + (1 - exact) * SMOOTH

    def noise_variances(self, spectrum: Spectrum) -> TensorVariable:
        if self._likelihood == "full":
            return pt.square(self.noise)[None]
        picks = np.array(
            [[name == sensor for sensor in spectrum.sensor] for name in self._spreads], float
        )
        floors = _NOISE_FLOOR * np.array(list(self._spreads.values()))
        return (pt.square(self.noise) + floors**2) @ picks

    def discrepancy_variances(
        self, spectrum: Spectrum, spreads: Mapping[str, float]
    ) -> TensorVariable:
        """By band. Over a trace they average to the square of `discrepancy` × its spread."""
        sensors = list(dict.fromkeys(spectrum.sensor))
        owns = np.equal.outer(sensors, spectrum.sensor).astype(float)
        shape = pt.as_tensor((spectrum.frequency == 0).astype(float))
        if self._likelihood == "latent":
            distinct, which = np.unique(spectrum.frequency, return_inverse=True)
            logs = -self._slope * pt.log1p(distinct**2 * (self._corner**-2 + _HIGHEST_CORNER**-2))
            shape = pt.exp(logs) @ np.eye(len(distinct))[:, which]
        totals = np.array([spreads[sensor] for sensor in sensors]) ** 2 * (owns @ spectrum.count)
        scales = pt.square(self.discrepancy) * totals / (shape @ (owns * spectrum.count).T)
        return shape * (scales @ owns)

    def _noise(self, noise: float | Mapping[str, float] | None) -> TensorVariable:
        if self._likelihood in ("full", "diagonal") and noise is not None:
            raise InputError(f"the {self._likelihood} likelihood takes no `noise`; leave it out")
        if self._likelihood == "full":
            return pm.LogNormal("error_scale", 0, 0.5)
        spreads = np.array(list(self._spreads.values()))
        if self._likelihood == "diagonal":
            return pm.LogNormal("error_latent", _USUAL_SHARE, 2) * spreads
        if noise is None:
            pm.modelcontext(None).add_coord("error_sensor", list(self._spreads))
            return pm.LogNormal(
                "error_noise", _USUAL_SHARE + np.log(spreads), 2, dims="error_sensor"
            )
        by_sensor = noise if isinstance(noise, Mapping) else dict.fromkeys(self._spreads, noise)
        for sensor in self._spreads:
            if sensor not in by_sensor:
                raise InputError(
                    f"noise has no value for {sensor!r}; {suggestion(sensor, by_sensor)}"
                )
            if not by_sensor[sensor] > 0:
                raise InputError(f"the noise of {sensor!r} must be positive")
        return pt.as_tensor(np.array([by_sensor[sensor] for sensor in self._spreads], float))
