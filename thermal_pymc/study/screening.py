"""Leaving out an experiment's lone spikes and finding its excursions, with a note of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.excursions import Excursion, find_excursions
from thermal_pymc.data.spikes import Trace, find_spikes
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.physics.description import History, histories_of
from thermal_pymc.study.clock import TableClock
from thermal_pymc.study.experiment import EXCURSIONS, LEFT_OUT, no_rows
from thermal_pymc.study.sensor import Sensor

_MOST_NAMED = 3  # excursions of one sensor


def drive_of(model: ForwardModel, load: Load) -> Drive:
    """The slab's and the wall's loads are all in the study. Another model may hold more."""
    histories = [history for _, history in load.histories]
    if isinstance(model, Wall):
        materials, faces = model.under(load).parts
        histories = list(histories_of(*materials, *faces))
    shapes = (shape for each in histories if len(each.times) > 1 for shape in _shapes(each))
    return Drive(tuple(shapes), isinstance(model, Slab | Wall))


def _shapes(history: History) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The values that are numbers, and then those that are inputs, each unlike the one before."""
    times, values = np.array(history.times), history.values
    yield times, np.array([0.0 if isinstance(value, str) else value for value in values])
    if names := list(dict.fromkeys(value for value in values if isinstance(value, str))):
        levels = {name: 1.0 + index % 2 for index, name in enumerate(names)}
        yield times, np.array([levels.get(str(value), 0.0) for value in values])


def traces_in(
    rows: pd.DataFrame, sensors: Mapping[str, Sensor]
) -> Iterator[tuple[Sensor, np.ndarray, Trace]]:
    """Each sensor, the positions of its readings in `rows`, and those readings."""
    times, values = rows.time.to_numpy(float), rows.value.to_numpy(float)
    for name, own in rows.groupby("sensor", sort=False, observed=True).indices.items():
        error = sensors[name].error
        stated = error.noise(values[own]) + np.zeros(len(own))
        if error.is_per_reading:
            stated = np.hypot(rows.sigma.to_numpy()[own], error.floor)
        yield sensors[name], own, Trace(times[own], values[own], stated)


def left_out_table(rows: pd.DataFrame) -> pd.DataFrame:
    """As an experiment keeps them, from rows with a `reason`, indexed by their lines."""
    if rows.empty:
        return no_rows(LEFT_OUT)
    table = rows.assign(observed=rows.value, line=rows.index)[list(LEFT_OUT)].astype(LEFT_OUT)
    return table.sort_values(["sensor", "line"], ignore_index=True)


@dataclass
class Screen:
    """Looks over one experiment's readings.

    Attributes
    ----------
    initial
        Where they should start, or NaN.
    notes
        Collects what was found, in words.
    """

    clock: TableClock
    drive: Drive
    sensors: Mapping[str, Sensor]
    initial: float
    unit: str
    notes: list[str] = field(default_factory=list)

    def spikes(self, rows: pd.DataFrame) -> np.ndarray:
        """Which of `rows` are lone spikes."""
        is_spike = np.zeros(len(rows), bool)
        for sensor, own, trace in traces_in(rows, self.sensors):
            if not len(found := find_spikes(trace, self.drive, self.initial)):
                continue
            is_spike[own[found]] = True
            place, values = self.clock.table.places(rows.index[own[found]]), trace.values[found]
            if len(found) == 1:
                words = f"{values[0]:g} {self.unit} from {sensor.name!r} is a lone spike, and was"
            else:
                words = (
                    f"{len(found)} readings from {sensor.name!r}, between {values.min():g} and "
                    f"{values.max():g} {self.unit}, are lone spikes, and were"
                )
            self.notes.append(f"{place}: {words} left out.")
        return is_spike

    def excursions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """As an experiment keeps them."""
        table = []
        for sensor, own, trace in traces_in(rows, self.sensors):
            found = find_excursions(trace, self.drive)
            table += [(sensor.name, *trace.times[[e.first, e.last]], e.size) for e in found]
            largest = sorted(found, key=lambda each: -abs(each.size))[:_MOST_NAMED]
            self.notes += [self._in_words(e, sensor.name, rows.index[own]) for e in sorted(largest)]
            if len(found) > len(largest):
                self.notes.append(
                    f"{self.clock.table.source}: {sensor.name!r} has {len(found)} such stretches "
                    "in all, which the experiment's `excursions` lists."
                )
        if not table:
            return no_rows(EXCURSIONS)
        return pd.DataFrame(table, columns=list(EXCURSIONS)).astype(EXCURSIONS)

    def _in_words(self, found: Excursion, sensor: str, lines: pd.Index) -> str:
        ends = lines[found.first], lines[found.last]
        start, end = map(self.clock.as_written, ends)
        table = self.clock.table
        size = f" by {found.size:+.3g} {self.unit}" * found.is_sized
        return (
            f"{table.source}, {table.row_word}s {ends[0]} to {ends[1]}: {sensor!r} "
            f"{found.kind}{size}, which looks like a fault. These readings were kept. If the "
            f"sensor was at fault, give it exclude = [[{start}, {end}]]; if not, add the cause to "
            "the model."
        )
