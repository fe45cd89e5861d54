"""The tables that a study reads, each opened once."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from thermal_pymc.data.clock import is_clock
from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import Table, label_of, table_from_frame
from thermal_pymc.errors import InputError
from thermal_pymc.study.section import TableSection


class Tables:
    """Relative paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._opened: dict[Path, Table] = {}
        # The columns of times, or positions, that have no unit and take the model's own.
        self.assumed_axes: dict[str, None] = {}
        # Of the cells that held codes.
        self.notes: list[str] = []

    @property
    def files(self) -> list[Path]:
        return list(self._opened)

    def note_axis(self, table: Table, column: str, unit: str) -> None:
        """Remembers a column with no unit that is read in one other than seconds or metres."""
        column = table.column(column)
        if unit in ("s", "m") or table.unit_of(column) or is_clock(table.frame[column]):
            return
        self.assumed_axes[f"{column!r} in {Path(table.source).name}"] = None

    def without_codes(
        self, table: Table, column: str, listed: Collection[float | str], is_temperature: bool
    ) -> tuple[Table, pd.Index]:
        """The table with the codes in a measured column emptied and noted, and their rows."""
        table, codes = table.without_codes(column, listed, is_temperature)
        if len(codes):
            written = ", ".join(dict.fromkeys(map(label_of, codes.unique()[:3])))
            self.notes.append(
                f"{table.places(codes.index)}: column {column!r} holds a logger's code "
                f"({written}), which was taken as a missing value."
            )
        return table, codes.index

    def __call__(self, section: TableSection) -> Table:
        if section.file is not None and section.data is None:
            if (path := self.folder / section.file.expanduser()) not in self._opened:
                self._opened[path] = load_table(path)
            return self._opened[path]
        if section.data is not None and section.file is None:
            return table_from_frame(section.data)
        raise InputError("give either `file` or, from Python, `data`")
