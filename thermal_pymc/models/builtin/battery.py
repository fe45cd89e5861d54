"""An axisymmetric thermal battery. Its sizes are assumed, and are those of no real product."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics.assembly import Assembly
from thermal_pymc.physics.description import Burn, Curve, Face, History, Material, Melting

# The blocks' edges in millimetres. From the axis: stack, insulation, can.
_RADII = (0, 9, 15, 17.5, 20, 21)
# From the base: can, insulation, three cells between four pellets, insulation, can.
_HEIGHTS = (0, 1, 4, 7, 9, 13, 15, 19, 21, 25, 27, 30, 33, 34)
_STACK = ("pellet", "cell") * 3 + ("pellet",)
# Radius and height in millimetres.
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

    `mesh` is the number of intervals across each block, radially and axially.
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
            cold_and_hot = self.scale.from_kelvin(273.15), self.scale.from_kelvin(873.15)
            k = Curve((1.0, "insulation_k_ratio"), cold_and_hot, factors=(f"{name}_k",))
            return Material(k, Curve(("insulation_rho_c",)))

        return {
            "pellet": plain("pellet", source=Burn("pellet_heat", "burn_time")),
            "cell": plain("cell", melting=Melting("melting_point", "latent_heat", 15.0)),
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
        return _grid(self.mesh)[0].size

    def lay_out(self, assembly: Assembly, place: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        nodes, regions, surfaces = _grid(self.mesh)
        for name, material in self.materials.items():
            assembly.add_material(material, *regions[name])
        for name, face in self.faces.items():
            assembly.add_face(face, *surfaces[name])
        spots = [
            nodes[_HEIGHTS.index(height) * self.mesh[1], _RADII.index(radius) * self.mesh[0]]
            for radius, height in SENSORS.values()
        ]
        probes = sum(float(spot) * (abs(place - i) < 0.5) for i, spot in enumerate(spots))
        every = np.arange(nodes.size)
        return probes, every, every.clip(max=nodes.size - 4)

    def on_finer_mesh(self) -> Self:
        return replace(self, mesh=(2 * self.mesh[0], 2 * self.mesh[1]))

    def meshes_to_try(self) -> Iterator[Self]:
        radial, axial = self.mesh
        for mesh in ((radial + 1, axial), (radial, axial + 1), (radial + 1, axial + 1)):
            yield replace(self, mesh=mesh)


@lru_cache(maxsize=16)
def _grid(mesh: tuple[int, int]) -> tuple[np.ndarray, dict[str, tuple], dict[str, tuple]]:
    """Node numbers by height and radius, each material's share of the network, and each face's."""
    r, z = (
        1e-3 * np.interp(np.arange((len(edges) - 1) * n + 1) / n, np.arange(len(edges)), edges)
        for edges, n in zip((_RADII, _HEIGHTS), mesh, strict=True)
    )
    blocks = np.full((len(_HEIGHTS) - 1, len(_RADII) - 1), "can", object)
    blocks[1:-1, :2], blocks[1:-1, 2:4], blocks[3:-3, :2] = "pad", "wrap", np.c_[list(_STACK)]
    cells = blocks.repeat(mesh[1], 0).repeat(mesh[0], 1)
    nodes = np.arange(len(z) * len(r)).reshape(len(z), len(r))
    middles, heights = (r[1:] + r[:-1]) / 2, np.diff(z)[:, None]
    inner, outer = (middles**2 - r[:-1] ** 2) / 2, (r[1:] ** 2 - middles**2) / 2

    def rings(filled: np.ndarray) -> np.ndarray:
        return np.pad(filled * inner, [(0, 0), (0, 1)]) + np.pad(filled * outer, [(0, 0), (1, 0)])

    def halves(values: np.ndarray) -> np.ndarray:
        return (np.pad(values, [(0, 1), (0, 0)]) + np.pad(values, [(1, 0), (0, 0)])) / 2

    outward = np.c_[nodes[:, :-1].ravel(), nodes[:, 1:].ravel()]
    pairs = np.r_[outward, np.c_[nodes[:-1].ravel(), nodes[1:].ravel()]]
    regions = {}
    for name in set(blocks.flat):
        filled = cells == name
        volumes = halves(rings(filled) * heights).ravel()
        radial = halves(filled * heights) * middles / np.diff(r)
        shapes = np.r_[radial.ravel(), (rings(filled) / heights).ravel()]
        regions[name] = (
            *(np.flatnonzero(volumes), volumes[volumes > 0]),
            pairs[shapes > 0],
            shapes[shapes > 0],
        )
    ends = rings(np.ones((1, len(middles))))[0]
    side = nodes[:, -1], r[-1] * halves(heights)[:, 0]
    return nodes, regions, {"base": (nodes[0], ends), "side": side, "lid": (nodes[-1], ends)}
