"""Coordinates in which noise and discrepancy are both uncorrelated.

A stationary error is nearly diagonal in cosines of the reading's index. With frequencies grouped
into a dozen bands, the likelihood needs sums over each band and never a readings × readings matrix.
If band b has n_b coefficients, each of variance v_b, and P_b is the sum of their squares, then

    log p(residuals) = −½ Σ_b (P_b / v_b + n_b log 2πv_b) − log_volume

Each sensor's trace is transformed on its own, and has as many coefficients as readings.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import fft, linalg

from thermal_pymc.errors import InputError

# The first coefficient of each band. The last band takes all that remain, however many they are.
_BAND_STARTS = np.array([0, 1, 2, 3, 4, 6, 9, 13, 19, 28, 42, 64, 96])


class Spectrum:
    """The cosine transform of an experiment's readings, and the bands of its coefficients.

    Attributes
    ----------
    spans
        For each sensor, the slice of the readings, and so of the coefficients, that are its own.
    band
        For each coefficient, the number of its band. The numbers run on from sensor to sensor.
    sensor, frequency, count
        For each band: its sensor, its half-waves over the record, and how many coefficients it has.
    log_volume
        The log of the determinant of `inverse`. It is zero for cosines, which are orthonormal.
    """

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
        # A band's frequency f is where a spectrum that falls as 1 / (f + 1)² equals its own mean
        # over the band. That leans towards the band's low end, which holds most of its power.
        mean_power = np.bincount(self.band, (index + 1.0) ** -2) / self.count
        self.frequency = mean_power**-0.5 - 1
        self.log_volume = 0.0

    def transform(self, values: np.ndarray) -> np.ndarray:
        """From readings to coefficients, along the last axis."""
        return np.concatenate(
            [fft.dct(values[..., s], norm="ortho") for s in self.spans.values()], -1
        )

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        """From coefficients to readings, along the last axis."""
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
            squares = _low_cosines(len(bands)) ** 2
            np.add.at(profiles[:, span], bands[: len(squares)], squares)
            # At each reading the squares of all the cosines sum to one. The top band has the rest.
            profiles[bands[-1], span] += 1 - squares.sum(0)
        return profiles

    def band_sums(self, values: np.ndarray) -> np.ndarray:
        """The sum over each band, from coefficients to bands along the last axis."""
        starts = np.r_[0, np.cumsum(self.count[:-1])].astype(int)
        return np.add.reduceat(values, starts, axis=-1)

    def power_graph(self, residuals: TensorVariable) -> TensorVariable:
        """Each band's sum of squares, from experiments × readings to experiments × bands."""
        powers = []
        for span in self.spans.values():
            bands = self.band[span] - self.band[span][0]
            trace, cosines = residuals[:, span], _low_cosines(len(bands))
            one_hot = np.eye(bands[-1] + 1)
            membership = one_hot[bands[: len(cosines)]]  # This is cosines × bands.
            squares = pt.square(trace @ cosines.T)
            power = squares @ membership
            if len(bands) > len(cosines):
                # The transform keeps the sum of squares, so the top band has what the others leave.
                rest = pt.square(trace).sum(1) - squares.sum(1)
                power = power + rest[:, None] * one_hot[-1]
            powers.append(power)
        return pt.concatenate(powers, axis=1)


class GivenCovariance(Spectrum):
    """One band, in the coordinates that whiten a covariance matrix of the readings.

    With the covariance as L Lᵀ, and L its Cholesky `factor`, the coefficients are L⁻¹ × readings.
    """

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
        self.band = np.zeros(size, int)
        self.count = np.array([float(size)])
        self.frequency = np.zeros(1)
        self.log_volume = np.log(np.diag(self.factor)).sum()

    def transform(self, values: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.factor, values.T, lower=True).T

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.factor.T

    def transposed(self, coefficients: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.factor, coefficients.T, lower=True, trans="T").T

    @cached_property
    def profiles(self) -> np.ndarray:
        """1 × readings: the diagonal of the covariance's inverse."""
        return np.square(self._whitening()).sum(1)[None]

    def power_graph(self, residuals: TensorVariable) -> TensorVariable:
        return pt.square(residuals @ self._whitening()).sum(1, keepdims=True)

    def _whitening(self) -> np.ndarray:
        """L⁻ᵀ, the readings × coefficients matrix that `transform` multiplies by."""
        return self.transform(np.eye(len(self.factor)))


def _low_cosines(readings: int) -> np.ndarray:
    """Cosines × readings, for the bands below the top one, whose many cosines are never formed."""
    count = min(readings, _BAND_STARTS[-1])
    return fft.idct(np.eye(count, readings), norm="ortho")
