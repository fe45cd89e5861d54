"""Writes this study's synthetic traces, from the wall solver with a linear k(T).

The line and the specimens' scatter are those of the challenge's material tests.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import thermal_pymc as tp

LINE = {"k": 0.0503, "slope": 2.479e-5, "rho_c": 3.939e5, "initial": 25.0}
SCATTER = {"k": 0.0047, "rho_c": 0.3625e5}
CONFIGURATIONS = [(q, thickness) for q in (1000.0, 2000.0) for thickness in (0.0127, 0.0254)]
WALL = {
    "kind": "wall",
    "layers": [{"thickness": "thickness", "k": {"polynomial": ["k", "slope"]}, "rho_c": "rho_c"}],
    "front": {"flux": "q"},
}


def fine_wall():
    """Resolved ten times as finely as a study's."""
    data = pd.DataFrame({"time": np.linspace(10, 1000, 100), "face": 25.0})
    entry = {"data": data, "sensors": {"face": {"depth": 0}}, "error": {"sigma": 1}}
    inputs = LINE | {"q": 3000, "thickness": 0.0254}
    model = WALL | {"tolerance": "0.01%"}
    return tp.forward_model(tp.Study(model=model, inputs=inputs, experiments=[entry]))


def specimen(rng, q, thickness):
    own = {name: rng.normal(LINE[name], sd) for name, sd in SCATTER.items()}
    return LINE | own | {"q": q, "thickness": thickness}


def read(wall, rng, inputs, depths, times):
    true = {name: wall.evaluate(inputs, depth, times)[0] for name, depth in depths.items()}
    noisy = {name: rng.normal(v, np.hypot(0.005 * (v - 25), 0.1)) for name, v in true.items()}
    return pd.DataFrame({"time": times} | noisy).round(1)


if __name__ == "__main__":
    wall, rng, times = fine_wall(), np.random.default_rng(0), np.arange(0, 1001, 50)
    ensemble = pd.concat(
        read(wall, rng, specimen(rng, *setting), {"face": 0}, times[::2]).assign(
            configuration=number, specimen=replicate
        )
        for number, setting in enumerate(CONFIGURATIONS, start=1)
        for replicate in range(1, 5)
    )
    depths = {"face": 0, "middle": 0.0095, "back": 0.019}
    accreditation = read(wall, rng, specimen(rng, 3000, 0.019), depths, times)
    for name, table in {"ensemble": ensemble, "accreditation": accreditation}.items():
        text = f"# synthetic: see make_data.py\n{table.to_csv(index=False)}"
        Path(__file__).with_name(f"{name}.csv").write_text(text)
