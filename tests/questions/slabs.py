"""Synthetic tests of an insulated slab under a steady flux, from its Fourier series."""

import numpy as np
import pandas as pd

import thermal_pymc as tp

THICKNESS, DEPTHS = 0.02, {"face": 0.0, "inside": 0.005}
TIMES = np.arange(5, 1001, 5.0)


def normal(mu, sigma, **keys):
    return {"dist": "Normal", "mu": mu, "sigma": sigma} | keys


def rise(times, depth, k=0.06, rho_c=4e5, q=1000.0):
    fourier, x = k * np.asarray(times) / (rho_c * THICKNESS**2), depth / THICKNESS
    n = np.pi * np.arange(1, 200)[:, None]
    series = np.sum(np.exp(-(n**2) * fourier) * np.cos(n * x) / n**2, axis=0)
    return q * THICKNESS / k * (fourier + 1 / 3 - x + x**2 / 2 - 2 * series)


def readings(seed=0, times=TIMES, sensors=tuple(DEPTHS), noise=0.3, factor=1.0, **truth):
    """Their rise is `factor` times the slab's."""
    rng = np.random.default_rng(seed)
    true = {name: 25 + factor * rise(times, DEPTHS[name], **truth) for name in sensors}
    return pd.DataFrame({"time": times} | {n: rng.normal(each, noise) for n, each in true.items()})


def slab_study(tables, inputs=None, error=None, each=None, **keys):
    """An experiment for each of `tables`, with the keys `each`."""
    priors = {"k": normal(0.06, 0.01), "rho_c": normal(4e5, 5e4)}
    experiments = [
        {
            "name": f"test {number}",
            "data": table,
            "sensors": {name: {"depth": DEPTHS[name]} for name in DEPTHS if name in table},
            "error": {"sigma": 0.3} if error is None else error,
        }
        | (each or {})
        for number, table in enumerate(tables, start=1)
    ]
    return tp.Study(
        model={"kind": "slab"},
        inputs={"initial": 25, "q": 1000, "thickness": THICKNESS} | priors | (inputs or {}),
        experiments=experiments,
        **keys,
    )
