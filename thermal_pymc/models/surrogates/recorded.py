"""Runs of a simulator in an emulator's place, so that they can be read as any model is."""

from dataclasses import dataclass

import numpy as np
from pytensor.tensor import TensorVariable

from thermal_pymc.data.outputs import stack
from thermal_pymc.data.runs import Runs
from thermal_pymc.models.surrogates.emulator import Emulator, envelope_of


@dataclass(frozen=True, repr=False)
class Recorded(Emulator):
    """It gives each run's outputs at exactly that run's inputs, and NaN anywhere else."""

    outputs: np.ndarray

    @classmethod
    def of(cls, runs: Runs) -> "Recorded":
        outputs, layout = stack(runs.outputs)
        return cls(runs.inputs, {}, layout, envelope_of(outputs), outputs)

    def stacked(self, points: np.ndarray) -> np.ndarray:
        rows = {tuple(run): row for row, run in enumerate(self.design.to_numpy())}
        padded = np.vstack([self.outputs, np.full(self.outputs.shape[1], np.nan)])
        return padded[[rows.get(tuple(point), -1) for point in points]]

    def stacked_graph(self, points: TensorVariable) -> TensorVariable:
        raise NotImplementedError("recorded runs cannot be sampled")
