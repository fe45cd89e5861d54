"""Writes this study's synthetic experiments.

They come from a finer battery with three things that the calibrated one lacks: heat from the cells'
discharge, a cell heat capacity that rises with temperature, and loss into a mount under the base.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from thermal_pymc.models.builtin.battery import SENSORS, Battery
from thermal_pymc.models.interface import Case
from thermal_pymc.physics.description import SCALES, Curve, History

TRUTH = {
    "pellet_heat": 4.3e9, "burn_time": 0.7, "pellet_k": 9.0, "pellet_rho_c": 2.75e6,
    "cell_k": 1.1, "cell_rho_c": 2.45e6, "latent_heat": 1.6e8, "melting_point": 352.0,
    "wrap_k": 0.075, "pad_k": 0.125, "insulation_k_ratio": 1.9, "insulation_rho_c": 3.1e5,
    "can_k": 16.2, "can_rho_c": 3.95e6, "h": 10.0, "emissivity": 0.4,
}  # fmt: skip
STARTS = {"cold": -40.0, "room": 20.0, "hot": 70.0}
TIMES = np.arange(0, 901, 10.0)


@dataclass(frozen=True, kw_only=True)
class FinerBattery(Battery):
    @property
    def materials(self):
        materials = super().materials
        capacity = Curve((0.94, 1.06), (0.0, 600.0), factors=("cell_rho_c",))
        discharge = History((0.0, 2e5, 2e5, 0.0), (0.0, 20.0, 200.0, 350.0))
        return materials | {"cell": replace(materials["cell"], rho_c=capacity, source=discharge)}

    @property
    def faces(self):
        faces = super().faces
        mount = (History(("h",), factors=(2.0,)), History(("initial",)))
        return faces | {"base": replace(faces["base"], convection=mount)}


def experiment(inputs, rng):
    """Readings with 1 K of noise."""
    readings = np.repeat(np.arange(len(SENSORS)), len(TIMES)), np.tile(TIMES, len(SENSORS))
    battery = FinerBattery(scale=SCALES["degC"], tolerance=0.002).resolved(
        [Case(inputs, *readings)]
    )
    true = battery.evaluate(inputs, *readings).reshape(len(SENSORS), -1)
    return pd.DataFrame(rng.normal(true.T, 1.0), pd.Index(TIMES, name="time"), list(SENSORS))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, initial in STARTS.items():
        table = experiment(TRUTH | {"initial": initial}, rng).to_csv(float_format="%.1f")
        Path(__file__).with_name(f"{name}.csv").write_text(
            f"# synthetic: see make_data.py\n{table}"
        )
