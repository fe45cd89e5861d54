"""The slab as a forward model. Naming it imports no PyTensor, so that `check` starts quickly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from thermal_pymc.models.interface import ForwardModel, InputSpec
from thermal_pymc.physics.description import Scale

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


@dataclass(frozen=True)
class Slab(ForwardModel):
    """A slab with a constant flux `q` into one face, and the other face insulated.

    It starts at `initial` throughout, and `k` and `rho_c` are constant. Its temperature then has a
    closed form, `slab_temperature`, so it needs no mesh. `scale` is the unit of temperature.
    """

    scale: Scale
    is_quick = True

    @property
    def inputs(self) -> Mapping[str, InputSpec]:
        return {
            "q": InputSpec("W/m^2"),
            "k": InputSpec("W/m/K", lower=0.0),
            "rho_c": InputSpec("J/m^3/K", lower=0.0),
            "thickness": InputSpec("m", lower=0.0),
            "initial": InputSpec(self.scale.unit),
        }

    def temperature(
        self, inputs: Mapping[str, TensorLike], place: TensorLike, time: TensorLike
    ) -> TensorVariable:
        import pytensor.tensor as pt

        from thermal_pymc.physics.slab import slab_temperature

        # Each input gets a last axis of length one, to broadcast against the readings.
        values = {
            name: pt.as_tensor(inputs[name]).astype("float64")[..., None] for name in self.inputs
        }
        # The rise is linear in the flux, so scaling the flux changes the size of a degree.
        values["q"] = values["q"] * self.scale.degrees_per_kelvin
        return slab_temperature(**values, depth=place, time=time)

    def deepest(self, inputs: Mapping[str, float]) -> float:
        return inputs["thickness"]
