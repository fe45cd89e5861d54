"""A journal of finished tasks.

A run is a pure function of its seed, so a resumed run replays its own decisions and takes each
likelihood from the journal, up to the point where the first run stopped.
"""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort

from thermal_pymc.errors import InputError
from thermal_pymc.inference.population.density import Density
from thermal_pymc.inference.population.tasks import Outcome
from thermal_pymc.inference.results.provenance import versions
from thermal_pymc.inference.target import Target
from thermal_pymc.tensors.graphs import frozen

_IDENTITY = "run.json"


class Checkpoint:
    """A folder that belongs to one model, one set of data, and one set of settings."""

    def __init__(self, folder: str | PathLike[str], identity: dict[str, Any]) -> None:
        self._folder = Path(folder)
        identity = identity | {"software": versions()}
        if (saved := _saved_identity(self._folder)) is None:
            if self._folder.exists() and not (self._folder.is_dir() and _is_bare(self._folder)):
                raise InputError(f"{folder} exists and is not a checkpoint; name a new folder")
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = self._folder / "run.partial"
            partial.write_text(json.dumps(identity))
            partial.replace(self._folder / _IDENTITY)
        elif changed := [key for key, value in identity.items() if saved.get(key) != value]:
            raise InputError(
                f"the checkpoint in {folder} has different {' and '.join(changed)}; "
                "restore them, or name a new folder"
            )

    def load(self, chain: int, step: int, count: int) -> list[Outcome] | None:
        """The outcomes of a step's `count` tasks, or None if it was never finished."""
        try:
            with np.load(self._folder / f"{chain}-{step}.npz") as saved:
                outcomes: list[Outcome] = [{} for _ in range(count)]
                for key, values in saved.items():
                    index, _, name = key.partition("_")
                    outcomes[int(index)][name] = values
                return outcomes
        except (FileNotFoundError, BadZipFile, EOFError):
            return None  # never finished, so it is done again

    def save(self, chain: int, step: int, outcomes: list[Outcome]) -> None:
        """Write under another name and then rename, so that a kill leaves no half of a step."""
        arrays: dict[str, Any] = {
            f"{index}_{name}": values
            for index, outcome in enumerate(outcomes)
            for name, values in outcome.items()
        }
        partial = self._folder / f"{chain}-{step}.partial"
        with partial.open("wb") as file:
            np.savez(file, **arrays)
        partial.replace(partial.with_suffix(".npz"))


def saved_seed(folder: str | PathLike[str]) -> int | None:
    """The seed of the run that began this checkpoint, or None if none has."""
    return (_saved_identity(Path(folder)) or {}).get("random_seed")


def model_digest(target: Target, density: Density) -> str:
    """Covers the graphs and their data, and through sample values any code hidden inside an Op."""
    model, digest = target.model, hashlib.sha256()
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    graphs = frozen([*model.basic_RVs, *model.potentials, *observed])
    for variable in [*(v for node in toposort(graphs) for v in node.inputs), *graphs]:
        if isinstance(variable, Constant) and isinstance(variable.data, np.ndarray | np.generic):
            digest.update(variable.data.tobytes())
    points = target.prior_points(32, np.random.default_rng(0)).T.copy()
    members, _ = density(points)
    digest.update(repr(target.labels).encode() + members.table.tobytes())
    return digest.hexdigest()


def _saved_identity(folder: Path) -> dict[str, Any] | None:
    file = folder / _IDENTITY
    return json.loads(file.read_text()) if file.is_file() else None


def _is_bare(folder: Path) -> bool:
    return all(file.name == "run.partial" for file in folder.iterdir())
