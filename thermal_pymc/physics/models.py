"""The built-in forward models. Naming one imports no PyTensor, so that `check` starts quickly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from thermal_pymc.forward import ForwardModel, InputSpec

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


@dataclass(frozen=True)
class Slab(ForwardModel):
    """The closed-form slab, with temperatures in `temperature_unit`."""

    temperature_unit: str
    degrees_per_kelvin: float

    @property
    def inputs(self) -> Mapping[str, InputSpec]:
        return {
            "q": InputSpec("W/m^2"),
            "k": InputSpec("W/m/K", lower=0.0),
            "rho_c": InputSpec("J/m^3/K", lower=0.0),
            "thickness": InputSpec("m", lower=0.0),
            "initial": InputSpec(self.temperature_unit),
        }

    def temperature(
        self, inputs: Mapping[str, TensorLike], depth: TensorLike, time: TensorLike
    ) -> TensorVariable:
        from thermal_pymc.physics.slab import slab_temperature

        # The rise is linear in the flux, so scaling the flux changes the size of a degree.
        scaled = {**inputs, "q": inputs["q"] * self.degrees_per_kelvin}
        return slab_temperature(**scaled, depth=depth, time=time)

    def deepest(self, inputs: Mapping[str, float]) -> float:
        return inputs["thickness"]
