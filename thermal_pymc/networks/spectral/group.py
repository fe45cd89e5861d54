"""Experiments that were read alike, and their likelihood.

    readings = model + surrogate's error + its remainder + discrepancy + bias + noise

Rotated across the experiments and turned into cosines along each trace, all but the surrogate's
error are independent, with one variance for each band of frequencies. That error has few
components, and is integrated out by Woodbury's identity.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import ForwardModel, LowRank
from thermal_pymc.networks.covariance import Fitted
from thermal_pymc.networks.gaussian import latent_integral
from thermal_pymc.networks.spectral.sharing import COMMON, OWN, SMOOTH, Sharing
from thermal_pymc.networks.spectral.spectrum import GivenCovariance, Spectrum
from thermal_pymc.study.errors import ErrorModel
from thermal_pymc.study.sensor import shown
from thermal_pymc.tensors.ops import KernelOp

_HIGHEST_CORNER = 20.0  # half-waves. A discrepancy that could be white would stand in for noise.
_NOISE_FLOOR = 1e-5  # of a sensor's scale; any less and sums of squares lose their digits
_SHARE_IF_ALONE = 0.3  # one experiment cannot show how much of its error others would share


class Variances(NamedTuple):
    """Of each error, as graphs or as numbers for one draw."""

    noise: Any  # bands, with the stated bias
    discrepancy: Any  # rotated experiments × bands
    remainder: Any  # rotated experiments × bands
    components: Any  # rotated experiments × components, or None with no surrogate

    @property
    def by_band(self) -> Any:
        return self.noise + self.discrepancy + self.remainder


class Group:
    """`members` have the same sensors, times and stated errors. `values` is members × readings.

    `settings` are theirs, scaled to ±1, and `scales` what each sensor's errors are shares of.
    """

    def __init__(
        self,
        model: ForwardModel,
        errors: ErrorModel,
        members: Sequence[Fitted],
        settings: np.ndarray,
        scales: Mapping[str, float],
    ) -> None:
        self.model, self.errors, self.members, self.scales = model, errors, members, scales
        self.settings, self.sharing = settings, Sharing(settings)
        first = members[0]
        self.sensors = {name: first.experiment.sensors[name] for name in first.rows}
        self.clocks = {name: rows.time.to_numpy() for name, rows in first.rows.items()}
        self.values = np.array(
            [np.concatenate([r.observed for r in m.rows.values()]) for m in members]
        )
        ends = np.cumsum([0, *map(len, self.clocks.values())]).tolist()
        self.spans = dict(zip(self.clocks, map(slice, ends, ends[1:]), strict=True))
        given = errors.covariance
        self.spectrum = (
            Spectrum(self.spans) if given is None else GivenCovariance(self.spans, given)
        )
        # Replicates are evaluated once. `_repeats` is members × distinct settings.
        rows = [tuple(member.experiment.nominal.values()) for member in members]
        distinct, which = np.unique([rows.index(row) for row in rows], return_inverse=True)
        self._repeats = np.eye(len(distinct))[which]
        self._priors = list(first.experiment.priors)
        self._known = {
            name: np.array([members[index].experiment.inputs[name] for index in distinct])
            for name in first.experiment.inputs
            if name not in self._priors
        }

    def inputs(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With a last axis of distinct settings, over which `values` broadcast."""
        return self._known | {name: values[name] for name in self._priors}

    def outputs(self, values: Mapping[str, Any], library: Any) -> Any:
        """(..., members, readings) of the model."""
        inputs = self.inputs(values)
        probes = [
            s.probe(self.model, inputs, self.clocks[name]) for name, s in self.sensors.items()
        ]
        return self._repeated(shown(self.model, inputs, probes, library))

    def error(self, values: Mapping[str, Any]) -> LowRank | None:
        """The surrogate's error, whose sizes have an axis of distinct settings or none."""
        places = [np.full(len(self.clocks[name]), s.depth) for name, s in self.sensors.items()]
        times = np.concatenate(list(self.clocks.values()))
        return self.model.error(self.inputs(values), np.concatenate(places), times)

    def variances(
        self, terms: Mapping[str, Any], sizes: tuple[Any, Any] | None, library: Any
    ) -> Variances:
        """`sizes` are a surrogate's `variances` and `remainder_scale`, if there is one."""
        of_discrepancy = self.sharing.variances(self.discrepancy_shares(terms))[:, None]
        noise, discrepancy = self._noise(terms), of_discrepancy * self.discrepancy(terms, library)
        if sizes is None:
            return Variances(noise, discrepancy, 0.0, None)
        shares = self.sharing.variances(self.surrogate_shares(terms))[:, None]
        components = self._repeated(sizes[0]).mean(0) * self.errors.value("surrogate", terms) ** 2
        scale = self._repeated(sizes[1][..., None]).mean()
        remainder = scale * self.errors.value("truncation", terms) ** 2 * self._remainder_power
        return Variances(noise, discrepancy, shares * remainder, shares * components)

    def discrepancy_shares(self, terms: Mapping[str, Any]) -> Any:
        common, own = (self.errors.value(key, terms, _SHARE_IF_ALONE) for key in ("common", "own"))
        return (1 - own) * (common * COMMON + (1 - common) * SMOOTH) + own * OWN

    def surrogate_shares(self, terms: Mapping[str, Any]) -> Any:
        common = self.errors.value("surrogate_common", terms, _SHARE_IF_ALONE)
        return common * COMMON + (1 - common) * SMOOTH

    def discrepancy(self, terms: Mapping[str, Any], library: Any) -> Any:
        """One experiment's, by band. Over a trace they average to (`discrepancy` × its scale)².

        The spectrum is (1 + (frequency / corner)²) ^ −smoothness. An offset has only frequency 0.
        """
        spectrum, errors = self.spectrum, self.errors
        if not errors.has("discrepancy"):
            return np.zeros(len(spectrum.count))
        shape: Any = (spectrum.frequency == 0).astype(float)
        scales = np.array([self.scales[name] for name in self.sensors])
        if errors.likelihood == "latent":
            corner, slope = (errors.value(key, terms, 1.0) for key in ("frequency", "smoothness"))
            distinct, which = np.unique(spectrum.frequency, return_inverse=True)
            logs = -slope * library.log1p(distinct**2 * (corner**-2 + _HIGHEST_CORNER**-2))
            shape = library.exp(logs) @ np.eye(len(distinct))[:, which]
        else:
            scales = scales * [each.has_offset("bias") for each in self.sensors.values()]
        totals = scales**2 * (self._bands @ spectrum.count)
        sizes = errors.value("discrepancy", terms) ** 2 * totals
        return shape * ((sizes / (shape @ (self._bands * spectrum.count).T)) @ self._bands)

    def log_likelihood(self, variables: Mapping[str, Any]) -> TensorVariable:
        spectrum, error = self.spectrum, self.error(variables)
        if self.errors.likelihood == "diagonal":
            return self._plain_latent_log_likelihood(variables, error)
        sizes = (error.variances, error.remainder_scale) if error else None
        variances = self.variances(variables, sizes, pt)
        precision = 1 / pt.as_tensor(variances.by_band)
        volume = spectrum.log_volume + spectrum.count.sum() / 2 * np.log(2 * np.pi)
        normaliser = 0.5 * (pt.log(precision) * spectrum.count).sum() - len(self.values) * volume
        if error:
            return normaliser + self._through_components(error, precision, variances.components)
        residuals = self.sharing.rotation @ (self.values - self.outputs(variables, pt))
        return normaliser - 0.5 * (precision * spectrum.power_graph(pt.as_tensor(residuals))).sum()

    @cached_property
    def typical_error(self) -> LowRank | None:
        """For its basis, correlation and remainders, which the inputs do not change."""
        return self.error(self.members[0].experiment.nominal)

    @cached_property
    def basis(self) -> np.ndarray:
        """The surrogate's directions, as components × cosine coefficients."""
        assert self.typical_error
        return self.spectrum.transform(self.typical_error.basis)

    @cached_property
    def _bands(self) -> np.ndarray:
        """Sensors × bands: one where the band is that sensor's."""
        return np.equal.outer(list(self.sensors), self.spectrum.sensor).astype(float)

    @cached_property
    def _remainder_power(self) -> np.ndarray:
        assert self.typical_error
        power = np.mean(self.spectrum.transform(self.typical_error.remainders) ** 2, axis=0)
        return self.spectrum.band_sums(power) / self.spectrum.count

    def _repeated(self, rows: Any) -> Any:
        """A row for each member, from one for each distinct setting or a single one."""
        rows = rows + np.zeros((self._repeats.shape[1], 1))
        return rows if len(self._repeats) == self._repeats.shape[1] else self._repeats @ rows

    def _noise(self, terms: Mapping[str, Any]) -> Any:
        if self.errors.likelihood == "full":
            return self.errors.value("scale", terms)[None] ** 2
        total: Any = 0.0
        for (name, sensor), bands in zip(self.sensors.items(), self._bands, strict=True):
            if self.errors.likelihood == "diagonal":
                sigma = self.errors.value("latent", terms) * self.scales[name]
            else:
                sigma = terms[sensor.noise.name] if sensor.noise else sensor.error.noise(0.0)
            # A constant b over n readings is the single coefficient b √n, at frequency zero.
            bias = len(self.clocks[name]) * sensor.error.bias_sd(np.zeros(())) ** 2
            fixed = (_NOISE_FLOOR * self.scales[name]) ** 2 + bias * (self.spectrum.frequency == 0)
            total = total + sigma**2 * bands + fixed * bands
        return total

    def _plain_latent_log_likelihood(
        self, variables: Mapping[str, Any], error: LowRank | None
    ) -> TensorVariable:
        """As Neal et al. (2019) have it: the latent responses with equal, independent errors."""
        if error is None:
            raise InputError("the diagonal likelihood needs a surrogate's latent space")
        if any(sensor.is_described or sensor.error.is_stated for sensor in self.sensors.values()):
            raise InputError("the diagonal likelihood has no place for a stated `error`; remove it")
        scales = np.concatenate([np.full(len(t), self.scales[s]) for s, t in self.clocks.items()])
        count = error.predicted
        directions, sizes = np.linalg.qr((error.basis[:count] / scales).T)
        latent = self._repeated(error.coefficients)[:, :count]
        misses = (self.values - error.offset) / scales @ directions - latent @ sizes.T
        variance = self.errors.value("latent", variables) ** 2 + _NOISE_FLOOR**2
        return -0.5 * (pt.square(misses) / variance + pt.log(2 * np.pi * variance)).sum()

    def _through_components(
        self, error: LowRank, precision: TensorVariable, variances: TensorVariable
    ) -> TensorVariable:
        """The surrogate is linear in its coefficients, so sums over each band are made once."""
        spectrum, size = self.spectrum, len(error.basis)
        data = self.sharing.rotation @ spectrum.transform(self.values - error.offset)
        grams = np.array([spectrum.band_sums(row * self.basis) for row in self.basis])
        crosses = np.array([spectrum.band_sums(row * self.basis).T for row in data])
        constants = (
            grams.reshape(size**2, -1).T.copy(),
            crosses,
            spectrum.band_sums(data**2),
            np.linalg.inv(error.correlation),
        )
        coefficients = self.sharing.rotation @ self._repeated(error.coefficients)
        row = pt.concatenate([precision, coefficients, variances], axis=1).ravel()
        value = KernelOp(latent_integral, 1)(row, *constants)[0].sum()
        return value - 0.5 * len(data) * np.linalg.slogdet(error.correlation)[1]
