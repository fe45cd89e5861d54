"""Synthetic campaigns on the thermal challenge's slab."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.studies import normal

_CHALLENGE = runpy.run_path(Path(__file__).parents[1] / "models/sandia-challenge/make_data.py")
CONFIGURATIONS, WALL = _CHALLENGE["CONFIGURATIONS"], _CHALLENGE["WALL"]
fine_wall = _CHALLENGE["fine_wall"]
K, RHO_C = (0.0628, 0.0099), (3.939e5, 0.3625e5)  # the challenge's tests, pooled
REGULATORY = {"limit": 900, "time": 1000, "inputs": {"q": 3500, "thickness": 0.019}}


def population(mu, mu_sd, sigma):
    spread = {"dist": "HalfNormal", "sigma": sigma}
    return {"dist": "Normal", "mu": normal(mu, mu_sd), "sigma": spread, "per_experiment": True}


POPULATIONS = {"k": population(0.06, 0.01, 0.01), "rho_c": population(4e5, 0.5e5, 0.5e5)}


def experiments(rng, specimens=8, readings=10, wall=None, noise_time=0.0, k=K, rho_c=RHO_C):
    """Face readings with 0.5 % noise, from the slab or from `wall` with the challenge's k(T)."""
    times, entries = np.linspace(0, 1000, readings + 1)[1:], []
    for index in range(specimens):
        q, thickness = CONFIGURATIONS[index % 4]
        known = {"q": q, "thickness": thickness}
        if wall:
            inputs = _CHALLENGE["specimen"](rng, q, thickness)
            rise = wall.evaluate(inputs, 0.0, times)[0] - 25
        else:
            drawn = abs(rng.normal(*k)), abs(rng.normal(*rho_c))
            rise = q * np.array([rise_per_flux(*drawn, thickness, 0, time) for time in times])
        memory = np.exp(-times[0] / noise_time) if noise_time else 0.0
        shocks = rng.normal(size=readings) * np.r_[1, np.full(readings - 1, (1 - memory**2) ** 0.5)]
        face = 25 + rise * (1 + 0.005 * lfilter([1], [1, -memory], shocks))
        entries.append(
            {
                "data": pd.DataFrame({"time": times, "face": face}),
                "sensors": {"face": {"depth": 0}},
                "inputs": known,
                "error": {"sigma": "0.5%"},
            }
        )
    return entries


def campaign(entries, inputs=POPULATIONS, **keys):
    keys = {"model": {"kind": "slab"}, "validate": {"joint": {"discrepancy": "3%"}}} | keys
    return tp.Study(inputs={"initial": 25} | inputs, experiments=entries, **keys)
