"""A slab under constant flux on one face and insulated on the other, in closed form."""

import math

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from thermal_pymc.errors import InputError

# At this Fourier number three images and five modes are each within 1e-13 of the whole series.
_CROSSOVER = 0.08
_MODES = 5


def slab_temperature(
    *,
    q: TensorLike,
    k: TensorLike,
    rho_c: TensorLike,
    thickness: TensorLike,
    time: TensorLike,
    depth: TensorLike = 0.0,
    initial: TensorLike = 25.0,
) -> TensorVariable:
    """Temperature in the slab, as a differentiable graph. Call `.eval()` on it for numbers.

    Arguments are numbers, arrays or graphs, and broadcast together: flux `q` (W/m²), conductivity
    `k` (W/m/K), heat capacity `rho_c` (J/m³/K), `thickness` and `depth` below the heated face (m),
    `time` since the flux came on (s) and `initial` temperature (°C or K).
    """
    q, k, rho_c, thickness, time, depth, initial = (
        pt.as_tensor(value, dtype="float64")
        if not isinstance(value, pt.Variable)
        else pt.cast(value, "float64")
        for value in (q, k, rho_c, thickness, time, depth, initial)
    )
    _check_known_values(k=k, rho_c=rho_c, thickness=thickness, depth=depth)
    fourier = k / rho_c * (time / (thickness * thickness))
    position = depth / thickness
    # Each branch gets an argument it is finite at, or its NaN would leak into the gradient.
    early = _images(pt.switch(fourier > 0, fourier, _CROSSOVER), position)
    late = _modes(pt.maximum(fourier, 0.0), position)
    rise = pt.switch(fourier <= 0, 0.0, pt.switch(fourier < _CROSSOVER, early, late))
    return initial + q * thickness / k * rise


def _images(fourier: TensorVariable, position: TensorVariable) -> TensorVariable:
    """The semi-infinite solution and its reflections: converges fast at short times."""
    reach = 2 * pt.sqrt(fourier)
    return reach * sum(_ierfc(path / reach) for path in (position, 2 - position, 2 + position))


def _ierfc(x: TensorVariable) -> TensorVariable:
    return pt.exp(-x * x) / math.sqrt(math.pi) - x * pt.erfc(x)


def _modes(fourier: TensorVariable, position: TensorVariable) -> TensorVariable:
    """The Fourier series: converges fast at long times."""
    waves = (n * math.pi for n in range(1, _MODES + 1))
    transient = sum(pt.exp(-(w**2) * fourier) * (2 / w**2 * pt.cos(w * position)) for w in waves)
    return fourier + (1 / 3 - position + position * position / 2) - transient


def _check_known_values(**values: TensorVariable) -> None:
    known = {name: v.data for name, v in values.items() if isinstance(v, pt.TensorConstant)}
    depth = known.pop("depth", 0.0)
    for name, value in known.items():
        if np.any(value <= 0):
            raise InputError(f"{name} must be positive, not {np.min(value):g}")
    if np.any(depth < 0) or np.any(depth > known.get("thickness", np.inf) * (1 + 1e-9)):
        raise InputError("depth lies outside the slab; give it in metres, from 0 to the thickness")
