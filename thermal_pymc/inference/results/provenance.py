"""What made a result."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import numpy as np

FORMAT_VERSION = 1

Seed = int | np.random.Generator | None


def resolve_seed(random_seed: Seed) -> int:
    """An integer that repeats the run, and that netCDF and JSON can both hold."""
    if isinstance(random_seed, int | np.integer) and 0 <= random_seed < 2**63:
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**31))


@cache
def versions() -> dict[str, str]:
    packages = ("thermal-pymc", "pymc", "pytensor", "arviz", "nutpie", "numba", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def provenance(seed: int) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "random_seed": seed,
    } | {f"{name.replace('-', '_')}_version": value for name, value in versions().items()}
