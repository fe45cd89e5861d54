"""How a reading differs from the true value: normal noise and a uniform bias."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place

_NEGLIGIBLE_BIAS = 1e-4  # in standard deviations: below it the box is a point, to 1e-8
_HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Size:
    """A size in the quantity's own unit, or as a share of its rise."""

    amount: float = 0.0
    relative: bool = False

    @classmethod
    def parse(cls, value: float | str, unit: str) -> "Size":
        if isinstance(value, str) and value.strip().endswith("%"):
            size = cls(magnitude(value.strip()[:-1], "percent") / 100, relative=True)
        else:
            size = cls(magnitude(value, unit, difference=True))
        if size.amount < 0:
            raise InputError(f"{value!r} is negative; give a size of zero or more")
        return size

    def of(self, rise: Any) -> Any:
        """The size at `rise`, which may be a number, an array or a graph."""
        return self.amount * abs(rise) if self.relative else self.amount

    def __str__(self) -> str:
        return f"{100 * self.amount:.4g} % of the rise" if self.relative else f"{self.amount:.4g}"


@dataclass(frozen=True)
class MeasurementError:
    """Noise of standard deviation `sigma` ⊕ `floor`, and a bias uniform on ± `bias`.

    Relative sizes are shares of the true value's distance from `origin`. If the noise
    `is_per_reading`, each reading has a sigma of its own, and `sigma` is their RMS.
    """

    sigma: Size
    bias: Size = Size()
    floor: float = 0.0
    origin: float = 0.0
    is_per_reading: bool = False

    @property
    def is_stated(self) -> bool:
        return bool(self.sigma.amount or self.floor)

    def noise(self, true: Any) -> Any:
        sigma = self.sigma.of(true - self.origin)
        return (sigma * sigma + self.floor**2) ** 0.5 if self.floor else sigma

    def half_width(self, true: Any) -> Any:
        return self.bias.of(true - self.origin)

    def bias_sd(self, true: np.ndarray) -> np.ndarray:
        """Of a normal bias with the same variance. A share of the rise has the rise's sign."""
        signs = np.sign(true - self.origin) if self.bias.relative else np.ones_like(true)
        return signs * self.half_width(true) / np.sqrt(3)

    def sd(self, true: Any) -> Any:
        """Standard deviation of noise and bias together."""
        return np.hypot(self.noise(true), self.half_width(true) / np.sqrt(3))

    def range_95(self, true: float) -> float:
        """The half-width that holds 95 % of errors."""
        noise, box = self.noise(true), self.half_width(true)
        if not noise:
            return 0.95 * box
        fixed = MeasurementError(Size(noise), Size(box))
        sizes = (box + 2 * noise) * np.linspace(1, 0.5, 51)
        return float(np.interp(np.log(0.025), fixed.log_chance_beyond(sizes, 0.0, 1.0), sizes))

    def with_bias(self, amount: float, relative: bool = False) -> "MeasurementError":
        return replace(self, bias=Size(amount, relative))

    def log_likelihood(self, reading: Any, true: Any, blur: Any = 0.0) -> np.ndarray:
        """Log density of `reading`, with the bias integrated out. `blur` adds to the noise."""
        z, box, noise = self._standardised(reading, true, blur)
        if not self.bias.amount:
            return -0.5 * z * z - np.log(noise) - _HALF_LOG_2PI
        return log_difference(log_ndtr(box - abs(z)), log_ndtr(-box - abs(z))) - np.log(
            2 * box * noise
        )

    def log_chance_beyond(self, reading: Any, true: Any, side: float) -> np.ndarray:
        """Log probability of a reading above `reading` (`side` 1) or below it (`side` −1)."""
        z, box, _ = self._standardised(reading, true, 0.0)
        if not self.bias.amount:
            return log_ndtr(-side * z)
        far = log_difference(_log_mean_excess(box - abs(z)), _log_mean_excess(-box - abs(z)))
        far = far - np.log(2 * box)
        return np.where(side * z > 0, far, np.log1p(-np.exp(far)))

    def landmarks(self, reading: float) -> np.ndarray:
        """True values between which the likelihood of `reading` is smooth."""
        steps = self.noise(reading) * np.arange(-10, 10.5, 0.5)
        rise, bias = reading - self.origin, self.bias.amount
        if self.bias.relative:
            edges = self.origin + rise / np.array([1 + bias, max(1 - bias, 1e-3)])
        else:
            edges = reading + np.array([-bias, bias])
        return np.unique(edges[:, None] + steps)

    def _standardised(self, reading: Any, true: Any, blur: Any) -> tuple[Any, Any, Any]:
        noise = np.maximum(np.hypot(self.noise(true), blur), 1e-100)
        box = np.maximum(self.half_width(true) / noise, _NEGLIGIBLE_BIAS)
        return np.clip((reading - true) / noise, -1e100, 1e100), box, noise

    def __str__(self) -> str:
        noise = f"sigma {self.sigma}" if self.is_stated else "noise to be learnt"
        noise += " RMS, from a column" if self.is_per_reading else ""
        floor = f", floor {self.floor:g}" if self.floor else ""
        bias = f", bias ± {self.bias}" if self.bias.amount else ""
        return f"{noise}{floor}{bias}"


@dataclass(frozen=True)
class Measurement:
    """A reading of one of the model's inputs."""

    value: float
    error: MeasurementError


def share_of(written: float | str, key: str) -> float:
    with at_place(key):
        size = Size.parse(written, "")
        if not size.relative or not 1e-7 <= size.amount < 0.5:
            raise InputError('write a small share of the rise, as in "0.1%"')
    return size.amount


def log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return larger + np.log(-np.expm1(np.minimum(smaller - larger, -1e-300)))


def _log_mean_excess(x: np.ndarray) -> np.ndarray:
    """Log of the integral of the normal CDF up to `x`."""
    log_pdf = -0.5 * x * x - _HALF_LOG_2PI
    near = np.maximum(x, -30.0)
    exact = near * np.exp(log_ndtr(near)) + np.exp(-0.5 * near * near - _HALF_LOG_2PI)
    return np.where(x > -30, np.log(exact), log_pdf - np.log(x * x + 3))
