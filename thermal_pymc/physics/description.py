"""Materials and boundary conditions, as the wall and the battery both describe them.

Temperatures are on the study's scale and all else is SI. Any `Slot` may name an input.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# A number, or the name of the input that gives it.
Slot = float | str


@dataclass(frozen=True)
class Correction:
    """An unknown smooth function of temperature, of standard deviation `size`.

    It is linear between `count` knots, whose values are made from the inputs `names`.
    """

    name: str
    size: Slot
    between: tuple[float, float]
    count: int

    @property
    def names(self) -> list[str]:
        return [f"{self.name}_{number}" for number in range(1, self.count + 1)]


@dataclass(frozen=True)
class Curve:
    """A property against temperature, times `factors`.

    `values` are a table's entries at `temperatures`, held beyond its ends, or without those the
    coefficients of a polynomial in the distance from `reference`.
    """

    values: tuple[Slot, ...]
    temperatures: tuple[float, ...] = ()
    reference: float = 0.0
    factors: tuple[Slot, ...] = ()
    correction: Correction | None = None


@dataclass(frozen=True)
class History:
    """Linear between `times` and held beyond them, times `factors`. A repeated time is a jump."""

    values: tuple[Slot, ...]
    times: tuple[float, ...] = (0.0,)
    factors: tuple[Slot, ...] = ()

    def __hash__(self) -> int:
        # Every solve looks its histories up, and hashing all of a long record would outlast it.
        stride = len(self.values) // 16 + 1
        return hash((self.values[::stride], self.times[::stride], self.factors))


@dataclass(frozen=True)
class Burn:
    """`heat` per unit volume, released at a rate that decays over `time`."""

    heat: Slot
    time: Slot


@dataclass(frozen=True)
class Melting:
    """`latent_heat` per unit volume, taken up smoothly within `half_range` kelvin either side."""

    temperature: Slot
    latent_heat: Slot
    half_range: float


@dataclass(frozen=True)
class Material:
    """Conductivity `k` (W/m/K) and heat capacity `rho_c` (J/m³/K), with any heat that it releases.

    A `source` that is a history is in W/m³. So is `source_correction`, which is added to it.
    """

    k: Curve
    rho_c: Curve
    source: History | Burn | None = None
    source_correction: Correction | None = None
    melting: Melting | None = None


@dataclass(frozen=True)
class Face:
    """A boundary, which is insulated unless it has some of these.

    `flux` (W/m²) is positive inward, and `temperature` holds the face at that value. `convection`
    is a film coefficient (W/m²/K) and a far temperature, and `radiation` is an emissivity and one.
    """

    flux: History | None = None
    temperature: History | None = None
    convection: tuple[History, History] | None = None
    radiation: tuple[History, History] | None = None


@dataclass(frozen=True)
class Layer:
    """`contact_resistance` lies between this layer and the one before it."""

    thickness: Slot
    material: Material
    contact_resistance: Slot = 0.0


@dataclass(frozen=True)
class Scale:
    """A temperature scale, with absolute zero given in its own degrees."""

    unit: str
    absolute_zero: float
    degrees_per_kelvin: float

    def to_kelvin(self, temperature: Any) -> Any:
        return (temperature - self.absolute_zero) / self.degrees_per_kelvin

    def from_kelvin(self, kelvin: Any) -> Any:
        return kelvin * self.degrees_per_kelvin + self.absolute_zero


SCALES = {
    "degC": Scale("degC", -273.15, 1.0),
    "K": Scale("K", 0.0, 1.0),
    "degF": Scale("degF", -459.67, 1.8),
}


def histories_of(*parts: Material | Face) -> Iterator[History]:
    """Every history that the parts have, including those that come in pairs."""
    for part in parts:
        for value in vars(part).values():
            members = value if isinstance(value, tuple) else (value,)
            yield from (member for member in members if isinstance(member, History))
