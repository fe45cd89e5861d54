"""Properties and histories as fixed matrices, which act on whatever values the inputs take."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from thermal_pymc.physics.description import Correction, Curve, History, Scale, Slot

GAMMA = 1 - 0.5**0.5  # where in a step the first stage lies


class Values:
    """Inputs as arrays or graphs, each given a last axis so that it broadcasts against a mesh."""

    def __init__(
        self, inputs: Mapping[str, Any], library: Any, readings: Sequence[Any] = ()
    ) -> None:
        self.library = library
        convert = np.asarray if library is np else library.as_tensor
        self._inputs = {name: convert(value)[..., None] for name, value in inputs.items()}
        shapes = [*self._inputs.values(), *(convert(r).sum(-1, keepdims=True) for r in readings)]
        self._zero = library.zeros_like(sum(shapes), dtype="float64")

    def __call__(self, slot: Slot) -> Any:
        return self._inputs[slot] if isinstance(slot, str) else slot

    def product(self, slots: Sequence[Slot]) -> Any:
        return math.prod(map(self, slots))

    def combined(self, slots: Sequence[Slot], rows: Any) -> Any:
        """The sum of each slot times its row."""
        return sum(self(slot) * row for slot, row in zip(slots, rows, strict=True))

    def joined(self, pieces: Sequence[Any]) -> Any:
        return self.library.concatenate([piece + self._zero for piece in pieces], axis=-1)

    def at_knots(self, correction: Correction) -> Any:
        spots = np.linspace(0, 1, correction.count)
        smooth = np.exp(-0.5 * (np.subtract.outer(spots, spots) / 0.4) ** 2)
        factor = np.linalg.cholesky(smooth + 1e-3 * np.eye(len(spots)))
        return self(correction.size) * self.combined(correction.names, factor.T)


def property_at(curve: Curve, values: Values, temperature: np.ndarray) -> Any:
    shape = values.combined(curve.values, _shapes(curve, temperature))
    if curve.correction:
        hats = _hats(_knots_of(curve.correction), temperature)
        shape = shape * (values.library.exp(values.at_knots(curve.correction)) @ hats)
    return shape * values.product(curve.factors)


def integral_of(curve: Curve, values: Values, scale: Scale, order: int) -> tuple[np.ndarray, Any]:
    """The breaks (K) and the flattened coefficients of the curve's integral over temperature."""
    breaks, table = _integrals(curve, scale, order)
    if curve.correction:
        gains = values.library.exp(values.at_knots(curve.correction))
        table = [gains @ rows for rows in table]
    return breaks, values.combined(curve.values, table) * values.product(curve.factors)


def piecewise_linear(
    correction: Correction, values: Values, scale: Scale, order: int
) -> tuple[np.ndarray, Any]:
    knots = _knots_of(correction)
    table = _fitted(lambda t: _hats(knots, t), knots, 1, scale, order).reshape(len(knots), -1)
    return scale.to_kelvin(knots), values.at_knots(correction) @ table


def order_of(curve: Curve) -> int:
    """How many coefficients the curve's integral has."""
    return (2 if curve.temperatures else len(curve.values)) + bool(curve.correction) + 1


def origins(breaks: np.ndarray) -> np.ndarray:
    """What each piece's polynomial measures temperature from."""
    return np.r_[breaks[:1], breaks] if len(breaks) else np.array([300.0])


def at_stages(history: History, values: Values, steps: tuple[float, ...]) -> Any:
    """The history as the line that fits each step best, so that no heat falls between stages."""
    return values.combined(*_projected(history, steps)) * values.product(history.factors)


@lru_cache(maxsize=64)
def _projected(history: History, steps: tuple[float, ...]) -> tuple[list[Slot], np.ndarray]:
    names = list(dict.fromkeys(v for v in history.values if isinstance(v, str)))
    rows = [[0.0 if isinstance(v, str) else v for v in history.values]]
    rows += [[float(v == name) for v in history.values] for name in names]
    edges, times = np.array(steps), np.array(history.times)
    cuts = np.union1d(edges, times[(times > 0) & (times < edges[-1])])
    points = (cuts[:-1] + np.diff(cuts) * (0.5 + np.array([[-1], [1]]) / 12**0.5)).ravel()
    step = np.tile(np.searchsorted(edges, cuts[:-1], "right") - 1, 2)
    lengths = np.diff(edges)[step]
    weights, offset = (
        np.tile(np.diff(cuts), 2) / 2 / lengths,
        (points - edges[step]) / lengths - 0.5,
    )
    lines = []
    for row in rows:
        heights = weights * np.interp(points, times, row)
        mean, slope = np.bincount(step, heights), 12 * np.bincount(step, heights * offset)
        lines.append(np.c_[mean + (GAMMA - 0.5) * slope, mean + 0.5 * slope].ravel())
    return [1.0, *names], np.array(lines)


@lru_cache(maxsize=64)
def _integrals(curve: Curve, scale: Scale, order: int) -> tuple[np.ndarray, Any]:
    """Values × coefficients, or values × the correction's knots × coefficients."""
    knots = _knots_of(curve.correction) if curve.correction else np.zeros(0)
    edges = np.union1d(curve.temperatures, knots)

    def shapes(temperature: np.ndarray) -> np.ndarray:
        plain = _shapes(curve, temperature)
        return plain[:, None] * _hats(knots, temperature) if len(knots) else plain

    pieces = _fitted(shapes, edges, order_of(curve) - 2, scale, order)
    integral = np.roll(pieces / np.arange(1, order + 1), 1, axis=-1)
    breaks = scale.to_kelvin(edges)
    rises = (integral[..., :-1, :] * np.diff(origins(breaks))[:, None] ** np.arange(order)).sum(-1)
    integral[..., 1:, 0] = np.cumsum(rises, axis=-1)
    return breaks, integral.reshape(*integral.shape[:-2], -1)


def _fitted(shapes: Any, edges: np.ndarray, degree: int, scale: Scale, order: int) -> np.ndarray:
    """… × pieces × coefficients of functions that are polynomials between `edges`."""
    starts = origins(scale.to_kelvin(edges))
    spans = [-500.0, *(b - a for a, b in pairwise(starts[1:])), 500.0][-len(starts) :]
    spots, pieces = (np.arange(degree + 1) + 0.5) / (degree + 1), []
    for start, span in zip(starts, spans, strict=True):
        heights = shapes(scale.from_kelvin(start + span * spots))
        fitted = heights @ np.linalg.inv(polynomial.polyvander(spots, degree)).T
        pieces.append(fitted / span ** np.arange(degree + 1) @ np.eye(degree + 1, order))
    return np.stack(pieces, axis=-2)


def _shapes(curve: Curve, temperature: np.ndarray) -> np.ndarray:
    if curve.temperatures:
        return _hats(np.array(curve.temperatures), temperature)
    return (temperature - curve.reference) ** np.arange(len(curve.values))[:, None]


def _hats(knots: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    return np.array([np.interp(temperature, knots, unit) for unit in np.eye(len(knots))])


def _knots_of(correction: Correction) -> np.ndarray:
    return np.linspace(*correction.between, correction.count)
