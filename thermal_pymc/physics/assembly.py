"""From materials and faces on a mesh to the arrays that `kernel.py` takes.

`layout.py` describes those arrays, and defines the words curve, segment, term, link and history.
"""

from collections.abc import Sequence
from math import comb
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.physics import curves, layout
from thermal_pymc.physics.curves import Values
from thermal_pymc.physics.description import Burn, Face, History, Material, Melting, Scale
from thermal_pymc.physics.layout import Network

_STEFAN_BOLTZMANN = 5.670374419e-8
# W/m²/K. A film this strong holds a face at its temperature, even over a step of a nanosecond.
_CLAMP = 1e15

# Every network begins with the curves 1, T and T⁴, which have these numbers.
_ONE, _KELVIN, _FOURTH_POWER = 0, 1, 2
# Their coefficients come from the binomial expansion of Tᵖ = (origin + x)ᵖ.
_POWERS = np.array(
    [[comb(p, n) * curves.PLAIN_ORIGIN ** (p - n) for n in range(12)] for p in (0, 1, 4)]
)
# Every network also begins with a history that is one throughout.
_STEADY = 0


class _Terms(NamedTuple):
    """One curve at each of several nodes."""

    # For links, these are the two ends of one link after another.
    nodes: np.ndarray
    curve: int
    # A weight for each node, or a conductance for each link, along the last axis.
    factors: Any
    history: int = _STEADY


class Assembly:
    """Collects a network's parts. Volumes and areas may be numbers or graphs, as `values` are.

    Add the materials, contacts and faces. Then `pieces` gives what depends on the inputs, and
    `constants` gives the rest. `steps` are the times at which steps begin and end, `order` comes
    from `order_for`, and `nodes` is how many the mesh has.
    """

    def __init__(
        self, values: Values, scale: Scale, steps: tuple[float, ...], order: int, nodes: int
    ) -> None:
        self.values, self._scale, self._steps, self._order = values, scale, steps, order
        self._stages = 2 * (len(steps) - 1)
        self._melting_curves = np.full(nodes, layout.NEVER_MELTS)
        # These three lists have an entry for each curve.
        self._breaks: list[np.ndarray] = []
        self._coefficients: list[Any] = []
        self._shifts: list[Any] = []
        self._histories: list[Any] = [np.ones(self._stages)]
        self._stored: list[_Terms] = []
        self._sources: list[_Terms] = []
        self._linked: list[_Terms] = []
        for coefficients in _POWERS:
            self._add_curve(np.zeros(0), coefficients[:order])

    def add_material(
        self, material: Material, nodes: np.ndarray, volumes: Any, pairs: np.ndarray, shapes: Any
    ) -> None:
        """Fills `volumes` about `nodes` with the material, and lets it conduct between `pairs`.

        Each pair has a shape factor in `shapes`, which is an area over a length. Then

            energy = volume × ∫ρc dT
            flow   = shape × ∫k dT, between the temperatures of the pair
        """
        values, scale, order = self.values, self._scale, self._order
        enthalpy = self._add_curve(*curves.integral_of(material.rho_c, values, scale, order))
        kirchhoff = self._add_curve(*curves.integral_of(material.k, values, scale, order))
        self._stored.append(_Terms(nodes, enthalpy, volumes))
        self._linked.append(_Terms(pairs.ravel(), kirchhoff, shapes))
        if material.melting:
            self._add_melting(material.melting, nodes, volumes)
        if isinstance(material.source, Burn):
            self._add_source(nodes, volumes, self._burn_rate(material.source))
        elif isinstance(material.source, History):
            self._add_source(nodes, volumes, self._at_stages(material.source))
        if correction := material.source_correction:
            curve = self._add_curve(*curves.piecewise_linear(correction, values, scale, order))
            self._sources.append(_Terms(nodes, curve, volumes))

    def add_contact(self, pairs: np.ndarray, conductances: Any) -> None:
        """Each of `pairs` of nodes passes its conductance times its difference in temperature."""
        self._linked.append(_Terms(pairs.ravel(), _KELVIN, conductances))

    def add_face(self, face: Face, nodes: np.ndarray, areas: Any) -> None:
        """Gives each of `nodes` its area × (flux + h (T_far − T) + εσ (T_far⁴ − T⁴)).

        Each loss, −hT or −εσT⁴, is a source term of its own. The gains do not depend on T, so they
        share one. A held temperature is convection through a very strong film.
        """
        gains = [self._at_stages(face.flux)] if face.flux else []
        held = (History((_CLAMP,)), face.temperature) if face.temperature else None
        exchanges = (held, _KELVIN), (face.convection, _KELVIN), (face.radiation, _FOURTH_POWER)
        for exchange, curve in exchanges:
            if not exchange:
                continue
            strength, far = map(self._at_stages, exchange)
            far = self._scale.to_kelvin(far)
            if curve == _FOURTH_POWER:
                strength = strength * _STEFAN_BOLTZMANN
                far = (far * far) * (far * far)
            gains.append(strength * far)
            self._add_source(nodes, areas, -strength, curve)
        if gains:
            self._add_source(nodes, areas, sum(gains))

    def pieces(self, initial: Any) -> list[Any]:
        """The values that the kernel reads for one solve, in the order of `layout.Row`.

        The caller appends the readings' positions and times, and joins them along the last axis.
        """
        return [
            self._scale.to_kelvin(initial),
            *(terms.factors for terms in self._stored),
            *(terms.factors for terms in self._sources),
            *(terms.factors for terms in self._linked),
            *self._shifts,
            *self._coefficients,
            *self._histories,
        ]

    def constants(
        self, positions: np.ndarray, stencils: np.ndarray, step_stencils: np.ndarray
    ) -> Network:
        """The arrays that no input changes. `Network` says what the arguments are."""
        stored, sources, link_ends = map(_table, (self._stored, self._sources, self._linked))
        # Links that meet at a node in one material share a term, which is then evaluated once.
        link_terms, term_of_end = np.unique(link_ends, axis=0, return_inverse=True)
        terms = np.vstack([stored, sources, link_terms])
        sources_end = len(stored) + len(sources)

        term_a, term_b = sources_end + term_of_end.reshape(-1, 2).T
        node_a, node_b = link_ends[:, layout.TERM_NODE].reshape(-1, 2).T
        half_band = np.abs(node_a - node_b).max()
        entries = [
            layout.band_index(row, column, half_band)
            for row in (node_a, node_b)
            for column in (node_a, node_b)
        ]
        links = np.column_stack([term_a, term_b, node_a, node_b, *entries])

        segments_by_curve = [_segments(breaks) for breaks in self._breaks]
        segments = np.vstack(segments_by_curve)
        first_segments = np.cumsum([0, *map(len, segments_by_curve)])
        terms = np.column_stack([terms, first_segments[terms[:, layout.TERM_CURVE]]])

        part_lengths = [
            sources_end,  # weights
            len(links),  # conductances
            len(self._shifts),
            len(segments) * self._order,  # coefficients
            len(self._histories) * self._stages,
        ]
        part_ends = 1 + np.cumsum(part_lengths)  # The initial temperature comes before them.
        sizes = [half_band, len(stored), sources_end, self._order, self._stages, *part_ends]
        # The kernel is compiled once for each combination of types, so these never vary.
        return Network(
            sizes=np.array(sizes, np.int64),
            terms=terms.astype(np.uint32, order="C"),
            links=links.astype(np.uint32, order="C"),
            segments=np.ascontiguousarray(segments),
            melting_curves=self._melting_curves,
            steps=np.array(self._steps),
            positions=positions.astype(float),
            stencils=stencils.astype(np.int64),
            step_stencils=step_stencils.astype(np.int64),
        )

    def _add_curve(self, breaks: np.ndarray, coefficients: Any, shift: Any = 0.0) -> int:
        """Adds a curve whose segments meet at `breaks`, and returns its number."""
        self._breaks.append(breaks)
        self._coefficients.append(coefficients)
        self._shifts.append(shift)
        return len(self._breaks) - 1

    def _add_source(self, nodes: np.ndarray, weights: Any, history: Any, curve: int = _ONE) -> None:
        """Heats each node at its weight × `history` × `curve`. The history is given by stage."""
        self._sources.append(_Terms(nodes, curve, weights, history=len(self._histories)))
        self._histories.append(history)

    def _add_melting(self, melting: Melting, nodes: np.ndarray, volumes: Any) -> None:
        """Stores latent heat × the molten share, 3u² − 2u³ as u goes from 0 to 1 over the range."""
        width = 2 * melting.half_range
        solid, mixed, liquid = coefficients = np.zeros((3, self._order))
        solid[0], liquid[0] = 0, 1
        mixed[2], mixed[3] = 3 / width**2, -2 / width**3
        centre = self._scale.to_kelvin(self.values(melting.temperature))
        molten = self._add_curve(np.array([-width, width]) / 2, coefficients.ravel(), centre)
        self._stored.append(_Terms(nodes, molten, volumes * self.values(melting.latent_heat)))
        self._melting_curves[nodes] = molten

    def _burn_rate(self, burn: Burn) -> Any:
        """Both stages get their step's mean rate, so even a long step releases the right heat."""
        values = self.values
        edges = np.repeat(self._steps, 2)
        start, end = edges[:-2], edges[2:]
        unburnt_at_start = values.library.exp(-start / values(burn.time))
        unburnt_at_end = values.library.exp(-end / values(burn.time))
        return values(burn.heat) * (unburnt_at_start - unburnt_at_end) / (end - start)

    def _at_stages(self, history: History) -> Any:
        return curves.at_stages(history, self.values, self._steps)


def order_for(materials: Sequence[Material], faces: Sequence[Face]) -> int:
    """The most coefficients that any of the network's polynomials has."""
    orders = [curves.order_of(curve) for each in materials for curve in (each.k, each.rho_c)]
    if any(material.melting for material in materials):
        orders.append(4)  # The molten share is a cubic.
    if any(face.radiation for face in faces):
        orders.append(5)  # Radiation is a quartic.
    return max(orders)


def _table(groups: Sequence[_Terms]) -> np.ndarray:
    """A row for each term, with its node, its curve and its history."""
    tables = [np.zeros((0, 3), int)]
    for terms in groups:
        tables.append(np.column_stack(np.broadcast_arrays(terms.nodes, terms.curve, terms.history)))
    return np.vstack(tables)


def _segments(breaks: np.ndarray) -> np.ndarray:
    """A row for each segment of one curve, with its lower end, its upper end and its origin."""
    lower, upper = np.r_[-np.inf, breaks], np.r_[breaks, np.inf]
    return np.column_stack([lower, upper, curves.origins(breaks)])
