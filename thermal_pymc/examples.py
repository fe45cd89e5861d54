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
    """The names that `copy_example` accepts."""
    return sorted(study.parent.name for study in _FOLDER.glob("*/study.toml"))


def copy_example(
    name: str, out: str | PathLike[str], data: str | PathLike[str] | None = None
) -> Path:
    """Copy a worked study into a folder, to run or to change.

    Readings that belong to others are downloaded, unless `data` is your own copy of them. No file
    is ever overwritten.

    Parameters
    ----------
    name : {"sandia-2005", "sandia-challenge", "nist-insulation", "thermal-battery"}
        Which study to copy.
    out : path
        The folder, which is made if need be.
    data : path, optional
        Your copy of the readings that "nist-insulation" would download.

    Returns
    -------
    pathlib.Path
        The study file, for `load_study` or `run`.

    Raises
    ------
    InputError
        If the name is unknown, the download fails, or `out` has a different file of the same name.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> path = tp.copy_example("sandia-2005", "my-study")
    >>> path.as_posix()
    'my-study/study.toml'
    >>> len(tp.load_study(path).experiments)
    3
    """
    if name not in example_names():
        raise InputError(f"there is no example {name!r}; {suggestion(name, example_names())}")
    copies = {file: Path(out, file.name) for file in (_FOLDER / name).iterdir() if file.is_file()}
    if (listing := _FOLDER / name / "download.toml").exists():
        source = tomllib.loads(listing.read_text("utf-8"))
        readings = Path(out, source["file"])
        if data:
            copies[Path(data)] = readings
        elif not readings.exists():
            copies[_downloaded(**source)] = readings
    elif data:
        raise InputError(f"{name!r} carries its own readings; leave out --data")
    # Every file is checked before any is copied, so that a refusal leaves the folder as it was.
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
    """The file in the user's cache, fetched if it is not there and checked against its hash."""
    import pooch

    try:
        return Path(pooch.retrieve(url, sha256, file, pooch.os_cache("thermal-pymc")))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {url} ({type(error).__name__}); save it yourself and pass --data FILE"
        ) from None
