"""Walls, built from the keys that a study has."""

import numpy as np
import pandas as pd

import thermal_pymc as tp


def wall_keys(model, inputs=None, times=(10.0, 100.0), depths=(0.0,), **keys):
    inputs = {"initial": 25.0} | (inputs or {})
    sensors = {f"tc{i}": {"depth": depth} for i, depth in enumerate(depths)}
    data = pd.DataFrame({"time": times} | dict.fromkeys(sensors, inputs["initial"]))
    experiment = {"data": data, "sensors": sensors, "error": {"sigma": 0.5}}
    return {"model": {"kind": "wall"} | model, "inputs": inputs, "experiments": [experiment]} | keys


def solved(model, inputs=None, times=(10.0, 100.0), depths=(0.0,), **keys):
    """The resolved model, and a function from any such model to depths × times."""
    study = tp.Study(**wall_keys(model, inputs, times, depths, **keys))
    readings = np.repeat(depths, len(times)), np.tile(times, len(depths))

    def solve(wall, **changes):
        nominal = study.experiments[0].nominal | changes
        return wall.evaluate(nominal, *readings).reshape(len(depths), len(times))

    return tp.forward_model(study), solve
