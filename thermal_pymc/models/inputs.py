"""A simulator's inputs: known values and priors, in the simulator's own units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import Prior, prior_from_keys


def parse_priors(written: Mapping[str, Any]) -> dict[str, float | Prior]:
    """Each entry is a number, a (lower, upper) pair for a uniform prior, or a prior's keys."""
    parsed: dict[str, float | Prior] = {}
    for name, entry in written.items():
        with at_place(f"inputs.{name}"):
            parsed[name] = _parse_entry(entry)
    return parsed


def _parse_entry(entry: Any) -> float | Prior:
    if isinstance(entry, Prior):
        return entry
    if isinstance(entry, tuple | list) and len(entry) == 2:
        entry = {"dist": "Uniform", "lower": entry[0], "upper": entry[1]}
    if not isinstance(entry, Mapping) or "dist" not in entry:
        return _number(entry)
    numbers = {
        key: _number(value) for key, value in entry.items() if key not in ("dist", "per_experiment")
    }
    if entry.get("per_experiment"):
        raise InputError("a simulator's parameters are shared; remove per_experiment")
    return prior_from_keys(numbers | {"dist": entry["dist"]}, InputSpec(""))


def _number(value: Any) -> float:
    if not isinstance(value, int | float | np.number) or np.isnan(value):
        raise InputError(
            f"{value!r} should be a plain number, [lower, upper], or a prior with `dist`"
        )
    return float(value)
