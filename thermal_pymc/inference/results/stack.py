"""Every difference between PyMC 5 with ArviZ 0 and PyMC 6 with ArviZ 1."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import xarray as xr

# An `arviz.InferenceData` on the older stack, and an `xarray.DataTree` on the newer.
Result = Any

_USES_DATATREE = not version("arviz").startswith("0.")


def from_groups(groups: Mapping[str, xr.Dataset]) -> Result:
    if _USES_DATATREE:
        return xr.DataTree.from_dict(groups)
    import arviz as az

    return az.InferenceData(**groups)


def groups_of(result: Result) -> dict[str, xr.Dataset]:
    if isinstance(result, xr.DataTree):
        return {name: node.to_dataset() for name, node in result.children.items()}
    return {name: result[name] for name in result.groups()}
