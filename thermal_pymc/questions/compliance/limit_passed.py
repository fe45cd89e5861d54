"""Readings that themselves pass a limit, less whatever their test was harsher by.

Every reading counts, fitted or held out, and so does a spike that was left out without the user's
say. Nothing is binned, since a short excursion is just what a limit is about.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.questions.calibration.checks.doubt import in_unit, rare_score
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.simulation import meshed_for, typical_of
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.prepared import covered
from thermal_pymc.study.requirement import Requirement
from thermal_pymc.study.simulator import Simulator

# How often noise alone would carry some reading over a limit that the specimen only just keeps.
_BY_NOISE = 0.02
_WITHIN_REACH = 5.0  # in sd of the noise; readings further from the limit are no trials of it
# A run of readings needs to pass by less. Noise may be correlated, so no run counts as longer.
_RUNS = (1, 5, 15)
# A harsher test may also be off by this many sd of the model's error in its extra rise.
_MODEL_ERRORS = 3.0
_DRAWS, _MOST_TIMES, _DEPTHS = 200, 400, 9


class _Passing(NamedTuple):
    """A sensor's furthest reading past a limit, and `by` how much it surely passed."""

    by: float
    experiment: str
    sensor: str
    time: float
    observed: float
    line: int | None
    harsher_by: float | None = None  # None in the requirement's very conditions


def limits_passed(calibration: Calibration, requirement: Requirement) -> list[str]:
    """For each limit that a larger share of like specimens passed than the requirement allows."""
    search, clauses = _Search(calibration, requirement), []
    for side in requirement.sides:
        alike: dict[Hashable, list[_Passing | None]] = defaultdict(list)
        for index, each in enumerate(calibration.study.experiments):
            if passings := list(search.passings(index, side)):
                furthest = max(filter(None, passings), default=None)
                alike[each.load, *each.inputs.items()].append(furthest)
        for specimens in alike.values():
            passed = [each for each in specimens if each]
            if len(passed) > (requirement.probability or 1) * len(specimens):
                clauses.append(
                    _in_words(calibration, max(passed), side, len(passed), len(specimens))
                )
                break
    return clauses


class _Search:
    def __init__(self, calibration: Calibration, requirement: Requirement) -> None:
        self._campaign, self._requirement = calibration.campaign, requirement
        self._conditions, self._draws = requirement.conditions, calibration.thinned(_DRAWS)

    def passings(self, index: int, side: int) -> Iterator[_Passing | None]:
        """One for each sensor that read at the requirement's place and time. None if it kept in."""
        experiment = self._campaign.study.experiments[index]
        for name in experiment.traces:
            if not self._is_at_the_place(experiment, name):
                continue
            if (rows := self._rows(experiment, name)).empty:
                continue
            passing = self._passing(experiment, name, rows, side)
            if passing and not self._is_in_same_conditions(experiment, rows):
                excess = self._harsher_by(index, name, rows.time.to_numpy(), side)
                passing = self._passing(experiment, name, rows, side, excess)
            yield passing

    def _is_at_the_place(self, experiment: Experiment, name: str) -> bool:
        sensor = experiment.sensors[name]
        return self._requirement.is_anywhere or any(
            np.isclose(sensor.depth, asked.depth)
            or (asked.depth_input is not None and asked.depth_input == sensor.depth_input)
            for asked in self._conditions.sensors.values()
        )

    def _is_in_same_conditions(self, experiment: Experiment, rows: pd.DataFrame) -> bool:
        conditions, names = self._conditions, self._campaign.prepared.model_of(experiment).inputs
        if experiment.load != conditions.load or rows.time.max() < self._requirement.window[0]:
            return False
        here, there = experiment.nominal, conditions.nominal
        return all(np.isclose(here[name], there[name], 1e-6, 0) for name in names)

    def _rows(self, experiment: Experiment, name: str) -> pd.DataFrame:
        """`time`, `observed` and a spike's `line`, within the window and at its ends.

        A trace that stops short of the window gives its last reading.
        """
        (start, end), left_out = self._requirement.window, experiment.left_out
        has_time = self._campaign.study.axis == "time"
        trace = experiment.traces[name].sort_values("time")
        times, values = trace.time.to_numpy(), trace.observed.to_numpy()
        if has_time and 0 < times[-1] < start:
            return pd.DataFrame({"time": times[-1:], "observed": values[-1:], "line": np.nan})
        ends = [t for t in {start, end} if times[0] < t < times[-1] and t not in times]
        spikes = left_out[(left_out.sensor == name) & (left_out.reason == "spike")]
        rows = pd.DataFrame(
            {
                "time": np.r_[times, ends, spikes.time],
                "observed": np.r_[values, np.interp(ends, times, values), spikes.observed],
                "line": np.r_[np.full(len(times) + len(ends), np.nan), spikes.line],
            }
        )
        is_within = rows.time.between(start, end) & ((rows.time > 0) | (not has_time))
        return rows[is_within].sort_values("time")

    def _passing(
        self,
        experiment: Experiment,
        name: str,
        rows: pd.DataFrame,
        side: int,
        harsher_by: float | None = None,
    ) -> _Passing | None:
        """The median of a run of n readings has √(π / 2n) of one reading's noise."""
        times, values = rows.time.to_numpy(), rows.observed.to_numpy()
        limit = float(self._requirement.limit_on(np.array(side))) + side * (harsher_by or 0.0)
        if (beyond := side * (values - limit)).max() <= 0:
            return None
        at_the_limit = np.full(len(times), limit)
        noise = self._campaign.covariance.noise_sd(
            experiment, name, self._draws, times, at_the_limit
        )
        noise = np.median(np.atleast_2d(noise), 0)
        allowance = noise * rare_score(np.sum(beyond > -_WITHIN_REACH * noise), _BY_NOISE)
        by = max(
            np.max(medians - allowance * min(np.pi / (2 * run), 1) ** 0.5)
            for run in _RUNS
            if run <= len(beyond)
            for medians in [median_filter(beyond, run, mode="constant", cval=beyond.min())]
        )
        if not by > 0:
            return None
        furthest = rows.iloc[beyond.argmax()]
        line = None if np.isnan(furthest.line) else int(furthest.line)
        return _Passing(
            by, experiment.name, name, furthest.time, furthest.observed, line, harsher_by
        )

    def _harsher_by(self, index: int, name: str, times: np.ndarray, side: int) -> float:
        """How much further the model takes this specimen in its test than in the requirement's.

        It is zero for a milder test, and infinite for one that cannot be compared.
        """
        campaign, conditions = self._campaign, self._conditions
        experiment = campaign.study.experiments[index]
        tested, sensor = campaign.prepared.outlines[experiment.load], experiment.sensors[name]
        times = times[covered(tested, experiment, name, times)]
        if (model := self._design_model) is None or not len(times):
            return np.inf
        specimen = typical_of(campaign.inputs_of(index, self._draws))
        inputs = self._design_inputs | {
            key: specimen[key]
            for key, prior in conditions.priors.items()
            if prior == experiment.inputs.get(key)
        }
        places = [each.place(inputs) for each in conditions.sensors.values()]
        if self._requirement.is_anywhere:
            deepest = model.deepest(inputs)
            places = [*np.linspace(0, deepest, _DEPTHS), min(sensor.depth, deepest)]
        if self._requirement.joints or (self._requirement.is_anywhere and isinstance(model, Wall)):
            grid = Grid.of(self._requirement, model)
            places = [*places, *grid.places(inputs, grid.spots)[0]]
        asked = np.unique(conditions.table.time)
        design = model.evaluate(inputs, np.repeat(places, len(asked)), np.tile(asked, len(places)))
        test = sensor.shown(tested, specimen, times[thinned(len(times), _MOST_TIMES)])
        # A simulator gives nothing before its first output.
        design, test = design[np.isfinite(design)], test[np.isfinite(test)]
        if not (design.size and test.size):
            return np.inf
        excess = np.max(side * test) - np.max(side * design)
        baseline = campaign.prepared.baseline(experiment, name)
        rise = np.ptp(design) if baseline is None else np.abs(design - baseline).max()
        if excess <= 0:
            return 0.0
        in_design, in_test = (
            np.median(campaign.covariance.discrepancy_sd(self._draws, name, each))
            for each in (rise, rise + excess)
        )
        return float(excess + _MODEL_ERRORS * (in_test - in_design))

    @cached_property
    def _design_inputs(self) -> dict[str, float]:
        inputs, conditions = self._conditions.nominal, self._conditions
        for name, value in conditions.inputs.items():
            if (
                isinstance(value, Prior)
                and name in self._campaign.stated
                and name not in conditions.own
            ):
                inputs[name] = float(np.median(self._draws[name]))
        return inputs

    @cached_property
    def _design_model(self) -> ForwardModel | None:
        """None for a simulator that the calibration never ran under the requirement's load."""
        prepared, conditions = self._campaign.prepared, self._conditions
        model = prepared.study.model.under(conditions.load)
        if isinstance(model, Simulator):
            return prepared.outlines.get(conditions.load)
        return meshed_for(model, conditions, [self._design_inputs])


def _in_words(calibration: Calibration, worst: _Passing, side: int, passed: int, count: int) -> str:
    study = calibration.study
    limit = "over the limit" if side > 0 else "under the lower limit"
    conditions = "these very conditions" if worst.harsher_by is None else "conditions no harsher"
    if worst.harsher_by:
        excess = in_unit(worst.harsher_by, study.temperature_unit, 2)
        conditions = f"a test whose harsher conditions explain only {excess} of that"
    words = (
        f"{worst.sensor!r} in {worst.experiment!r} read "
        f"{in_unit(worst.observed, study.temperature_unit, 4)} at "
        f"{in_unit(worst.time, study.time_unit, 5)}, {limit}, in {conditions}"
    )
    if passed > 1:
        words += f" ({passed} of the {count} specimens tested so passed it)"
    if worst.line is not None:
        words += (
            f"; line {worst.line} was left out of the fit as a spike, so `exclude` it if you know "
            "that it was the sensor's fault"
        )
    return words
