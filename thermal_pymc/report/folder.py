"""A folder of results. New files replace the old only once all are written."""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError

SUMMARY, REPORT = "summary.json", "report.html"
_UNFINISHED, _FINISHED = ".unfinished", ".finished"
_TABLES = ("validation.nc", "bands.nc", "readings.nc", "left-out.nc", "vv20.nc")
_OURS = (*_TABLES, "calibration.nc", "surrogate.nc")
_NUMBERED = ("network-[0-9]*.nc", "rival-[0-9]*-*.nc", "load-[0-9]*-surrogate.nc")
_PATTERNS = (SUMMARY, REPORT, *_OURS, *_NUMBERED)


class Workspace:
    """Where a run writes. It outlasts an interruption, for the next run of the same `identity`."""

    def __init__(self, out: Path, identity: str) -> None:
        self._out, self.path = out, out / _UNFINISHED / identity
        (self.path / "work").mkdir(parents=True, exist_ok=True)

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, in JSON's types, unless an earlier run has already done it."""
        file = self.path / "work" / f"{name}.json"
        if not file.exists():
            file.with_suffix(".partial").write_text(to_json(plain(work())), "utf-8")
            file.with_suffix(".partial").replace(file)
        return json.loads(file.read_text("utf-8"))

    def save(self, name: str, content: Any) -> None:
        """An ArviZ result, a surrogate or a table, in the format that `name` ends in."""
        file = self.path / name
        if hasattr(content, "save"):
            content.save(file)
        elif file.suffix == ".csv":
            # A spreadsheet would take a name that starts like a formula for one.
            names = {name: f"'{name}" for name in content if name.startswith(tuple("=+-@"))}
            content.rename(columns=names).to_csv(file, index=False)
        else:
            content = _as_dataset(content) if isinstance(content, pd.DataFrame) else content
            content.to_netcdf(str(file), engine="h5netcdf")

    def finish(self, summary: dict[str, Any], report: str, overwrite: bool) -> dict[str, Any]:
        for key, pattern in (("files", "*.nc"), ("tables", "*.csv")):
            summary = summary | {key: {f.name: digest(f) for f in sorted(self.path.glob(pattern))}}
        for name in summary["tables"].keys() - {file.name for file in _stale(self._out)}:
            if (self._out / name).exists():
                raise InputError(
                    f"{self._out / name} is yours, and would be replaced; move it, and rerun"
                )
        (self.path / REPORT).write_text(report, "utf-8")
        (self.path / SUMMARY).write_text(to_json(summary), "utf-8")
        check_destination(self._out, overwrite)
        stale = [file.name for file in _stale(self._out) if not (self.path / file.name).exists()]
        (self.path / "work" / "stale.json").write_text(json.dumps(stale))
        # This one rename commits the run. Whoever next opens the folder completes the rest.
        self.path.replace(self._out / _FINISHED)
        settle(self._out)
        shutil.rmtree(self._out / _UNFINISHED, ignore_errors=True)
        return summary


def settle(out: Path) -> None:
    """Move a finished run's files into place."""
    if not (finished := out / _FINISHED).is_dir():
        return
    if (listed := finished / "work" / "stale.json").exists():
        for name in json.loads(listed.read_text()):
            (out / Path(name).name).unlink(missing_ok=True)
    for file in sorted(finished.glob("*.*"), key=lambda file: file.name == SUMMARY):
        file.replace(out / file.name)
    shutil.rmtree(finished)


def check_destination(out: Path, overwrite: bool) -> None:
    settle(out)
    earlier = [file for pattern in _PATTERNS for file in sorted(out.glob(pattern))]
    if earlier and not overwrite:
        raise InputError(f"{earlier[0]} exists; choose another folder, or pass --overwrite")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {out}: {error.strerror}; choose another folder"
        ) from None


def digest(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def to_json(summary: Any) -> str:
    return json.dumps(summary, indent=1, allow_nan=False, ensure_ascii=False)


def plain(value: Any) -> Any:
    """`value` in JSON's own types. Numbers that JSON cannot hold become None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, pd.DataFrame):
        contents = (
            pd.util.hash_pandas_object(value).to_numpy().tobytes() + repr(list(value)).encode()
        )
        return f"a DataFrame with SHA-256 {hashlib.sha256(contents).hexdigest()}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    is_native = value is None or isinstance(value, int | str)
    return value if is_native else getattr(value, "__qualname__", str(value))


def _as_dataset(table: pd.DataFrame) -> Any:
    dataset = table.rename_axis("reading").to_xarray().assign_attrs(table.attrs)
    for labels in (v for v in dataset.values() if v.dtype == object and v.size > 10_000):
        labels.encoding = {"dtype": "S1", "zlib": True}  # far smaller than one string each
    return dataset


def _stale(out: Path) -> list[Path]:
    """The earlier run's own files, and no others."""
    try:
        summary = json.loads((out / SUMMARY).read_text("utf-8"))
        # A table that has been edited since, to add its runs' outputs say, is no longer ours.
        tables = summary.get("tables", {}).items()
        unchanged = [n for n, known in tables if (out / n).exists() and digest(out / n) == known]
        return [out / name for name in (*summary["files"], *unchanged)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []
