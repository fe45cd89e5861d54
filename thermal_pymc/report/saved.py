"""Reopening what `run` wrote."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.provenance import FORMAT_VERSION
from thermal_pymc.inference.results.stack import Result, from_groups
from thermal_pymc.report import folder


@dataclass(frozen=True, repr=False)
class Results:
    """What `load_results` returns.

    Attributes
    ----------
    summary : dict
        The contents of `summary.json`.
    files : dict
        Each netCDF file by its stem: an ArviZ result, a DataFrame or a surrogate.
    converged : bool
        Whether the run converged.
    validation, calibration
        The table of factors and the calibration's draws, or None if the run made no such file.
    """

    summary: dict[str, Any]
    files: dict[str, Any]

    @property
    def converged(self) -> bool:
        return self.summary["converged"]

    @property
    def validation(self) -> pd.DataFrame | None:
        return self.files.get("validation")

    @property
    def calibration(self) -> Result | None:
        return self.files.get("calibration")

    def __repr__(self) -> str:
        return "\n".join([self.summary["title"], *self.summary["findings"]])

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = pd.DataFrame({self.summary["title"]: self.summary["findings"]})
            return table.to_html(index=False, justify="left")


def load_results(path: str | PathLike[str]) -> Results:
    """Reopen a folder that `run` wrote, checking each file against its recorded hash.

    No code from the folder is run.

    Parameters
    ----------
    path : path
        The folder, or any file in it.

    Returns
    -------
    Results
        With `summary`, `converged`, `validation` and `calibration`, and all the `files` by stem.

    Raises
    ------
    InputError
        If a file is missing or has changed, or a later release wrote the folder in a newer format.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> summary = tp.run(study, "results", progressbar=False)
    >>> results = tp.load_results("results")
    >>> results.converged, results.validation.experiment.nunique()
    (True, 3)
    """
    out = Path(path).parent if Path(path).is_file() else Path(path)
    folder.settle(out)
    try:
        summary = json.loads((out / folder.SUMMARY).read_text("utf-8"))
        version, hashes = summary["format_version"], summary.get("files", {})
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{out} has no readable {folder.SUMMARY}; check the path") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{out} has format {version}, from a later release; upgrade thermal-pymc")
    files = {}
    for name, expected in hashes.items():
        # Taking only the last part of the name keeps a summary from pointing outside its folder.
        file = out / Path(name).name
        if not file.is_file() or folder.digest(file) != expected:
            raise InputError(f"{file} is missing or has changed since the run; restore it")
        files[file.stem] = _opened(file)
    return Results(summary, files)


def _opened(file: Path) -> Any:
    """A surrogate if the name says so, an ArviZ result if it has groups, or else a table."""
    if file.stem.endswith("surrogate"):
        from thermal_pymc.models.surrogates.surrogate import load_surrogate

        return load_surrogate(file)
    with xr.open_datatree(file, engine="h5netcdf", decode_timedelta=False) as tree:
        tree.load()
    if tree.children:
        return from_groups({name: node.to_dataset() for name, node in tree.children.items()})
    table = tree.to_dataset().to_dataframe().reset_index(drop=True)
    table.attrs = dict(tree.attrs)
    return table
