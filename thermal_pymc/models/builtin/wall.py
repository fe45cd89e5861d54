"""One-dimensional conduction through planar, cylindrical or spherical layers.

With p = 0, 1 or 2 for those three shapes, each layer obeys

    ρc ∂T/∂t = r⁻ᵖ ∂/∂r (rᵖ k ∂T/∂r) + source

It is divided into finite volumes. Nodes (o) lie on both ends of the layer, and the edges (|) of
their volumes lie halfway between them, so that the first and the last are half volumes:

    front  o--|--o---|---o----|----o  back

Areas and volumes are per unit area of the front face. With r as a share of that face's radius,

    area at an edge   A = rᵖ
    volume of a node  V = width × the mean of rᵖ between its edges
    flow across an edge = A / (distance between its nodes) × ∫k dT, between their temperatures

Layers in perfect contact share the node at their interface, which gets a half volume from each.
With a contact resistance R each has its own node there, and the flow between them is A ΔT / R.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import InputSpec, Load
from thermal_pymc.physics.assembly import Assembly
from thermal_pymc.physics.curves import Values, property_at
from thermal_pymc.physics.description import Face, History, Layer, Material, Slot, histories_of

# The area that heat crosses grows as this power of the radius.
POWERS = {"planar": 0, "cylindrical": 1, "spherical": 2}
# To check a mesh, the interval at a driven end is halved this many times.
_SKIN = 5
# The log of how many times a layer's longest interval may exceed its shortest.
_MOST_GROWTH = 12


@dataclass(frozen=True, kw_only=True)
class Wall(Conduction):
    """Depth runs from `front`, the outer face of a curved wall, to `back` at `inner_radius`.

    `specs` pairs each input's name with its description. `mesh` has a pair for each layer: its
    number of intervals, and the log of how much they grow across it. Positive growth crowds the
    nodes towards the front, and negative growth towards the back. `skin` is how many more times
    the interval at each driven end of a layer is halved towards that end.
    """

    layers: tuple[Layer, ...]
    front: Face
    back: Face
    specs: tuple[tuple[str, InputSpec], ...]
    geometry: str = "planar"
    inner_radius: Slot = 0.0
    mesh: tuple[tuple[int, float], ...] = ()
    skin: int = 0

    def __post_init__(self) -> None:
        # Three intervals are the fewest possible, since a reading is interpolated from four nodes.
        object.__setattr__(self, "mesh", self.mesh or ((3, 0.0),) * len(self.layers))

    @cached_property
    def inputs(self) -> Mapping[str, InputSpec]:
        return dict(self.specs)

    @property
    def parts(self) -> tuple[Sequence[Material], Sequence[Face]]:
        return [layer.material for layer in self.layers], [self.front, self.back]

    @property
    def nodes(self) -> int:
        contacts = sum(bool(layer.contact_resistance) for layer in self.layers)
        skins = self.skin * sum(map(sum, self._driven_ends))
        return sum(count for count, _ in self.mesh) + skins + contacts + 1

    def under(self, load: Load) -> Self:
        histories = dict(load.histories)

        def filled(part: Any) -> Any:
            """A face, a material or a key of one, with histories in place of their names."""
            if isinstance(part, Face | Material):
                return replace(part, **{key: filled(value) for key, value in vars(part).items()})
            if isinstance(part, tuple):
                return tuple(map(filled, part))
            if isinstance(part, History) and (given := histories.get(str(part.values[0]))):
                return replace(given, factors=given.factors + part.factors)
            return part

        return replace(
            self,
            layers=tuple(replace(layer, material=filled(layer.material)) for layer in self.layers),
            front=filled(self.front),
            back=filled(self.back),
            specs=tuple(load.inputs_of(self.inputs).items()),
        )

    def deepest(self, inputs: Mapping[str, float]) -> float:
        slots = (layer.thickness for layer in self.layers)
        return sum(inputs[slot] if isinstance(slot, str) else slot for slot in slots)

    def material(self, name: str, layer: int, inputs: Mapping[str, Any], temperature: Any) -> Any:
        if name not in ("k", "rho_c") or layer >= len(self.layers):
            raise InputError(f"a test measures k or rho_c of a layer from 1 to {len(self.layers)}")
        import pytensor.tensor as pt

        curve = getattr(self.layers[layer].material, name)
        return pt.as_tensor(property_at(curve, Values(inputs, pt), temperature))

    def lay_out(self, assembly: Assembly, place: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Adds the finite volumes, from front to back.

        A position counts layers: 1.25 is a quarter of the way through the second. The nodes'
        positions are thus constants, even where a thickness is uncertain.
        """
        values, power = assembly.values, POWERS[self.geometry]
        thicknesses = [values(layer.thickness) for layer in self.layers]
        outer_radius = values(self.inner_radius) + sum(thicknesses)
        node_positions, stencils = np.zeros((2, self.nodes))
        reading_positions = 0.0
        # The depth at which the current layer begins, and the number of the node there.
        depth, first = 0.0, 0

        def radius(at_depth: Any) -> Any:
            """As a share of the front face's, which for a planar wall is one throughout."""
            return 1 - at_depth / outer_radius if power else np.ones(1)

        assembly.add_face(self.front, np.array([0]), np.ones(1))
        for index, (layer, thickness) in enumerate(zip(self.layers, thicknesses, strict=True)):
            if layer.contact_resistance:
                conductance = radius(depth) ** power / values(layer.contact_resistance)
                assembly.add_contact(np.array([[first, first + 1]]), conductance)
                first += 1
            skins = (self.skin * is_driven for is_driven in self._driven_ends[index])
            grid = _graded(*self.mesh[index], *skins)
            count = len(grid.gaps)
            nodes = first + np.arange(count + 1)

            # These have an entry for each node, along the last axis.
            near = radius(depth + thickness * grid.edges[:-1])
            far = radius(depth + thickness * grid.edges[1:])
            volumes = _mean_area(near, far, power) * thickness * grid.widths
            # These have an entry for each pair of neighbouring nodes.
            pairs = np.column_stack([nodes[:-1], nodes[1:]])
            areas = radius(depth + thickness * grid.edges[1:-1]) ** power
            shapes = areas / (thickness * grid.gaps)
            assembly.add_material(layer.material, nodes, volumes, pairs, shapes)

            node_positions[nodes] = index + grid.nodes
            # A reading is interpolated from two nodes on each side of it. Near an end the four
            # shift to stay within the layer, because the temperature has a kink at an interface.
            stencils[nodes[1:]] = first + np.clip(np.arange(count) - 1, 0, count - 3)
            # Each layer adds the share of itself that lies before the sensor. The 1e-12 puts a
            # sensor at an interface in the layer before it, whatever rounding says.
            passed = values.library.clip((place - depth) / thickness - 1e-12, 0.0, 1.0)
            reading_positions = reading_positions + passed
            depth, first = depth + thickness, first + count
        assembly.add_face(self.back, np.array([first]), radius(depth) ** power * np.ones(1))
        return reading_positions, node_positions, stencils

    def on_finer_mesh(self) -> Self:
        return replace(self, mesh=tuple((2 * count, growth) for count, growth in self.mesh))

    def with_fine_faces(self) -> Self:
        return replace(self, skin=_SKIN)

    @cached_property
    def _driven_ends(self) -> list[tuple[bool, bool]]:
        """For the front and the back of each layer, whether a brief load can heat a skin there.

        At a face that takes a history of its own. Any history can at an interface, since it may
        act on a thin layer, such as a heater or a coating, that passes the heat straight on.
        """

        def varies(*parts: Face | Material) -> bool:
            return any(len(history.times) > 1 for history in histories_of(*parts))

        materials, faces = self.parts
        interfaces = [varies(*materials, *faces)] * (len(self.layers) - 1)
        return list(pairwise([varies(self.front), *interfaces, varies(self.back)]))

    def meshes_to_try(self) -> Iterator[Self]:
        """More nodes in one layer, its nodes crowded either way, or more nodes in every layer."""
        for index, (count, growth) in enumerate(self.mesh):
            more = _a_quarter_more(count)
            changes = [(more, growth), (count, growth + 1), (count, growth - 1)]
            # A pulse may heat a skin so thin that neither change alone comes nearer to it.
            changes += [(more, growth + towards) for towards in self._towards_driven(index)]
            yield from self._with_layer_meshes(index, changes)
        mesh = tuple((_a_quarter_more(count), growth) for count, growth in self.mesh)
        yield replace(self, mesh=mesh)

    def leaner_meshes(self) -> Iterator[Self]:
        """A search that began too coarse to feel a pulse has added nodes where grading would do."""
        for index, (count, growth) in enumerate(self.mesh):
            shifts = {
                towards * size for towards in self._towards_driven(index) for size in range(3)
            }
            changes = [(count - count // 6, growth + shift) for shift in sorted(shifts)]
            if count >= 8:
                yield from self._with_layer_meshes(index, changes)

    def _towards_driven(self, index: int) -> list[int]:
        """The signs of growth that crowd that layer's nodes towards a driven end."""
        return list(compress((1, -1), self._driven_ends[index]))

    def _with_layer_meshes(self, index: int, pairs: Sequence[tuple[int, float]]) -> Iterator[Self]:
        for count, growth in pairs:
            # Steep grading spoils the accuracy. This keeps neighbours within e^⅓ ≈ 1.4 times.
            if abs(growth) <= min(count / 3, _MOST_GROWTH):
                mesh = (*self.mesh[:index], (count, growth), *self.mesh[index + 1 :])
                yield replace(self, mesh=mesh)


class _Grid(NamedTuple):
    """The mesh of one layer with n intervals. Every length is a share of its thickness."""

    # The n + 1 nodes, from 0 to 1.
    nodes: np.ndarray
    # The n + 2 edges of their volumes: 0, the points halfway between nodes, and 1.
    edges: np.ndarray
    # The n + 1 widths of the volumes.
    widths: np.ndarray
    # The n distances between neighbouring nodes.
    gaps: np.ndarray


@lru_cache(maxsize=256)
def _graded(count: int, growth: float, front_skin: int, back_skin: int) -> _Grid:
    """A grid of `count` intervals, each exp(`growth` / `count`) times as long as the last.

    The first and the last are then halved towards the ends, as many times as their skins say.
    """
    nodes = np.r_[0, np.cumsum(np.exp(growth * np.arange(count) / count))]
    nodes /= nodes[-1]
    at_front = nodes[1] / 2 ** np.arange(1, front_skin + 1)
    at_back = 1 - (1 - nodes[-2]) / 2 ** np.arange(1, back_skin + 1)
    nodes = np.sort(np.r_[nodes, at_front, at_back])
    edges = np.r_[0, (nodes[1:] + nodes[:-1]) / 2, 1]
    return _Grid(nodes, edges, widths=np.diff(edges), gaps=np.diff(nodes))


def _mean_area(near: Any, far: Any, power: int) -> Any:
    """The mean of rᵖ between two radii a and b: 1, (a + b) / 2 or (a² + ab + b²) / 3.

    This is (aᵖ⁺¹ − bᵖ⁺¹) / ((p + 1) (a − b)), in a form that loses no digits in a thin shell.
    """
    return sum(near**i * far ** (power - i) for i in range(power + 1)) / (power + 1)


def _a_quarter_more(count: int) -> int:
    return count + count // 4 + 1
