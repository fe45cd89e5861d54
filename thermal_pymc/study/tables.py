"""The tables that a study reads, each opened once."""

from pathlib import Path

from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import Table, table_from_frame
from thermal_pymc.errors import InputError
from thermal_pymc.study.section import TableSection


class Tables:
    """Relative paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._opened: dict[Path, Table] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._opened)

    def __call__(self, section: TableSection) -> Table:
        if section.file is not None and section.data is None:
            if (path := self.folder / section.file.expanduser()) not in self._opened:
                self._opened[path] = load_table(path)
            return self._opened[path]
        if section.data is not None and section.file is None:
            return table_from_frame(section.data)
        raise InputError("give either `file` or, from Python, `data`")
