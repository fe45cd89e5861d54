"""A slab under constant flux on one face and insulated on the other, in closed form.

With the Fourier number Fo = k t / (ρc L²) and the position ξ = depth / L, the temperature is

    T = initial + (q L / k) θ(Fo, ξ)

Two series give θ. One converges fast at short times, and the other at long times.
"""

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
    """Temperature in a slab that is heated on one face and insulated on the other.

    The flux and the properties are constant. Each argument is a number, an array or a PyTensor
    graph, such as a PyMC variable, and they broadcast together.

    Parameters
    ----------
    q : tensor_like
        Heat flux into the heated face (W/m²).
    k : tensor_like
        Thermal conductivity (W/m/K).
    rho_c : tensor_like
        Heat capacity per unit volume (J/m³/K).
    thickness : tensor_like
        Thickness of the slab (m).
    time : tensor_like
        Time since the flux came on (s). Until then the slab is at `initial`.
    depth : tensor_like, default 0.0
        Distance below the heated face (m), from 0 to `thickness`.
    initial : tensor_like, default 25.0
        Uniform starting temperature (°C or K).

    Returns
    -------
    TensorVariable
        The temperature on the scale of `initial`, as a differentiable graph with the arguments'
        broadcast shape. Call `.eval()` on it for numbers.

    Raises
    ------
    InputError
        If `k`, `rho_c` or `thickness` is not positive, or `depth` lies outside the slab. Only
        numbers and arrays can be checked, since a graph has no value yet.

    Examples
    --------
    The heated face of an insulating board, at the start and at two later times:

    >>> import thermal_pymc as tp
    >>> face = tp.slab_temperature(q=3000, k=0.05, rho_c=4e5, thickness=0.0127, time=[0, 100, 1000])
    >>> face.eval().round(1).tolist()
    [25.0, 264.4, 869.5]
    """
    q, k, rho_c, thickness, time, depth, initial = map(
        _as_float64, (q, k, rho_c, thickness, time, depth, initial)
    )
    _check_known_values(k=k, rho_c=rho_c, thickness=thickness, depth=depth)
    fourier = k / rho_c * (time / (thickness * thickness))
    position = depth / thickness
    # Each branch gets an argument it is finite at, or its NaN would leak into the gradient.
    early = _images(pt.switch(fourier > 0, fourier, _CROSSOVER), position)
    late = _modes(pt.maximum(fourier, 0.0), position)
    once_heated = pt.switch(fourier < _CROSSOVER, early, late)
    rise = pt.switch(fourier <= 0, 0.0, once_heated)
    return initial + q * thickness / k * rise


def _as_float64(value: TensorLike) -> TensorVariable:
    if isinstance(value, pt.Variable):
        return pt.cast(value, "float64")
    return pt.as_tensor(value, dtype="float64")


def _images(fourier: TensorVariable, position: TensorVariable) -> TensorVariable:
    """The solution for a semi-infinite solid and its nearest reflections, for short times.

    θ = 2√Fo Σ ierfc(path / 2√Fo), over the paths ξ, 2 − ξ and 2 + ξ
    """
    reach = 2 * pt.sqrt(fourier)
    return reach * sum(_ierfc(path / reach) for path in (position, 2 - position, 2 + position))


def _ierfc(x: TensorVariable) -> TensorVariable:
    """The integral of erfc from `x` to infinity."""
    return pt.exp(-x * x) / math.sqrt(math.pi) - x * pt.erfc(x)


def _modes(fourier: TensorVariable, position: TensorVariable) -> TensorVariable:
    """The Fourier series, for long times.

    θ = Fo + 1/3 − ξ + ξ²/2 − Σ (2 / w²) exp(−w² Fo) cos(w ξ), over w = π, 2π, …
    """
    waves = (n * math.pi for n in range(1, _MODES + 1))
    transient = sum(pt.exp(-(w**2) * fourier) * (2 / w**2 * pt.cos(w * position)) for w in waves)
    return fourier + (1 / 3 - position + position * position / 2) - transient


def _check_known_values(**values: TensorVariable) -> None:
    """Refuses impossible values among those that are constants, and so are known already."""
    known = {name: v.data for name, v in values.items() if isinstance(v, pt.TensorConstant)}
    depth = known.pop("depth", 0.0)
    for name, value in known.items():
        if np.any(value <= 0):
            raise InputError(f"{name} must be positive, not {np.min(value):g}")
    if np.any(depth < 0) or np.any(depth > known.get("thickness", np.inf) * (1 + 1e-9)):
        raise InputError("depth lies outside the slab; give it in metres, from 0 to the thickness")
