"""The likelihood of one group of experiments."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.networks.field.error_terms import ErrorTerms
from thermal_pymc.networks.field.observations import Group
from thermal_pymc.networks.field.sharing import Sharing
from thermal_pymc.networks.field.spectrum import Spectrum
from thermal_pymc.networks.gaussian import latent_integral
from thermal_pymc.tensors.ops import KernelOp


class GroupLikelihood:
    """Readings = model + surrogate error + truncation + discrepancy + noise, all errors integrated.

    `points` is distinct settings × the model's inputs. Variances are rotated experiments × bands,
    or × components for `latent_variances`.
    """

    def __init__(
        self,
        emulator: Emulator,
        group: Group,
        spectrum: Spectrum,
        sharing: Sharing,
        errors: ErrorTerms,
        points: TensorVariable,
    ) -> None:
        self.emulator, self.group, self.spectrum, self.sharing = emulator, group, spectrum, sharing
        self._errors, self._points = errors, points
        self.noise = errors.noise_variances(spectrum)
        of_discrepancy = sharing.variances(errors.discrepancy_shares)[:, None]
        self.discrepancy = of_discrepancy * errors.discrepancy_variances(spectrum, emulator.spreads)
        self.truncation = pt.zeros((1, 1))
        if isinstance(emulator, Surrogate):
            latent, variances, factors = emulator.latent(points)
            self._latent, variances = group.repeated(latent), group.repeated(variances)
            factors = group.repeated(factors)
            sizes = sharing.variances(errors.surrogate_shares)[:, None]
            examples = spectrum.transform(group.read(emulator.arrays["truncation_examples"]))
            missed = spectrum.band_sums(np.mean(examples**2, axis=0)) / spectrum.count
            self.truncation = sizes * pt.square(errors.truncation) * factors.mean() * missed
            self.latent_variances = sizes * pt.square(errors.surrogate) * variances.mean(0)

    @cached_property
    def basis(self) -> np.ndarray:
        """The surrogate's directions, as components × coefficients."""
        assert isinstance(self.emulator, Surrogate)
        return self.spectrum.transform(self.group.read(self.emulator.basis))

    def log_likelihood(self) -> TensorVariable:
        spectrum, group = self.spectrum, self.group
        precision = 1 / (self.noise + self.discrepancy + self.truncation)
        constant = len(group.values) * (
            spectrum.log_volume + spectrum.count.sum() / 2 * np.log(2 * np.pi)
        )
        normaliser = 0.5 * (pt.log(precision) * spectrum.count).sum() - constant
        if isinstance(self.emulator, Surrogate):
            return normaliser + self._through_latent_space(self.emulator, precision)
        outputs, reader = group.repeated(self.emulator.stacked_graph(self._points)), group.reader
        # Each reading lies between two outputs.
        pairs = np.array(
            [reader.indices[reader.indptr[:-1]], reader.indices[reader.indptr[1:] - 1]]
        )
        first = reader.data[reader.indptr[:-1]]
        residuals = (
            group.values - first * outputs.T[pairs[0]].T - (1 - first) * outputs.T[pairs[1]].T
        )
        return (
            normaliser
            - 0.5 * (precision * spectrum.power_graph(self.sharing.rotation @ residuals)).sum()
        )

    def plain_latent_log_likelihood(self) -> TensorVariable:
        """As Neal et al. (2019) have it: the latent responses with equal, independent errors."""
        assert isinstance(self.emulator, Surrogate)
        scales = np.concatenate(
            [np.full(len(t), self.emulator.spreads[s]) for s, t in self.group.clocks.items()]
        )
        count = self.emulator.components
        directions, sizes = np.linalg.qr((self.group.read(self.emulator.basis[:count]) / scales).T)
        centred = (self.group.values - self.group.read(self.emulator.envelope[1])) / scales
        variance = self.noise[0] / scales[0] ** 2
        misses = centred @ directions - self._latent[:, :count] @ sizes.T
        return -0.5 * (pt.square(misses) / variance + pt.log(2 * np.pi * variance)).sum()

    def _through_latent_space(
        self, surrogate: Surrogate, precision: TensorVariable
    ) -> TensorVariable:
        """Woodbury's identity, on sums over each band that are made once."""
        spectrum, size = self.spectrum, len(surrogate.basis)
        centred = self.group.values - self.group.read(surrogate.envelope[1])
        data = self.sharing.rotation @ spectrum.transform(centred)
        grams = np.array([spectrum.band_sums(row * self.basis) for row in self.basis])
        crosses = np.array([spectrum.band_sums(row * self.basis).T for row in data])
        correlation = surrogate.arrays["error_correlation"]
        constants = (
            grams.reshape(size**2, -1).T.copy(),
            crosses,
            spectrum.band_sums(data**2),
            np.linalg.inv(correlation),
        )
        latent = self.sharing.rotation @ self._latent
        row = pt.concatenate([precision, latent, self.latent_variances], axis=1).ravel()
        value = KernelOp(latent_integral, 1)(row, *constants)[0].sum()
        return value - 0.5 * len(data) * np.linalg.slogdet(correlation)[1]
