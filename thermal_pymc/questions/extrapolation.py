"""How far conditions that are predicted lie outside those that were tested."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from thermal_pymc.physics.description import History
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study

REACHED = "temperature reached"
_COLUMNS = ["name", "value", "tested_from", "tested_to", "beyond", "unit"]


def extrapolation(study: Study, conditions: Experiment, reached: Sequence[float]) -> pd.DataFrame:
    """A row for each input that differs from the tests', for the time and for the temperature.

    `reached` are the predicted temperatures. `beyond` is the distance outside the tested range, as
    a share of its nearer end. A history is judged by its value furthest outside.
    """
    rows = []
    for name, unit, here, tested in _compared(study, conditions, reached):
        least, most = min(tested), max(tested)
        value = max(here, key=lambda each: (abs(each - np.clip(each, least, most)), each))
        nearest = np.clip(value, least, most)
        origin = next(iter(conditions.sensors.values())).error.origin if name == REACHED else 0.0
        size = abs(nearest - origin) or (most - least) or 1.0
        if name == REACHED:  # one end is the start, from which the rise is nothing
            size = max(size, most - least) if abs(nearest - origin) < 0.1 * (most - least) else size
        rows.append((name, value, least, most, abs(value - nearest) / size, unit))
    return pd.DataFrame(rows, columns=_COLUMNS)


def in_words(table: pd.DataFrame) -> list[str]:
    outside = table[table.beyond > 0.005]
    listed = ", ".join(f"{row['name']} by {row.beyond:.0%}" for _, row in outside.iterrows())
    return [f"The conditions lie outside the tests: {listed}."] if listed else []


def _compared(
    study: Study, conditions: Experiment, reached: Sequence[float]
) -> Iterator[tuple[str, str, Sequence[float], Sequence[float]]]:
    """Each quantity's name and unit, its values here, and its values in the tests."""
    if not (experiments := study.experiments):
        return
    for name in study.model.inputs:
        if any(_written(each, name) != _written(conditions, name) for each in experiments):
            tested = [value for each in experiments for value in _values(each, name)]
            yield name, study.input_units.get(name, ""), _values(conditions, name), tested
    times = conditions.table.time
    asked = [times.max()] if study.axis == "time" else [times.min(), times.max()]
    ends = [end for each in experiments for end in each.table.time.agg(["min", "max"])]
    yield study.axis, study.time_unit, asked, [*ends, *([0.0] * (study.axis == "time"))]
    read = [end for each in experiments for end in each.table.observed.agg(["min", "max"])]
    starts = [each.nominal["initial"] for each in experiments if "initial" in each.inputs]
    yield REACHED, study.temperature_unit, reached, [*read, *starts]


def _written(experiment: Experiment, name: str) -> object:
    return dict(experiment.load.histories).get(name) or experiment.inputs[name]


def _values(experiment: Experiment, name: str) -> list[float]:
    """The input's nominal value or, of a history, its least and its greatest."""
    nominal = experiment.nominal
    if not isinstance(history := _written(experiment, name), History):
        return [nominal[name]]
    values, factors = (
        [nominal[slot] if isinstance(slot, str) else slot for slot in slots]
        for slots in (history.values, history.factors)
    )
    return (np.prod(factors) * np.array([min(values), max(values)])).tolist()
