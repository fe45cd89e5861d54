"""Writing a run's files, so that a failure leaves earlier ones whole."""

import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thermal_pymc.errors import InputError

SUMMARY, REPORT = "summary.json", "report.html"
_RESULTS = (SUMMARY, REPORT, "validation.nc", "network-*.nc")


def check_destination(out: Path, overwrite: bool) -> None:
    if (earlier := _results_in(out)) and not overwrite:
        raise InputError(f"{earlier[0]} exists; choose another folder, or pass --overwrite")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {out}: {error.strerror}; choose another folder"
        ) from None


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder to write in. Its files replace the results in `out` once all are written."""
    with tempfile.TemporaryDirectory(dir=out, prefix=".writing-") as folder:
        yield Path(folder)
        written = {file.name: file for file in Path(folder).iterdir()}
        stale = [file for file in _results_in(out) if file.name not in written]
        for name in sorted(written, key=lambda name: name == SUMMARY):
            written[name].replace(out / name)
        for file in stale:
            file.unlink()


def to_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=1, allow_nan=False, ensure_ascii=False)


def plain(value: Any) -> Any:
    """`value` in JSON's own types. Numbers that JSON cannot hold become None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _results_in(out: Path) -> list[Path]:
    return [file for pattern in _RESULTS for file in sorted(out.glob(pattern))]
