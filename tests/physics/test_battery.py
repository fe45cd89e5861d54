import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.physics.test_wall import check_gradient
from thermal_pymc.models.builtin.battery import Battery
from thermal_pymc.models.interface import Case
from thermal_pymc.physics.description import SCALES

MAKER = runpy.run_path(Path(__file__).parents[2] / "models/thermal-battery/make_data.py")
INPUTS = MAKER["TRUTH"] | {"initial": 20.0}


def battery_for(inputs, times):
    readings = np.repeat(np.arange(12.0), len(times)), np.tile(times, 12)
    return Battery(scale=SCALES["degC"], tolerance=0.01).resolved(
        [Case(inputs, *readings)]
    ), readings


def capacities(inputs):
    """Of the pellets, and of everything, from the battery's sizes in millimetres."""
    pellets, cells, inside = 15**2 * 8, 15**2 * 12, 20**2 * 32
    volumes = [pellets, cells, inside - pellets - cells, 21**2 * 34 - inside]
    names = ("pellet_rho_c", "cell_rho_c", "insulation_rho_c", "can_rho_c")
    return np.pi * 1e-9 * pellets, np.pi * 1e-9 * np.dot(volumes, [inputs[name] for name in names])


def test_with_no_losses_it_ends_where_its_energy_says():
    inputs = INPUTS | {"h": 1e-12, "emissivity": 1e-15, "pellet_heat": 9e9}
    battery, readings = battery_for(inputs, [30.0, 10_000, 20_000])
    pellets, capacity = capacities(inputs)
    rise = pellets * (9e9 - 1.5 * inputs["latent_heat"]) / capacity
    assert battery.evaluate(inputs, *readings)[0, 2::3] - 20 == pytest.approx(rise, rel=1e-6)


def test_made_of_good_conductors_it_cools_as_a_lump():
    inputs = INPUTS | {name: 1e4 for name in INPUTS if name.endswith("_k")}
    inputs |= {"emissivity": 1e-15, "latent_heat": 1.0, "burn_time": 0.01}
    battery, readings = battery_for(inputs, [100.0, 1000])
    pellets, capacity = capacities(inputs)
    rate = inputs["h"] * 2e-6 * np.pi * 21 * (21 + 34) / capacity
    lump = pellets * inputs["pellet_heat"] / capacity * np.exp(-rate * readings[1])
    assert battery.evaluate(inputs, *readings)[0] - 20 == pytest.approx(lump, rel=0.01)


def test_it_meets_its_tolerance_and_has_exact_gradients():
    battery, readings = battery_for(INPUTS, [10.0, 100, 400])
    finest = battery.on_finer_mesh().with_finer_steps().with_finer_steps()
    coarse, fine = (model.evaluate(INPUTS, *readings) for model in (battery, finest))
    assert np.abs(coarse - fine).max() < 0.01 * (fine.max() - 20)
    check_gradient(battery, INPUTS, *readings)
