"""A synthetic stand-in for an expensive code: a heat pulse seen at two depths."""

import numpy as np
import xarray as xr

import thermal_pymc as tp

TIMES = np.linspace(5, 200, 40)
PRIORS = {
    "heat": (60, 140),
    "diffusion": (0.5, 2.0),
    "loss": (0.002, 0.02),
    "burn": (5, 30),
    "spare": (0, 1),
}
DESIGN = PRIORS | {"start": (-20, 60)}


def pulse(heat, diffusion, loss, burn, spare, start, library=np):
    """Sensors × times. `spare` has no effect, and `start` is the test setting."""
    depth = np.array([[2.0], [6.0]])
    spread = diffusion * (1 + start / 300) * TIMES
    shape = library.exp(-(depth**2) / (4 * spread) - loss * TIMES) / (1 + spread / 10) ** 0.5
    return start + heat * (1 - library.exp(-TIMES / burn)) * shape


def labelled(values, first="run"):
    return xr.DataArray(
        values, {"sensor": ["near", "far"], "time": TIMES}, (first, "sensor", "time")
    )


def table_of_runs(count, seed=0):
    inputs = tp.make_design(DESIGN, count, random_seed=seed)
    return inputs, labelled(np.array([pulse(**row) for row in inputs.to_dict("records")]))


def campaign(rng, starts, discrepancy=0.0, noise=0.2):
    """True parameters, and readings at each of `starts`, with physics that `pulse` lacks."""
    truth = {name: rng.uniform(*ends) for name, ends in PRIORS.items()}
    when, size = rng.uniform(40, 140), discrepancy * rng.normal(size=(2, 1))
    bumps = [size * (1 + s / 100) * np.exp(-(((TIMES - when - s / 4) / 30) ** 2)) for s in starts]
    clean = np.array([pulse(**truth, start=start) for start in starts]) + bumps
    return truth, labelled(rng.normal(clean, noise), "experiment")
