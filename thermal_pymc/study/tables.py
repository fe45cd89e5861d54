"""The tables that a study reads, each opened once."""

from pathlib import Path

from thermal_pymc.data.clock import is_clock
from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import Table, table_from_frame
from thermal_pymc.errors import InputError
from thermal_pymc.study.section import TableSection


class Tables:
    """Relative paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._opened: dict[Path, Table] = {}
        # The columns of times, or positions, that have no unit and take the model's own.
        self.assumed_axes: dict[str, None] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._opened)

    def note_axis(self, table: Table, column: str, unit: str) -> None:
        """Remembers a column with no unit that is read in one other than seconds or metres."""
        column = table.column(column)
        if unit in ("s", "m") or table.unit_of(column) or is_clock(table.frame[column]):
            return
        self.assumed_axes[f"{column!r} in {Path(table.source).name}"] = None

    def __call__(self, section: TableSection) -> Table:
        if section.file is not None and section.data is None:
            if (path := self.folder / section.file.expanduser()) not in self._opened:
                self._opened[path] = load_table(path)
            return self._opened[path]
        if section.data is not None and section.file is None:
            return table_from_frame(section.data)
        raise InputError("give either `file` or, from Python, `data`")
