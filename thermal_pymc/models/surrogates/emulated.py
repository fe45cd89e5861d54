"""A surrogate or a user's graph behind the forward-model interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from thermal_pymc.models.interface import Case, ForwardModel, InputSpec
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.surrogate import Surrogate


@dataclass(frozen=True, eq=False)
class Emulated(ForwardModel):
    """Stands in for `original`. `places` has the place of each of the emulator's sensors."""

    original: ForwardModel
    emulator: Emulator
    places: Mapping[str, float]

    @property
    def inputs(self) -> Mapping[str, InputSpec]:
        return self.original.inputs

    @property
    def sensors(self) -> Sequence[str] | None:
        return self.original.sensors

    def material(self, *arguments: Any, **keywords: Any) -> Any:
        return self.original.material(*arguments, **keywords)

    def discretisation_error(self, case: Case) -> float:
        return self.original.discretisation_error(case)

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> TensorVariable:
        emulator, names = self.emulator, self.emulator.input_names
        points: Any = sum(
            pt.as_tensor(inputs[name])[..., None] * unit
            for name, unit in zip(names, np.eye(len(names)), strict=True)
        )
        batch = points.ndim - 1
        rows, weights = pt.atleast_2d(points), self._weights(place, time)
        if isinstance(emulator, Surrogate):
            latent, offset = emulator.latent(rows)[0], weights @ emulator.envelope[1]
            weights = weights @ emulator.basis.T
        else:
            latent, offset = emulator.stacked_graph(rows), 0.0
        return offset + ((latent if batch else latent[0])[..., None, :] * weights).sum(-1)

    def _weights(self, place: Any, time: Any) -> TensorVariable:
        """Readings × outputs: linear interpolation in time, on the sensor at each place."""
        layout = self.emulator.layout
        own = layout.columns.time.to_numpy()
        before, after = np.full((2, len(own)), np.inf)
        for columns in layout.traces.values():
            before[columns[1:]] = after[columns[:-1]] = np.diff(own[columns])
        gap = pt.as_tensor(time)[..., None] - own
        hats = pt.clip(1 + pt.minimum(gap / before, -gap / after), 0, 1)
        return hats * pt.eq(
            pt.as_tensor(place)[..., None], layout.columns.sensor.map(self.places).to_numpy()
        )
