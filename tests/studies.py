"""Small studies, built in Python."""

from pathlib import Path

import pandas as pd
import pytest

import thermal_pymc as tp

SHARED = Path(__file__).parents[2] / "shared"


def outside_file(*parts):
    """A file that the repository may not hold, from the `shared` folder beside it."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"outside data is absent: {'/'.join(parts)}")
    return path


def normal(mu, sigma):
    return {"dist": "Normal", "mu": mu, "sigma": sigma}


def study_keys(
    reading=93.0,
    *,
    time=100.0,
    depth=0.0,
    thickness=0.0254,
    flux=958.2,
    spread=1.0,
    tolerance=2.0,
    **error,
):
    """Case 2 of SAND2005-5980, unless changed."""
    experiment = {
        "data": pd.DataFrame({"time": time, "face": reading}, index=range(pd.Series(time).size)),
        "sensors": {"face": {"depth": depth}},
        "inputs": {"thickness": thickness, "q": normal(1000, 30)},
        "error": {"sigma": "0.5%", "bias": 1.7} | error,
    }
    if flux is not None:
        experiment["measured"] = {"q": {"value": flux, "sigma": 15, "bias": 15}}
    return {
        "model": {"kind": "slab"},
        "inputs": {
            "initial": 25.0,
            "k": normal(0.0639, 0.0087 * spread),
            "rho_c": normal(4.2e5, 0.172e5 * spread),
        },
        "experiments": [experiment],
        "validate": {"tolerance": tolerance},
    }


def slab_study(*args, **changes):
    return tp.Study(**study_keys(*args, **changes))
