"""The exact rise of a slab with an insulated back, under any piecewise linear flux.

A flux is a sum of steps and ramps, so by Duhamel's theorem the rise is

    T(x, t) = (L / k) Σⱼ [jumpⱼ S(ξ, τⱼ) + bendⱼ (L² / α) R(ξ, τⱼ)],

where ξ = x / L and τⱼ = α (t − tⱼ) / L². S is the response to a unit step, and R = ∫ S dτ that to
a unit ramp. Each is a sum of images at early times, and of cosines later.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfc

# On either side of this Fourier number, the terms that are left out are under 1e-14.
_EARLY = 0.03
_MODES = np.pi * np.arange(1, 11)


@dataclass(frozen=True)
class Flux:
    """W/m², linear between `times`, which start at 0, and then held. A repeated time is a jump."""

    times: np.ndarray
    values: np.ndarray

    @classmethod
    def through(cls, corners):
        return cls(*np.array(corners, float).T)

    def scaled(self, factor):
        return Flux(self.times, factor * self.values)

    def changes(self):
        """The distinct times, with the jump in the flux and the change in its slope at each."""
        spans, rises = np.diff(self.times), np.diff(self.values)
        slopes = np.divide(rises, spans, out=np.zeros_like(rises), where=spans > 0)
        jumps = np.r_[self.values[0], np.where(spans > 0, 0, rises)]
        bends = np.diff(np.r_[0, slopes, 0])
        times, index = np.unique(self.times, return_inverse=True)
        return times, np.bincount(index, jumps), np.bincount(index, bends)

    def as_input(self):
        if len(self.times) == 1:
            return float(self.values[0])
        return {"times": self.times.tolist(), "values": self.values.tolist()}


def rise(flux, k, rho_c, thickness, depth, times):
    """The rise at one depth and at each of `times`."""
    starts, jumps, bends = flux.changes()
    diffusion_time = thickness**2 * rho_c / k
    fourier = (np.asarray(times, float)[:, None] - starts) / diffusion_time  # times × changes
    step, ramp = np.zeros((2, *fourier.shape))
    for responses, where in (
        (_by_images, (fourier > 0) & (fourier < _EARLY)),
        (_by_cosines, fourier >= _EARLY),
    ):
        step[where], ramp[where] = responses(depth / thickness, fourier[where])
    return thickness / k * (step @ jumps + diffusion_time * ramp @ bends)


def _by_images(place, fourier):
    """S = 2 √τ Σ ierfc(u) and R = 8 τ √τ Σ i³erfc(u), over the source and its first image."""
    root = np.sqrt(fourier)
    u = np.array([[place], [2 - place]]) / (2 * root)
    zeroth = erfc(u)
    first = np.exp(-(u**2)) / np.sqrt(np.pi) - u * zeroth
    second = (zeroth - 2 * u * first) / 4
    third = (first - 2 * u * second) / 6
    return 2 * root * first.sum(0), 8 * root**3 * third.sum(0)


def _by_cosines(place, fourier):
    decays = np.exp(-np.outer(fourier, _MODES**2))
    weights = 2 * np.cos(_MODES * place) / _MODES**2
    profile = 1 / 3 - place + place**2 / 2  # Σ weights, over all modes
    delay = 1 / 45 - place**2 / 6 + place**3 / 6 - place**4 / 24  # Σ weights / modes²
    step = fourier + profile - decays @ weights
    ramp = fourier**2 / 2 + fourier * profile - delay + decays @ (weights / _MODES**2)
    return step, ramp
