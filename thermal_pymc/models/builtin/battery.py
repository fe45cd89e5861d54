"""An axisymmetric thermal battery. Its sizes are assumed, and are those of no real product."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics.assembly import Assembly
from thermal_pymc.physics.description import Burn, Curve, Face, History, Material, Melting

# The battery is a grid of rectangular blocks, turned about its axis. These are the blocks' edges in
# millimetres. Outward from the axis lie the stack (two blocks), its wrap (two) and the can.
_RADII = (0, 9, 15, 17.5, 20, 21)
# Upward from the base lie the can, a pad (two blocks), the stack, another pad (two) and the can.
_HEIGHTS = (0, 1, 4, 7, 9, 13, 15, 19, 21, 25, 27, 30, 33, 34)
# The stack has three cells between four heat pellets.
_STACK = ("pellet", "cell") * 3 + ("pellet",)
# Each sensor's radius and height in millimetres. They lie at blocks' corners, so on every mesh each
# has a node of its own.
SENSORS = {
    "stack_bottom": (0, 7),
    "stack_middle": (0, 19),
    "stack_top": (9, 27),
    "stack_edge": (15, 15),
    "wrap_lower": (17.5, 9),
    "wrap_middle": (17.5, 19),
    "pad_bottom": (0, 4),
    "pad_top": (9, 30),
    "can_base": (0, 0),
    "can_side": (21, 15),
    "can_shoulder": (21, 30),
    "can_lid": (0, 34),
}
_CONDUCTIVITY, _CAPACITY = InputSpec("W/m/K", 0.0), InputSpec("J/m^3/K", 0.0)


@dataclass(frozen=True, kw_only=True)
class Battery(Conduction):
    """The pellets fire at time zero, in surroundings at `initial`.

    `mesh` is the number of intervals across each block, radially and axially. A reading's place is
    the number of its sensor in `SENSORS`.
    """

    mesh: tuple[int, int] = (1, 1)

    @cached_property
    def inputs(self) -> Mapping[str, InputSpec]:
        return {
            "pellet_heat": InputSpec("J/m^3", 0.0),
            "burn_time": InputSpec("s", 0.0),
            "pellet_k": _CONDUCTIVITY,
            "pellet_rho_c": _CAPACITY,
            "cell_k": _CONDUCTIVITY,
            "cell_rho_c": _CAPACITY,
            "latent_heat": InputSpec("J/m^3", 0.0),
            "melting_point": InputSpec.of_temperature(self.scale),
            "wrap_k": _CONDUCTIVITY,
            "pad_k": _CONDUCTIVITY,
            "insulation_k_ratio": InputSpec("", 0.0),
            "insulation_rho_c": _CAPACITY,
            "can_k": _CONDUCTIVITY,
            "can_rho_c": _CAPACITY,
            "h": InputSpec("W/m^2/K", 0.0),
            "emissivity": InputSpec("", 0.0, 1.0),
            "initial": InputSpec.of_temperature(self.scale),
        }

    @property
    def sensors(self) -> Sequence[str]:
        return list(SENSORS)

    @property
    def materials(self) -> dict[str, Material]:
        def plain(name: str, **extra: Any) -> Material:
            return Material(Curve((f"{name}_k",)), Curve((f"{name}_rho_c",)), **extra)

        def insulation(name: str) -> Material:
            # Its k is the input's value at 0 °C, and rises linearly by the ratio up to 600 °C.
            cold_and_hot = self.scale.from_kelvin(273.15), self.scale.from_kelvin(873.15)
            k = Curve((1.0, "insulation_k_ratio"), cold_and_hot, factors=(f"{name}_k",))
            return Material(k, Curve(("insulation_rho_c",)))

        melting = Melting("melting_point", "latent_heat", half_range=15.0)
        return {
            "pellet": plain("pellet", source=Burn("pellet_heat", "burn_time")),
            "cell": plain("cell", melting=melting),
            "wrap": insulation("wrap"),
            "pad": insulation("pad"),
            "can": plain("can"),
        }

    @property
    def faces(self) -> dict[str, Face]:
        room = History(("initial",))
        face = Face(convection=(History(("h",)), room), radiation=(History(("emissivity",)), room))
        return dict.fromkeys(("base", "side", "lid"), face)

    @property
    def parts(self) -> tuple[Sequence[Material], Sequence[Face]]:
        return list(self.materials.values()), list(self.faces.values())

    @property
    def nodes(self) -> int:
        return _grid(self.mesh).nodes.size

    def lay_out(self, assembly: Assembly, place: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        nodes, regions, surfaces = _grid(self.mesh)
        for name, material in self.materials.items():
            assembly.add_material(material, *regions[name])
        for name, face in self.faces.items():
            assembly.add_face(face, *surfaces[name])
        radial, axial = self.mesh
        sensor_nodes = [
            nodes[_HEIGHTS.index(height) * axial, _RADII.index(radius) * radial]
            for radius, height in SENSORS.values()
        ]
        # This sum looks up each reading's node, whether `place` is an array or a graph.
        readings = sum(
            float(node) * (abs(place - sensor) < 0.5) for sensor, node in enumerate(sensor_nodes)
        )
        # A node's position is its number. Interpolating exactly at a node gives that node's own
        # temperature, so any four consecutive nodes that include it will do as its stencil.
        positions = np.arange(nodes.size)
        return readings, positions, positions.clip(max=nodes.size - 4)

    def on_finer_mesh(self) -> Self:
        return replace(self, mesh=(2 * self.mesh[0], 2 * self.mesh[1]))

    def meshes_to_try(self) -> Iterator[Self]:
        radial, axial = self.mesh
        for mesh in ((radial + 1, axial), (radial, axial + 1), (radial + 1, axial + 1)):
            yield replace(self, mesh=mesh)


class _Region(NamedTuple):
    """One material's share of the network, as `Assembly.add_material` takes it."""

    nodes: np.ndarray
    # For each of those nodes, how much of its volume the material fills.
    volumes: np.ndarray
    # The neighbouring nodes between which the material conducts, as links × 2.
    pairs: np.ndarray
    # For each pair, the material's area between them over their distance.
    shapes: np.ndarray


class _Surface(NamedTuple):
    """One face's nodes and the area that each has on it, as `Assembly.add_face` takes them."""

    nodes: np.ndarray
    areas: np.ndarray


class _Grid(NamedTuple):
    """Finite volumes about the corners of the mesh's rectangles. All sizes are for one radian."""

    # The nodes' numbers, as heights × radii. They run outward first, which keeps the band narrow.
    nodes: np.ndarray
    regions: dict[str, _Region]
    surfaces: dict[str, _Surface]


@lru_cache(maxsize=16)
def _grid(mesh: tuple[int, int]) -> _Grid:
    radial, axial = mesh
    r, z = _subdivided(_RADII, radial), _subdivided(_HEIGHTS, axial)
    nodes = np.arange(len(z) * len(r)).reshape(len(z), len(r))
    rectangles = _blocks().repeat(axial, axis=0).repeat(radial, axis=1)
    regions = {name: _region(rectangles == name, nodes, r, z) for name in set(rectangles.flat)}
    end_areas = _ring_areas(np.ones((1, len(r) - 1)), r)[0]
    side_areas = r[-1] * _halved_between_levels(np.diff(z)[:, None])[:, 0]
    surfaces = {
        "base": _Surface(nodes[0], end_areas),
        "side": _Surface(nodes[:, -1], side_areas),
        "lid": _Surface(nodes[-1], end_areas),
    }
    return _Grid(nodes, regions, surfaces)


def _subdivided(edges: Sequence[float], intervals: int) -> np.ndarray:
    """The nodes' coordinates in metres, when each block is cut into equal intervals."""
    in_blocks = np.arange((len(edges) - 1) * intervals + 1) / intervals
    return 1e-3 * np.interp(in_blocks, np.arange(len(edges)), edges)


def _blocks() -> np.ndarray:
    """The name of each block's material, upward from the base × outward from the axis."""
    blocks = np.full((len(_HEIGHTS) - 1, len(_RADII) - 1), "can", object)
    blocks[1:-1, 2:4] = "wrap"
    blocks[1:-1, :2] = "pad"
    blocks[3:-3, :2] = np.array(_STACK)[:, None]
    return blocks


def _region(filled: np.ndarray, nodes: np.ndarray, r: np.ndarray, z: np.ndarray) -> _Region:
    """The share of a material, where `filled` marks the rectangles that are made of it."""
    heights, middles = np.diff(z)[:, None], (r[1:] + r[:-1]) / 2
    ring_areas = _ring_areas(filled, r)
    volumes = _halved_between_levels(ring_areas * heights).ravel()

    outward_pairs = np.column_stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()])
    outward_shapes = _halved_between_levels(filled * heights) * middles / np.diff(r)
    upward_pairs = np.column_stack([nodes[:-1].ravel(), nodes[1:].ravel()])
    upward_shapes = ring_areas / heights
    pairs = np.concatenate([outward_pairs, upward_pairs])
    shapes = np.concatenate([outward_shapes.ravel(), upward_shapes.ravel()])

    holds, conducts = volumes > 0, shapes > 0
    return _Region(np.flatnonzero(holds), volumes[holds], pairs[conducts], shapes[conducts])


def _ring_areas(filled: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The filled area ∫ r dr about each radius, as rows of rectangles × radii.

    A rectangle gives the ring inside its middle to its inner radius, and the rest to its outer one.
    """
    middles = (r[1:] + r[:-1]) / 2
    inner, outer = (middles**2 - r[:-1] ** 2) / 2, (r[1:] ** 2 - middles**2) / 2
    return np.pad(filled * inner, [(0, 0), (0, 1)]) + np.pad(filled * outer, [(0, 0), (1, 0)])


def _halved_between_levels(values: np.ndarray) -> np.ndarray:
    """Gives half of each row of rectangles to the nodes below it, and half to those above."""
    return (np.pad(values, [(0, 1), (0, 0)]) + np.pad(values, [(1, 0), (0, 0)])) / 2
