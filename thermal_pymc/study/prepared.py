"""A study whose model is ready to give temperatures."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.models.design import make_design
from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.study import Study
from thermal_pymc.study.training import Bounds, Training


@dataclass(frozen=True, eq=False, repr=False)
class PreparedStudy:
    """What `prepare` returns. Every question takes one in place of a study.

    Attributes
    ----------
    models
        The model under each load: a solver on its mesh, a function, or a surrogate.
    trainings
        The runs behind each surrogate that the study fitted.
    bounds
        Where the surrogates hold, if they have been refitted about a posterior.
    first_models
        The models before that. They span the priors, so they give the nominal predictions.
    work
        Where a simulator's runs are kept.
    """

    study: Study
    models: Mapping[Load, ForwardModel]
    trainings: Mapping[Load, Training] = field(default_factory=dict)
    bounds: Bounds = field(default_factory=dict)
    first_models: Mapping[Load, ForwardModel] = field(default_factory=dict)
    work: Path = Path()

    def model_of(self, experiment: Experiment) -> ForwardModel:
        return self.models[experiment.load]

    @property
    def outlines(self) -> Mapping[Load, ForwardModel]:
        """The models that span the priors."""
        return self.first_models or self.models

    @property
    def surrogates(self) -> dict[Load, Surrogate]:
        emulators = {load: getattr(model, "emulator", None) for load, model in self.models.items()}
        return {load: each for load, each in emulators.items() if isinstance(each, Surrogate)}

    def nominal(self, experiment: Experiment, sensor: str, times: np.ndarray) -> np.ndarray:
        """What the sensor would show at the measured inputs and the prior means of the others."""
        model = self.outlines[experiment.load]
        return experiment.sensors[sensor].shown(model, experiment.nominal, times)[0]

    def baseline(self, experiment: Experiment, sensor: str) -> float | None:
        outline = self.outlines[experiment.load]
        return baseline_of(self.study, outline, experiment, sensor, experiment.nominal)

    def rows(self, experiment: Experiment, sensor: str) -> pd.DataFrame:
        """The sensor's readings that the model can be compared with."""
        return self._comparable[experiment.name, sensor][0]

    @property
    def unused_readings(self) -> int:
        """How many readings lie outside the times of a simulator's outputs."""
        return sum(count for _, count in self._comparable.values())

    def require_covered(self, experiment: Experiment) -> None:
        """Refuses times, after the test's start, that the model's outputs do not span."""
        for name, trace in experiment.traces.items():
            times = trace.time.to_numpy()
            is_needed = (times > 0) | (self.study.axis != "time")
            if (is_needed & ~covered(self.model_of(experiment), experiment, name, times)).any():
                raise InputError(span_fault(self.model_of(experiment), experiment, name))

    def with_model_error(self, experiment: Experiment) -> Experiment:
        """With a surrogate's error, over new draws of the priors, added to each sensor's noise."""
        model, sensors = self.model_of(experiment), dict(experiment.sensors)
        if experiment.load not in self.surrogates:
            return experiment
        # The runs are the points of seed 0, where a surrogate can hardly be wrong.
        inputs = make_design(experiment.inputs, 64, 1) if experiment.priors else experiment.inputs
        for name, sensor in sensors.items():
            times = experiment.traces[name].time.to_numpy()
            error = model.error(
                {key: np.asarray(inputs[key]) for key in model.inputs},
                np.array(sensor.depth),
                times[thinned(len(times), 200)],
            )
            assert error
            floor = float(np.sqrt(sensor.error.floor**2 + error.variance().mean()))
            sensors[name] = replace(sensor, error=replace(sensor.error, floor=floor))
        return replace(experiment, sensors=sensors)

    def __repr__(self) -> str:
        return repr(self.study).replace("<Study", "<PreparedStudy", 1)

    @cached_property
    def _comparable(self) -> dict[tuple[str, str], tuple[pd.DataFrame, int]]:
        """For each trace, the rows that are used, and how many lie outside the model's outputs."""
        found = {}
        for experiment in self.study.experiments:
            model = self.model_of(experiment)
            for name, rows in experiment.traces.items():
                sensor, times = experiment.sensors[name], rows.time.to_numpy()
                outputs = model.output_times(sensor.depth)
                is_begun = np.ones(len(times), bool)
                # Until a test starts, its readings say nothing of the model. A lone output, one
                # along a position and a trace that has negative times have no such start.
                has_start = outputs is None or (outputs[0] >= 0 and outputs[-1] > 0)
                if has_start and self.study.axis == "time" and not self.study.is_bare:
                    is_begun = times > sensor.delays[0]
                is_covered = covered(model, experiment, name, times)
                if is_begun.any() and not (is_begun & is_covered).any():
                    raise InputError(span_fault(model, experiment, name))
                unused = int((is_begun & ~is_covered).sum())
                found[experiment.name, name] = rows[is_begun & is_covered], unused
        return found


def covered(
    model: ForwardModel, experiment: Experiment, name: str, times: np.ndarray
) -> np.ndarray:
    """Which of a sensor's `times` the model's outputs span, whenever the test started."""
    sensor = experiment.sensors[name]
    if (outputs := model.output_times(sensor.depth)) is None:
        return np.ones(len(times), bool)
    if sensor.lag and outputs[0] > 0:
        raise InputError(
            f"{experiment.name!r}, sensor {name!r}: a lag needs the model's outputs from time 0, "
            f"but they start at {outputs[0]:g}; extend them"
        )
    least_delay, most_delay = sensor.delays
    slack = 1e-9 * np.abs(outputs).max()
    # Before an output at time zero, the model is at rest.
    is_at_rest = bool(sensor.start) and outputs[0] <= 0
    is_early = (times - most_delay < outputs[0] - slack) & (not is_at_rest)
    return ~is_early & (times - least_delay <= outputs[-1] + slack)


def span_fault(model: ForwardModel, experiment: Experiment, name: str) -> str:
    outputs, times = (
        model.output_times(experiment.sensors[name].depth),
        experiment.traces[name].time,
    )
    assert outputs is not None
    kind = "table of runs" if isinstance(model, Emulated) else "function"
    return (
        f"{experiment.name!r}, sensor {name!r}: its times are {times.min():g} to {times.max():g}, "
        f"but the outputs of the {kind} span only {outputs[0]:g} to {outputs[-1]:g}; check the "
        "unit of time, or extend them"
    )


def baseline_of(
    study: Study, model: ForwardModel, experiment: Experiment, sensor: str, inputs: Mapping
) -> float | None:
    """The temperature that the model's errors grow away from. None along a position.

    It is `initial` or, for a simulator without that input, where its trace at `inputs` begins.
    """
    if study.axis != "time":
        return None
    if "initial" in experiment.inputs:
        return experiment.sensors[sensor].error.origin
    place = experiment.sensors[sensor].depth
    times = model.output_times(place)
    if times is None or len(times) < 2:
        return 0.0
    [[first, second]] = model.evaluate(inputs, place, times[:2])
    at_zero = first - (second - first) * max(times[0], 0) / (times[1] - times[0])
    return float(np.nan_to_num(at_zero))
