"""Coordinates in which noise and discrepancy are both uncorrelated.

A stationary error is nearly diagonal in cosines of the reading's index. With frequencies grouped
into a dozen bands, the likelihood needs sums over each band and never a readings × readings matrix.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import fft, linalg

from thermal_pymc.errors import InputError

_BAND_STARTS = np.array([0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 96])


class Spectrum:
    """`band` gives each coefficient's band. Each band has a `sensor`, a `frequency` (half-waves
    over the record) and a `count` of coefficients."""

    def __init__(self, spans: Mapping[str, slice]) -> None:
        self.spans = dict(spans)
        band = []
        self.sensor: list[str] = []
        for sensor, span in spans.items():
            own = np.searchsorted(_BAND_STARTS, np.arange(span.stop - span.start), "right") - 1
            band.append(len(self.sensor) + own)
            self.sensor += [sensor] * (own[-1] + 1)
        self.band = np.concatenate(band)
        self.count = np.bincount(self.band).astype(float)
        index = np.concatenate([np.arange(len(own)) for own in band])
        # Weighted as a falling spectrum weights it.
        self.frequency = (np.bincount(self.band, (index + 1.0) ** -2) / self.count) ** -0.5 - 1
        self.log_volume = 0.0

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [fft.dct(values[..., s], norm="ortho") for s in self.spans.values()], -1
        )

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        parts = [fft.idct(coefficients[..., s], norm="ortho") for s in self.spans.values()]
        return np.concatenate(parts, -1)

    def transposed(self, coefficients: np.ndarray) -> np.ndarray:
        """The transpose of `transform`, which for cosines is its inverse."""
        return self.inverse(coefficients)

    @cached_property
    def profiles(self) -> np.ndarray:
        """Bands × readings: each reading's share in each band. Every column sums to one."""
        profiles = np.zeros((len(self.count), len(self.band)))
        for span in self.spans.values():
            bands = self.band[span]
            low = min(len(bands), _BAND_STARTS[-1])
            squares = fft.idct(np.eye(low, len(bands)), norm="ortho") ** 2
            np.add.at(profiles[:, span], bands[:low], squares)
            profiles[bands[-1], span] += 1 - squares.sum(0)
        return profiles

    def band_sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.r_[0, np.cumsum(self.count[:-1])].astype(int), axis=-1)

    def power_graph(self, residuals: TensorVariable) -> TensorVariable:
        """Each band's sum of squares. The highest band's is what the others leave of the total."""
        powers = []
        for span in self.spans.values():
            own = self.band[span] - self.band[span][0]
            low = min(len(own), _BAND_STARTS[-1])
            cosines = fft.idct(np.eye(low, len(own)), norm="ortho")
            membership, trace = np.eye(own[-1] + 1)[own[:low]], residuals[:, span]
            squares = pt.square(trace @ cosines.T)
            power = squares @ membership
            if len(own) > low:
                rest = pt.square(trace).sum(1) - squares.sum(1)
                power = power + rest[:, None] * np.eye(own[-1] + 1)[-1]
            powers.append(power)
        return pt.concatenate(powers, axis=1)


class GivenCovariance(Spectrum):
    """One band, in the coordinates that whiten a covariance matrix of the readings."""

    def __init__(self, spans: Mapping[str, slice], covariance: np.ndarray) -> None:
        size = max(span.stop for span in spans.values())
        if np.shape(covariance) != (size, size):
            raise InputError(f"covariance must be {size} × {size}, a row for each reading in use")
        try:
            self.factor = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise InputError(
                "covariance is not positive definite; add the sensors' noise"
            ) from None
        self.spans, self.sensor = dict(spans), [next(iter(spans))]
        self.band, self.count, self.frequency = (
            np.zeros(size, int),
            np.array([float(size)]),
            np.zeros(1),
        )
        self.log_volume = np.log(np.diag(self.factor)).sum()

    def transform(self, values: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.factor, values.T, lower=True).T

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.factor.T

    def transposed(self, coefficients: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.factor, coefficients.T, lower=True, trans="T").T

    @cached_property
    def profiles(self) -> np.ndarray:
        return np.square(self.transform(np.eye(len(self.factor)))).sum(1)[None]

    def power_graph(self, residuals: TensorVariable) -> TensorVariable:
        return pt.square(residuals @ self.transform(np.eye(len(self.factor)))).sum(1, keepdims=True)
