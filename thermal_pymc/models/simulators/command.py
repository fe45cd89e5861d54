"""An external program as a function of its inputs."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from os.path import isfile
from pathlib import Path

import pandas as pd

from thermal_pymc.data.reader import load_table
from thermal_pymc.data.table import without_unit
from thermal_pymc.data.text import is_number, read_text
from thermal_pymc.errors import InputError

_PLACEHOLDER = re.compile(r"\{\s*([^{}\s]+)\s*\}")


@dataclass(frozen=True)
class Command:
    """An external program, as a function of its inputs that `run_simulator` can call.

    Each run has a fresh folder, and no shell. In the template and in the arguments, `{name}`
    becomes that input's value. A history is written to `name.csv`, and `{name}` becomes that.

    Parameters
    ----------
    arguments : list of str
        The program and its arguments. Those that name a file in `folder` are made absolute.
    output_file : str
        The table that the program writes, with a `time` or `position` column.
    template : path, optional
        An input deck, which is filled in and copied to the run's folder.
    input_file : str, optional
        The name of that copy. By default it is the template's.
    folder : path
        Where relative paths start.
    unit, time_unit : str, optional
        What outputs and times are converted to, if the table states their units.

    Returns
    -------
    Command
        Called with the inputs by name, it gives the table as a DataFrame indexed by time.

    Examples
    --------
    >>> import sys
    >>> import thermal_pymc as tp
    >>> script = "print('time T\\\\n0 20\\\\n10', 20 + {q}, file=open('out.txt', 'w'))"
    >>> tp.Command([sys.executable, "-c", script], "out.txt")(q=5.0)["T"].tolist()
    [20.0, 25.0]
    """

    arguments: Sequence[str]
    output_file: str
    template: str | PathLike[str] | None = None
    input_file: str | None = None
    folder: str | PathLike[str] = "."
    unit: str | None = None
    time_unit: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str) or not self.arguments:
            raise InputError('give the command as a list, such as ["solver", "-i", "deck.in"]')
        object.__setattr__(self, "folder", Path(self.folder).resolve())

    @property
    def files(self) -> list[Path]:
        """The template, and the arguments that are files."""
        named = [self.template or "", *self.arguments]
        return [path for name in named if isfile(path := Path(self.folder, name))]

    def check_uses(self, names: Sequence[str]) -> None:
        used = _PLACEHOLDER.findall(" ".join([self._deck(), *self.arguments]))
        if unused := [name for name in names if name not in used]:
            raise InputError(
                f"the program would never see {unused[0]!r}; put {{{unused[0]}}} in the template"
            )

    def __call__(self, **inputs: float | pd.Series) -> pd.DataFrame:
        histories = {name: v for name, v in inputs.items() if isinstance(v, pd.Series)}
        words = {
            name: f"{name}.csv" if name in histories else repr(v) for name, v in inputs.items()
        }

        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: words.get(match[1], match[0]), text)

        with tempfile.TemporaryDirectory() as work:
            for name, history in histories.items():
                history.to_csv(Path(work, words[name]))
            if self.template:
                deck = Path(work, self.input_file or Path(self.template).name)
                deck.write_text(filled(self._deck()), "utf-8")
            local = {self.output_file, *(file.name for file in Path(work).iterdir())}
            arguments = [
                str(path)
                if word not in local and (path := Path(self.folder, word)) in self.files
                else filled(word)
                for word in self.arguments
            ]
            done = subprocess.run(
                arguments, cwd=work, capture_output=True, stdin=subprocess.DEVNULL
            )
            if done.returncode:
                said = (done.stderr or done.stdout).decode(errors="replace").strip()[-300:]
                raise RuntimeError(f"exit code {done.returncode}: {said}")
            return self._read(Path(work, self.output_file))

    def _deck(self) -> str:
        return read_text(Path(self.folder, self.template)) if self.template else ""

    def _read(self, path: Path) -> pd.DataFrame:
        if is_number(text := read_text(path).strip()) and " " not in text:
            return pd.DataFrame({"output": [float(text)]})
        table = load_table(path)
        time = next((table.column(axis) for axis in ("time", "position") if table.has(axis)), None)
        columns = {without_unit(c): table.numbers(c, self.unit) for c in table.frame if c != time}
        frame = pd.DataFrame(columns).reset_index(drop=True)
        return frame.set_axis(table.numbers(time, self.time_unit).to_numpy()) if time else frame
