"""The worked studies."""

import filecmp
import shutil
from os import PathLike
from pathlib import Path

from thermal_pymc.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def example_names() -> list[str]:
    return sorted(study.parent.name for study in _FOLDER.glob("*/study.toml"))


def copy_example(name: str, out: str | PathLike[str]) -> Path:
    """Copy a worked study into the folder `out`, and return the path of its study file."""
    if name not in example_names():
        raise InputError(f"there is no example {name!r}; {suggestion(name, example_names())}")
    copies = {file: Path(out, file.name) for file in (_FOLDER / name).iterdir() if file.is_file()}
    for file, copy in copies.items():
        if copy.exists() and not filecmp.cmp(file, copy, shallow=False):
            raise InputError(f"{copy} exists and differs from the example; choose another folder")
    Path(out).mkdir(parents=True, exist_ok=True)
    for file, copy in copies.items():
        if not copy.exists():
            shutil.copyfile(file, copy)
    return Path(out, "study.toml")
