"""From materials and faces on a mesh to the arrays that `kernel.py` takes."""

from collections.abc import Sequence
from math import comb
from typing import Any

import numpy as np

from thermal_pymc.physics import curves
from thermal_pymc.physics.curves import Values
from thermal_pymc.physics.description import Burn, Face, History, Material, Scale

_STEFAN_BOLTZMANN = 5.670374419e-8
_CLAMP = 1e10  # W/m²/K. A film this strong holds a face at its temperature to a microkelvin.
_ONE, _KELVIN, _FOURTH = 0, 1, 2
# 1, T and T⁴, about the origin of a curve with no breaks.
_POWERS = np.array([[comb(p, n) * 300.0 ** (p - n) for n in range(12)] for p in (0, 1, 4)])


class Assembly:
    """Collects a network's parts. Its sizes may be numbers or graphs, as `values` are."""

    def __init__(
        self, values: Values, scale: Scale, steps: tuple[float, ...], order: int, nodes: int
    ) -> None:
        self.values, self._scale, self._steps, self._order = values, scale, steps, order
        self._melts = np.full(nodes, -1)
        self._breaks: list[np.ndarray] = []
        self._coefficients: list[Any] = []
        self._shifts: list[Any] = []
        self._histories: list[Any] = [np.ones(2 * len(steps) - 2)]
        # Nodes, their curve and any history, with their weights.
        self._stored: list[tuple[tuple, Any]] = []
        self._sourced: list[tuple[tuple, Any]] = []
        self._linked: list[tuple[tuple, Any]] = []
        for coefficients in _POWERS:
            self._curve(np.zeros(0), coefficients[:order])

    def add_material(
        self, material: Material, nodes: np.ndarray, volumes: Any, pairs: np.ndarray, shapes: Any
    ) -> None:
        """Each of `pairs` of nodes conducts k × its shape factor, which is area over length."""
        values, scale, order = self.values, self._scale, self._order
        enthalpy, kirchhoff = (
            self._curve(*curves.integral_of(curve, values, scale, order))
            for curve in (material.rho_c, material.k)
        )
        self._stored.append(((nodes, enthalpy), volumes))
        self._linked.append(((pairs.ravel(), kirchhoff), shapes))
        if melting := material.melting:
            width = 2 * melting.half_range
            smooth_step = np.zeros((3, order))
            smooth_step[1, 2:4], smooth_step[2, 0] = (3 / width**2, -2 / width**3), 1
            centre = scale.to_kelvin(values(melting.temperature))
            molten = self._curve(np.array([-width, width]) / 2, smooth_step.ravel(), centre)
            self._stored.append(((nodes, molten), volumes * values(melting.latent_heat)))
            self._melts[nodes] = molten
        if isinstance(burn := material.source, Burn):
            edges = np.repeat(self._steps, 2)
            early, late = edges[:-2], edges[2:]
            left = [values.library.exp(-time / values(burn.time)) for time in (early, late)]
            self._source(nodes, volumes, values(burn.heat) * (left[0] - left[1]) / (late - early))
        elif isinstance(material.source, History):
            self._source(nodes, volumes, self._staged(material.source))
        if correction := material.source_correction:
            curve = self._curve(*curves.piecewise_linear(correction, values, scale, order))
            self._sourced.append(((nodes, curve), volumes))

    def add_contact(self, pairs: np.ndarray, conductances: Any) -> None:
        self._linked.append(((pairs.ravel(), _KELVIN), conductances))

    def add_face(self, face: Face, nodes: np.ndarray, areas: Any) -> None:
        loads = [self._staged(face.flux)] if face.flux else []
        held = face.temperature and (History((_CLAMP,)), face.temperature)
        for exchange, curve in (
            (held, _KELVIN),
            (face.convection, _KELVIN),
            (face.radiation, _FOURTH),
        ):
            if exchange:
                strength, far = map(self._staged, exchange)
                far = self._scale.to_kelvin(far)
                if curve == _FOURTH:
                    strength, far = strength * _STEFAN_BOLTZMANN, (far * far) * (far * far)
                loads.append(strength * far)
                self._source(nodes, areas, -strength, curve)
        if loads:
            self._source(nodes, areas, sum(loads))

    def pieces(self, initial: Any) -> list[Any]:
        """Of the kernel's row."""
        weights = (weights for _, weights in (*self._stored, *self._sourced, *self._linked))
        start = self._scale.to_kelvin(initial)
        return [start, *weights, *self._shifts, *self._coefficients, *self._histories]

    def constants(self, positions: np.ndarray, stencils: np.ndarray) -> tuple[np.ndarray, ...]:
        """A reading just short of node i in `positions` uses four nodes from `stencils[i]`."""
        stored, sourced, linked = (
            [_terms(*terms) for terms, _ in part]
            for part in (self._stored, self._sourced, self._linked)
        )
        ends = np.vstack(linked)
        shared, which = np.unique(ends, axis=0, return_inverse=True)
        terms = np.vstack([*stored, *sourced, shared])
        counts = [sum(map(len, part)) for part in (stored, stored + sourced)]
        a, b = ends[:, 0].reshape(-1, 2).T
        half = np.abs(a - b).max()
        entries = [i * 2 * half + half + j for i in (a, b) for j in (a, b)]
        links = np.c_[counts[1] + which.reshape(-1, 2), a, b, np.transpose(entries)]
        knots = [
            np.c_[np.r_[-np.inf, x], np.r_[x, np.inf], curves.origins(x)] for x in self._breaks
        ]
        first = np.cumsum([0, *map(len, knots)])
        stages = len(self._histories[0])
        lengths = [counts[1], len(links), len(knots), first[-1] * self._order]
        offsets = 1 + np.cumsum([*lengths, stages * len(self._histories)])
        return (
            np.array([half, *counts, self._order, stages, *offsets], np.int64),
            np.c_[terms, first[terms[:, 1]]].astype(np.uint32, order="C"),
            links.astype(np.uint32, order="C"),
            np.ascontiguousarray(np.vstack(knots)),
            self._melts,
            np.array(self._steps),
            positions.astype(float),
            stencils.astype(np.int64),
        )

    def _curve(self, breaks: np.ndarray, coefficients: Any, shift: Any = 0.0) -> int:
        self._breaks.append(breaks)
        self._coefficients.append(coefficients)
        self._shifts.append(shift)
        return len(self._breaks) - 1

    def _staged(self, history: History) -> Any:
        return curves.at_stages(history, self.values, self._steps)

    def _source(self, nodes: np.ndarray, weights: Any, history: Any, curve: int = _ONE) -> None:
        self._sourced.append(((nodes, curve, len(self._histories)), weights))
        self._histories.append(history)


def order_for(materials: Sequence[Material], faces: Sequence[Face]) -> int:
    """The most coefficients that any of the network's polynomials has."""
    orders = [curves.order_of(curve) for each in materials for curve in (each.k, each.rho_c)]
    orders += [4 for each in materials if each.melting] + [5 for face in faces if face.radiation]
    return max(orders)


def _terms(nodes: np.ndarray, curve: int, history: int = 0) -> np.ndarray:
    return np.c_[nodes, np.full(len(nodes), curve), np.full(len(nodes), history)]
