"""One-dimensional conduction through planar, cylindrical or spherical layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import InputSpec, Load
from thermal_pymc.physics.assembly import Assembly
from thermal_pymc.physics.curves import Values, property_at
from thermal_pymc.physics.description import Face, History, Layer, Material, Slot

POWERS = {"planar": 0, "cylindrical": 1, "spherical": 2}


@dataclass(frozen=True, kw_only=True)
class Wall(Conduction):
    """Depth runs from `front`, the outer face of a curved wall, to `back` at `inner_radius`.

    `mesh` has each layer's number of intervals, and the log of how much they grow across it.
    """

    layers: tuple[Layer, ...]
    front: Face
    back: Face
    specs: tuple[tuple[str, InputSpec], ...]
    geometry: str = "planar"
    inner_radius: Slot = 0.0
    mesh: tuple[tuple[int, float], ...] = ()

    def __post_init__(self) -> None:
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
        return sum(count for count, _ in self.mesh) + contacts + 1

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
        """Finite volumes about nodes that include each face and interface."""
        values, power = assembly.values, POWERS[self.geometry]
        thicknesses = [values(layer.thickness) for layer in self.layers]
        outer = values(self.inner_radius) + sum(thicknesses)
        positions, stencils = np.zeros((2, self.nodes))
        depth, first, probes = 0.0, 0, 0.0

        def radius(below: Any) -> Any:
            return 1 - below / outer if power else np.ones(1)

        assembly.add_face(self.front, np.array([0]), np.ones(1))
        for index, (layer, thickness) in enumerate(zip(self.layers, thicknesses, strict=True)):
            if layer.contact_resistance:
                conductance = radius(depth) ** power / values(layer.contact_resistance)
                assembly.add_contact(np.array([[first, first := first + 1]]), conductance)
            count, growth = self.mesh[index]
            shares, edges, widths, gaps = _graded(count, growth)
            near, far = (radius(depth + thickness * ends) for ends in (edges[:-1], edges[1:]))
            mean_area = sum(near**i * far ** (power - i) for i in range(power + 1)) / (power + 1)
            areas = radius(depth + thickness * edges[1:-1]) ** power
            nodes = first + np.arange(count + 1)
            assembly.add_material(
                layer.material,
                nodes,
                mean_area * thickness * widths,
                nodes.repeat(2)[1:-1],
                areas / (thickness * gaps),
            )
            positions[nodes] = index + shares
            stencils[nodes[1:]] = first + np.clip(np.arange(count) - 1, 0, count - 3)
            # A sensor at an interface belongs to the layer before it, whatever rounding says.
            probes = probes + values.library.clip((place - depth) / thickness - 1e-12, 0.0, 1.0)
            depth, first = depth + thickness, first + count
        assembly.add_face(self.back, np.array([first]), radius(depth) ** power * np.ones(1))
        return probes, positions, stencils

    def on_finer_mesh(self) -> Self:
        return replace(self, mesh=tuple((2 * count, growth) for count, growth in self.mesh))

    def meshes_to_try(self) -> Iterator[Self]:
        for index, (count, growth) in enumerate(self.mesh):
            for changed in (
                (count + count // 4 + 1, growth),
                (count, growth + 1),
                (count, growth - 1),
            ):
                if abs(changed[1]) <= min(count / 3, 8):
                    yield replace(self, mesh=(*self.mesh[:index], changed, *self.mesh[index + 1 :]))
        yield replace(self, mesh=tuple((n + n // 4 + 1, growth) for n, growth in self.mesh))


@lru_cache(maxsize=256)
def _graded(count: int, growth: float) -> tuple[np.ndarray, ...]:
    """A layer's nodes and the edges of their volumes, as shares of it, and the spacing of each."""
    shares = np.r_[0, np.cumsum(np.exp(growth * np.arange(count) / count))]
    shares /= shares[-1]
    edges = np.r_[0, (shares[1:] + shares[:-1]) / 2, 1]
    return shares, edges, np.diff(edges), np.diff(shares)
