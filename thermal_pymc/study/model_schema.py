"""The keys under `[model]`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from thermal_pymc.study.section import Quantity, Section, TableSection, number_or


class CorrectionSection(Section):
    size: Quantity
    between: tuple[Quantity, Quantity]
    knots: int = Field(default=5, ge=2, le=12)


class CurveSection(Section):
    polynomial: list[Quantity] = Field(default=[], max_length=6)
    reference: Quantity = 0.0
    temperatures: list[Quantity] = []
    values: list[Quantity] = []
    scale: Quantity | None = None


class HistorySection(TableSection):
    times: list[Quantity] = []
    values: list[Quantity] = []
    time: str = "time"
    start: Any = None
    column: str | None = None
    scale: Quantity | None = None
    gaps: Literal["bridge"] | None = None


if TYPE_CHECKING:
    Property = float | str | CurveSection
    Timed = float | str | HistorySection
else:
    Property, Timed = number_or(CurveSection), number_or(HistorySection)


class MeltingSection(Section):
    temperature: Quantity
    latent_heat: Quantity
    half_range: float = Field(default=2.0, gt=0)


class LayerSection(Section):
    thickness: Quantity
    k: Property
    rho_c: Property | None = None
    density: Quantity | None = None
    specific_heat: Property | None = None
    source: Timed | None = None
    contact_resistance: Quantity = 0.0
    melting: MeltingSection | None = None
    k_correction: CorrectionSection | None = None
    source_correction: CorrectionSection | None = None


class ConvectionSection(Section):
    h: Timed
    ambient: Timed


class RadiationSection(Section):
    emissivity: Timed
    ambient: Timed


class FaceSection(Section):
    flux: Timed | None = None
    absorptivity: Quantity | None = None
    temperature: Timed | None = None
    convection: ConvectionSection | None = None
    radiation: RadiationSection | None = None


class ModelSection(Section):
    kind: Literal["slab", "wall", "battery", "runs", "python", "pytensor", "command"]
    surrogate: Literal["gp", "pce", "svr", "nn", "none"] | None = None
    components: int | None = Field(default=None, ge=1, le=200)
    runs: int = Field(default=256, ge=8, le=20_000)


class BatterySection(ModelSection):
    tolerance: Quantity = "1%"


class WallSection(ModelSection):
    tolerance: Quantity = "0.1%"
    geometry: Literal["planar", "cylindrical", "spherical"] = "planar"
    inner_radius: Quantity | None = None
    layers: list[LayerSection] = Field(min_length=1, max_length=50)
    front: FaceSection = FaceSection()
    back: FaceSection = FaceSection()


class AlignSection(Section):
    sensor: str
    level: float


class SimulatorSection(ModelSection):
    unit: str | None = None
    time_unit: str = "s"
    times: list[float] | None = None
    positions: list[float] | None = Field(default=None, min_length=1)
    position_unit: str = "m"
    sensors: list[str] | None = None
    align: AlignSection | None = None
    timeout: float | None = Field(default=None, gt=0)
    file: Path | None = None
    outputs: Any = None
    function: str | Callable | None = None
    command: list[str] | None = None
    template: Path | None = None
    input_file: str | None = None
    output_file: str | None = None

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell_line(cls, written: Any) -> Any:
        if isinstance(written, str):
            raise ValueError(
                'no shell splits it, so write a list, as in ["solver", "-i", "deck.in"]'
            )
        return written


def _family(written: Any) -> str:
    kind = written.get("kind") if isinstance(written, dict) else None
    if kind in ("runs", "python", "pytensor", "command"):
        return "<simulator>"
    if kind == "battery":
        return "<battery>"
    return "<wall>" if kind == "wall" or (kind != "slab" and "layers" in str(written)) else "<slab>"


Model = Annotated[
    Annotated[ModelSection, Tag("<slab>")]
    | Annotated[WallSection, Tag("<wall>")]
    | Annotated[BatterySection, Tag("<battery>")]
    | Annotated[SimulatorSection, Tag("<simulator>")],
    Discriminator(_family),
]
