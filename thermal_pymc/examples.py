"""The worked studies."""

import filecmp
import shutil
import tomllib
from os import PathLike
from pathlib import Path

from thermal_pymc.errors import InputError, suggestion

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package, and a checkout beside it.
_IN_WHEEL = _PACKAGE / "worked_studies"
_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "models"


def example_names() -> list[str]:
    return sorted(study.parent.name for study in _FOLDER.glob("*/study.toml"))


def copy_example(
    name: str, out: str | PathLike[str], data: str | PathLike[str] | None = None
) -> Path:
    """Copy a worked study into the folder `out`, and return the path of its study file.

    Readings that belong to others are downloaded, unless `data` is your own copy of them.
    """
    if name not in example_names():
        raise InputError(f"there is no example {name!r}; {suggestion(name, example_names())}")
    copies = {file: Path(out, file.name) for file in (_FOLDER / name).iterdir() if file.is_file()}
    if (listing := _FOLDER / name / "download.toml").exists():
        source = tomllib.loads(listing.read_text("utf-8"))
        if data or not Path(out, source["file"]).exists():
            copies[Path(data) if data else _downloaded(**source)] = Path(out, source["file"])
    elif data:
        raise InputError(f"{name!r} carries its own readings; leave out --data")
    for file, copy in copies.items():
        if not file.is_file():
            raise InputError(f"{file} does not exist; check the path")
        if copy.exists() and not filecmp.cmp(file, copy, shallow=False):
            raise InputError(f"{copy} exists and differs from the example; choose another folder")
    Path(out).mkdir(parents=True, exist_ok=True)
    for file, copy in copies.items():
        if not copy.exists():
            shutil.copyfile(file, copy)
    return Path(out, "study.toml")


def _downloaded(file: str, url: str, sha256: str) -> Path:
    import pooch

    try:
        return Path(pooch.retrieve(url, sha256, file, pooch.os_cache("thermal-pymc")))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {url} ({type(error).__name__}); save it yourself and pass --data FILE"
        ) from None
