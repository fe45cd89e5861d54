"""How far conditions that are predicted lie outside those that were tested."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.recorded import Recorded
from thermal_pymc.physics.description import History
from thermal_pymc.questions.simulation import typical_of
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


def temperatures_reached(
    study: Study, model: ForwardModel, conditions: Experiment, inputs: Mapping[str, Any]
) -> list[float]:
    """The coldest and the hottest that any sensor gets, on the way to the last time asked.

    A cool place, or a cool end, still depends on how the model behaves where it was hot.
    """
    asked, tests = conditions.table.time.to_numpy(), _fitted(study)
    if not tests:
        return []
    typical = typical_of(inputs)
    # Recorded runs answer only at their own inputs.
    is_recorded = isinstance(model, Emulated) and isinstance(model.emulator, Recorded)
    cases = inputs if is_recorded else typical
    places = {sensor.place(typical) for sensor in conditions.sensors.values()}
    for experiment, rows in tests:
        places |= {experiment.sensors[name].depth for name in rows.sensor.unique()}
    places = {min(place, model.deepest(typical)) for place in places}
    if isinstance(model, Emulated):
        places &= set(model.places.values())
    # Without an `initial`, nothing says what the tests went through before their first reading.
    start = 0.0 if "initial" in conditions.inputs else min(rows.time.min() for _, rows in tests)
    times = {}
    for place in places:
        fine = model.fine_times(place, max(asked.max(), 1e-9))
        before = fine[(fine >= start) & (fine <= asked.max()) & (study.axis == "time")]
        times[place] = np.union1d(before, asked.clip(fine.min(), fine.max()))
    at = np.repeat(list(times), [len(each) for each in times.values()])
    traces = model.evaluate(cases, at, np.concatenate(list(times.values())))
    means = np.ma.masked_invalid(traces).mean(0).compressed()
    return [float(means.min()), float(means.max())] if len(means) else []


def _fitted(study: Study) -> list[tuple[Experiment, pd.DataFrame]]:
    """The tests, with their fitted readings. What is held out informs nothing."""
    tables = ((each, each.table[~each.held_out]) for each in study.experiments)
    return [(each, rows) for each, rows in tables if len(rows)]


def _compared(
    study: Study, conditions: Experiment, reached: Sequence[float]
) -> Iterator[tuple[str, str, Sequence[float], Sequence[float]]]:
    """Each quantity's name and unit, its values here, and its values in the tests."""
    if not (tests := _fitted(study)):
        return
    times = conditions.table.time
    last = max(rows.time.max() for _, rows in tests)
    for name in study.model.inputs:
        written = _written(conditions, name)
        # The same history may go on to values that the fitted part of a test never met.
        goes_further = isinstance(written, History) and times.max() > last
        if goes_further or any(_written(each, name) != written for each, _ in tests):
            tested = [v for each, rows in tests for v in _values(each, name, rows.time.max())]
            here = _values(conditions, name, times.max())
            yield name, study.input_units.get(name, ""), here, tested
    asked = [times.max()] if study.axis == "time" else [times.min(), times.max()]
    ends = [end for _, rows in tests for end in rows.time.agg(["min", "max"])]
    yield study.axis, study.time_unit, asked, [*ends, *([0.0] * (study.axis == "time"))]
    read = [end for _, rows in tests for end in rows.observed.agg(["min", "max"])]
    starts = [each.nominal["initial"] for each, _ in tests if "initial" in each.inputs]
    if len(reached):
        yield REACHED, study.temperature_unit, reached, [*read, *starts]


def _written(experiment: Experiment, name: str) -> object:
    return dict(experiment.load.histories).get(name) or experiment.inputs[name]


def _values(experiment: Experiment, name: str, end: float) -> list[float]:
    """The input's nominal value or, of a history, its least and its greatest up to `end`."""
    nominal = experiment.nominal
    if not isinstance(history := _written(experiment, name), History):
        return [nominal[name]]
    values, factors = (
        np.array([nominal[slot] if isinstance(slot, str) else slot for slot in slots])
        for slots in (history.values, history.factors)
    )
    # A jump at the very end has had no effect yet.
    at_end = np.interp(np.nextafter(end, -np.inf), history.times, values)
    met = np.append(values[np.array(history.times) < end], at_end)
    return (np.prod(factors) * np.array([met.min(), met.max()])).tolist()
