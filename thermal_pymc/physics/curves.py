"""Properties and histories as fixed matrices, which act on whatever values the inputs take.

A property is linear in its values vₘ, whether they are a table's entries or a polynomial's
coefficients:

    property(T) = factors × Σₘ vₘ basisₘ(T)

A correction multiplies that by Σₙ exp(cₙ) hatₙ(T), where hatₙ is one at knot n and falls linearly
to zero at the next knots. A history is likewise linear in its values. So the fitting, integrating
and projecting are done once for each basis function, and a solve only takes weighted sums.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from thermal_pymc.physics.description import Correction, Curve, History, Scale, Slot

# The first stage of a time step lies this share of the way through it. See `kernel.py`.
GAMMA = 1 - 0.5**0.5
# A curve with no breaks is a polynomial in the distance from this temperature (K).
PLAIN_ORIGIN = 300.0

# A curve's outer segments have no end, so they are fitted over this many kelvin.
_OUTER_SPAN = 500.0
# A correction's knots are correlated over this share of its range.
_CORRELATION_LENGTH = 0.4
# Each knot has this much variance of its own, which keeps their covariance positive definite.
_NUGGET = 1e-3


class Values:
    """Inputs as arrays or graphs, each given a last axis so that it broadcasts against a mesh.

    `library` is `numpy` or `pytensor.tensor`. Any axes that the inputs have count a batch of
    solves, as do all but the last axis of each of `readings`.
    """

    def __init__(
        self, inputs: Mapping[str, Any], library: Any, readings: Sequence[Any] = ()
    ) -> None:
        self.library = library
        convert = np.asarray if library is np else library.as_tensor
        self._inputs = {name: convert(value)[..., None] for name, value in inputs.items()}
        # Only the shape of this sum is used. It is the batch's, with a last axis of length one.
        collapsed = [convert(reading).sum(-1, keepdims=True) for reading in readings]
        self._zero = library.zeros_like(sum([*self._inputs.values(), *collapsed]), dtype="float64")

    def __call__(self, slot: Slot) -> Any:
        """The input that `slot` names, or the number that it is."""
        return self._inputs[slot] if isinstance(slot, str) else slot

    def product(self, slots: Sequence[Slot]) -> Any:
        return math.prod(map(self, slots))

    def combined(self, slots: Sequence[Slot], rows: Any) -> Any:
        """The sum of each slot times its row."""
        return sum(self(slot) * row for slot, row in zip(slots, rows, strict=True))

    def joined(self, pieces: Sequence[Any]) -> Any:
        """The pieces end to end along the last axis, each repeated over the whole batch."""
        return self.library.concatenate([piece + self._zero for piece in pieces], axis=-1)

    def at_knots(self, correction: Correction) -> Any:
        """The correction at its knots, as batch × knots.

        It is size × L z, where z holds the correction's inputs and L Lᵀ is a squared-exponential
        covariance. Independent standard normal inputs thus give a smooth function.
        """
        spots = np.linspace(0, 1, correction.count)
        smooth = np.exp(-0.5 * (np.subtract.outer(spots, spots) / _CORRELATION_LENGTH) ** 2)
        factor = np.linalg.cholesky(smooth + _NUGGET * np.eye(len(spots)))
        return self(correction.size) * self.combined(correction.names, factor.T)


def property_at(curve: Curve, values: Values, temperature: np.ndarray) -> Any:
    """The property at temperatures on the study's scale, as batch × temperatures."""
    unscaled = values.combined(curve.values, _basis(curve, temperature))
    if curve.correction:
        gains = values.library.exp(values.at_knots(curve.correction))
        unscaled = unscaled * (gains @ _hats(_knots_of(curve.correction), temperature))
    return unscaled * values.product(curve.factors)


def integral_of(curve: Curve, values: Values, scale: Scale, order: int) -> tuple[np.ndarray, Any]:
    """The curve's integral over temperature: its breaks (K), and batch × coefficients.

    There are `order` coefficients for one segment after another.
    """
    breaks, table = _integrated_basis(curve, scale, order)
    if curve.correction:
        gains = values.library.exp(values.at_knots(curve.correction))
        table = [gains @ by_knot for by_knot in table]
    return breaks, values.combined(curve.values, table) * values.product(curve.factors)


def piecewise_linear(
    correction: Correction, values: Values, scale: Scale, order: int
) -> tuple[np.ndarray, Any]:
    """The correction itself as a curve, with breaks and coefficients as `integral_of` gives."""
    knots = _knots_of(correction)
    hats = _fitted(lambda temperature: _hats(knots, temperature), knots, 1, scale, order)
    return scale.to_kelvin(knots), values.at_knots(correction) @ hats.reshape(len(knots), -1)


def order_of(curve: Curve) -> int:
    """How many coefficients the curve's integral has."""
    return _degree_of(curve) + 2


def origins(breaks: np.ndarray) -> np.ndarray:
    """What each segment's polynomial measures temperature from.

    That is its lower break, except for the first segment, which has only an upper one.
    """
    return np.r_[breaks[:1], breaks] if len(breaks) else np.array([PLAIN_ORIGIN])


def at_stages(history: History, values: Values, steps: tuple[float, ...]) -> Any:
    """The history as batch × stages, read from the line that fits each step best.

    The scheme integrates a line exactly, so no heat is lost from a pulse that falls between stages.
    """
    slots, rows = _projected_basis(history, steps)
    return values.combined(slots, rows) * values.product(history.factors)


@lru_cache(maxsize=64)
def heights_of(history: History) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The history's times, the inputs among its values, and heights as (1 + inputs) × times.

    The first row has the values that are plain numbers. Each other is one where its input stands.
    """
    names = list(dict.fromkeys(value for value in history.values if isinstance(value, str)))
    numbers = [0.0 if isinstance(value, str) else value for value in history.values]
    indicators = [[float(value == name) for value in history.values] for name in names]
    return np.array(history.times, float), names, np.array([numbers, *indicators], float)


@lru_cache(maxsize=64)
def _projected_basis(history: History, steps: tuple[float, ...]) -> tuple[list[Slot], np.ndarray]:
    """Slots, and what a unit of each adds to the history, as slots × stages.

    The first slot is 1, and carries all the values that are plain numbers. With u running from −½
    to ½ across a step, the least-squares line through a history f is

        mean + slope × u,    mean = ∫ f du,    slope = 12 ∫ f u du
    """
    times, names, all_heights = heights_of(history)

    # Between these cuts f u is a quadratic, which two Gauss points integrate exactly.
    edges = np.array(steps)
    cuts = np.union1d(edges, times[(times > 0) & (times < edges[-1])])
    gauss_shares = 0.5 + np.array([[-1], [1]]) / 12**0.5
    points = (cuts[:-1] + np.diff(cuts) * gauss_shares).ravel()
    # Each of these has an entry for each point.
    step = np.tile(np.searchsorted(edges, cuts[:-1], "right") - 1, 2)
    step_length = np.diff(edges)[step]
    du = np.tile(np.diff(cuts), 2) / 2 / step_length
    u = (points - edges[step]) / step_length - 0.5

    rows = []
    for heights in all_heights:
        f_du = du * np.interp(points, times, heights)
        mean, slope = np.bincount(step, f_du), 12 * np.bincount(step, f_du * u)
        first_stage, second_stage = mean + (GAMMA - 0.5) * slope, mean + 0.5 * slope
        rows.append(np.column_stack([first_stage, second_stage]).ravel())
    return [1.0, *names], np.array(rows)


@lru_cache(maxsize=64)
def _integrated_basis(curve: Curve, scale: Scale, order: int) -> tuple[np.ndarray, Any]:
    """The breaks (K), and the integral of each basis function as values × coefficients.

    With a correction it is of each basis function times each hat, as values × knots × coefficients.
    """
    knots = _knots_of(curve.correction) if curve.correction else np.zeros(0)
    edges = np.union1d(curve.temperatures, knots)

    def integrands(temperature: np.ndarray) -> np.ndarray:
        basis = _basis(curve, temperature)
        return basis[:, None] * _hats(knots, temperature) if len(knots) else basis

    fitted = _fitted(integrands, edges, _degree_of(curve), scale, order)  # … × segments × order
    # ∫ aₚ xᵖ dx = aₚ xᵖ⁺¹ / (p + 1). The highest coefficient is zero, and rolls round to the first.
    integral = np.roll(fitted / np.arange(1, order + 1), 1, axis=-1)
    # Each segment's constant is the rise over all those before it, so the integral is continuous.
    breaks = scale.to_kelvin(edges)
    powers_at_next_origin = np.diff(origins(breaks))[:, None] ** np.arange(order)
    rises = (integral[..., :-1, :] * powers_at_next_origin).sum(-1)
    integral[..., 1:, 0] = np.cumsum(rises, axis=-1)
    return breaks, integral.reshape(*integral.shape[:-2], -1)


def _fitted(
    functions: Callable[[np.ndarray], np.ndarray],
    edges: np.ndarray,
    degree: int,
    scale: Scale,
    order: int,
) -> np.ndarray:
    """The coefficients, as … × segments × order, of functions that are piecewise polynomials.

    `functions` maps temperatures on the study's scale to … × temperatures. Between `edges` each has
    at most the given degree, so a fit through degree + 1 points inside a segment is exact.
    """
    breaks = scale.to_kelvin(edges)
    # The first segment lies below its origin, so its span is negative.
    spans = [-_OUTER_SPAN, *np.diff(breaks), _OUTER_SPAN] if len(breaks) else [_OUTER_SPAN]
    shares = (np.arange(degree + 1) + 0.5) / (degree + 1)
    to_coefficients = np.linalg.inv(polynomial.polyvander(shares, degree)).T
    pad_to_order = np.eye(degree + 1, order)
    segments = []
    for origin, span in zip(origins(breaks), spans, strict=True):
        heights = functions(scale.from_kelvin(origin + span * shares))
        in_shares = heights @ to_coefficients
        in_kelvin = in_shares / span ** np.arange(degree + 1)
        segments.append(in_kelvin @ pad_to_order)
    return np.stack(segments, axis=-2)


def _degree_of(curve: Curve) -> int:
    """The degree of the curve between its breaks. A correction's hats raise it by one."""
    degree = 1 if curve.temperatures else len(curve.values) - 1
    return degree + 1 if curve.correction else degree


def _basis(curve: Curve, temperature: np.ndarray) -> np.ndarray:
    """Values × temperatures: hats for a table, and powers for a polynomial."""
    if curve.temperatures:
        return _hats(np.array(curve.temperatures), temperature)
    return (temperature - curve.reference) ** np.arange(len(curve.values))[:, None]


def _hats(knots: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    """Knots × temperatures: each knot's weight in linear interpolation, held beyond the ends."""
    return np.array([np.interp(temperature, knots, unit) for unit in np.eye(len(knots))])


def _knots_of(correction: Correction) -> np.ndarray:
    return np.linspace(*correction.between, correction.count)
