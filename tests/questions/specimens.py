"""Two specimens with closed forms: a wall too thick to warm through, and a lump in a stream."""

import numpy as np
import pandas as pd

import thermal_pymc as tp
from tests.studies import normal

TIMES = np.linspace(10, 200, 20)
K, RHO_C, FLUX = 0.5, 1e6, 2000.0
QUIET = {"random_seed": 0, "progressbar": False}


def uniform(lower, upper):
    return {"dist": "Uniform", "lower": lower, "upper": upper}


def calibrated(study):
    return tp.calibrate(study, chains=2, cores=1, predictive=False, **QUIET)


def face_rise(q, time):
    return 2 * q * np.sqrt(time / (np.pi * K * RHO_C))


def face_test(q, name="test", factor=1.0):
    """The readings' rise is `factor` times the true one."""
    face = np.random.default_rng(0).normal(25 + factor * face_rise(q, TIMES), 0.2)
    return {
        "name": name,
        "data": pd.DataFrame({"time": TIMES, "face": face}),
        "sensors": {"face": {"depth": 0}},
        "inputs": {"q": q},
        "error": {"sigma": 0.2},
    }


def thick_wall(experiments, k=None, hold_out=None, thickness=0.4, model=None, **keys):
    layer = {"thickness": thickness, "k": "k", "rho_c": RHO_C}
    return tp.Study(
        model={"kind": "wall", "layers": [layer], "front": {"flux": "q"}} | (model or {}),
        inputs={"initial": 25, "k": k or normal(0.55, 0.1)},
        experiments=experiments,
        calibrate={"likelihood": "independent", "hold_out": hold_out},
        **keys,
    )


def lump(h, q):
    return 20 + q / h * (1 - np.exp(-h * TIMES / 1000))


def lump_test(prior=None):
    """The keys of a study with one test at h = 10 and q = 500."""
    data = pd.DataFrame({"time": TIMES, "T": np.random.default_rng(0).normal(lump(10, 500), 0.3)})
    test = {"data": data, "sensors": {"T": {}}, "inputs": {"q": 500}, "error": {"sigma": 0.3}}
    return {
        "inputs": {"h": prior or uniform(5, 30)},
        "experiments": [test],
        "calibrate": {"likelihood": "independent"},
    }


def table_of_runs(folder, design, function=lump):
    outputs = [function(**inputs) for inputs in design.to_dict("records")]
    traces = pd.DataFrame(outputs, columns=[f"T_{time:g}" for time in TIMES])
    design.join(traces).to_csv(folder / "runs.csv", index=False)
    return {"kind": "runs", "file": str(folder / "runs.csv"), "outputs": ["T"]}
