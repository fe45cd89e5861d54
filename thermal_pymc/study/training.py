"""The runs that a surrogate learns from: making them, adding to them and fitting them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from loky import cpu_count

from thermal_pymc.data.outputs import stack
from thermal_pymc.data.runs import Runs
from thermal_pymc.data.traces import prepare_traces
from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.simulators.runner import Outcome, collected, run_design
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.recorded import Recorded
from thermal_pymc.physics.features import distinct
from thermal_pymc.progress import progress_bar
from thermal_pymc.study.calling import callable_of
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.simulator import Simulator

# The least and the greatest value of each input that a surrogate is confined in.
Bounds = Mapping[str, tuple[float, float]]
Runner = Callable[[pd.DataFrame], list[Outcome]]


@dataclass(frozen=True, eq=False)
class Training:
    """Every run so far of one model under one load.

    Attributes
    ----------
    original
        The model that is run.
    places
        The place of each sensor.
    priors
        What the first design spanned: each input's value or prior.
    runner, budget
        Makes more runs, up to that many in all. A table of runs has no runner.
    design, outcomes
        The inputs and the outcome of each run that the runner has made.
    """

    original: ForwardModel
    places: Mapping[str, float]
    priors: Mapping[str, float | Prior]
    kind: str
    components: int | None
    progressbar: bool
    runner: Runner | None = None
    budget: int = 0
    design: pd.DataFrame = field(default_factory=pd.DataFrame)
    outcomes: Sequence[Outcome] = ()

    @property
    def spare(self) -> int:
        return self.budget - len(self.design)

    @cached_property
    def runs(self) -> Runs:
        """Those that finished, on the experiments' clock."""
        if not isinstance(model := self.original, Simulator):
            return collected(self.design, self.outcomes, None)
        runs = model.table or collected(self.design, self.outcomes, model.times)
        return replace(runs, outputs=_on_its_clock(runs.outputs, model))

    def extended(self, design: pd.DataFrame) -> Self:
        """With those runs made and added."""
        assert self.runner
        design = design[list(self.original.inputs)].astype(float)
        whole = pd.concat([self.design, design], ignore_index=True) if self.outcomes else design
        more = replace(self, design=whole, outcomes=[*self.outcomes, *self.runner(design)])
        with warnings.catch_warnings():
            if self.outcomes:  # the calibration says once how many failed in all
                warnings.filterwarnings("ignore", r"\d+ of \d+ runs failed")
            _ = more.runs
        return more

    def solved_again(self, finer: Conduction, conditions: Sequence[Experiment]) -> Self:
        """The same runs of a built-in model, made afresh on a `finer` mesh."""
        runner = solver_runner(finer, conditions, self.progressbar)
        return replace(self, original=finer, runner=runner, outcomes=()).extended(self.design)

    def is_within(self, bounds: Bounds) -> np.ndarray:
        """Which of `runs` lie inside `bounds`."""
        inside = np.ones(len(self.runs.inputs), bool)
        for name in bounds.keys() & set(self.runs.inputs):
            inside &= self.runs.inputs[name].between(*bounds[name]).to_numpy()
        return inside

    def surrogate(self, bounds: Bounds) -> Emulated:
        """Fitted to the runs inside `bounds`."""
        from thermal_pymc.models.surrogates.fit import fit_surrogate

        inputs, outputs = self.runs
        if bounds:
            inside = self.is_within(bounds)
            inputs, outputs = inputs[inside], outputs[inside]
        options: Any = {"components": self.components, "progressbar": self.progressbar}
        with warnings.catch_warnings():
            if self.runner:  # the study itself states which inputs are known
                warnings.filterwarnings("ignore", "inputs that never vary")
            emulator = fit_surrogate(inputs, outputs, self.kind, **options)
        return emulated(emulator, self.places, self.original)

    def recorded(self) -> Emulated:
        """The runs themselves, as a model that answers only at their inputs."""
        return emulated(Recorded.of(self.runs), self.places, self.original)


def emulated(emulator: Emulator, places: Mapping[str, float], original: ForwardModel) -> Emulated:
    """A model with one output serves one sensor, whatever that is called."""
    traces = emulator.layout.traces
    if len(traces) == len(places) == 1:
        emulator = replace(emulator, layout=emulator.layout.renamed(next(iter(places))))
    for name in places:
        emulator.layout.times(name)  # names a sensor that the runs lack
    if original.sensors is not None:
        # A prediction may ask for an output that no experiment read.
        named = enumerate(original.sensors)
        places = {name: float(index) for index, name in named if name in traces} | dict(places)
    return Emulated(emulator, places, original)


def places_of(conditions: Sequence[Experiment]) -> dict[str, float]:
    places: dict[str, float] = {}
    for experiment in conditions:
        for name, sensor in experiment.sensors.items():
            if places.setdefault(name, sensor.depth) != sensor.place(experiment.inputs):
                raise InputError(f"with a surrogate, {name!r} needs one known depth; give it one")
    return places


def design_priors(
    model: ForwardModel, conditions: Sequence[Experiment]
) -> dict[str, float | Prior]:
    """An input that differs between experiments is spread over all that they need."""
    priors: dict[str, float | Prior] = {}
    for name, spec in model.inputs.items():
        values = list(dict.fromkeys(each.inputs[name] for each in conditions))
        if len(values) == 1:
            priors[name] = values[0]
            continue
        ends = np.hstack(
            [v.at_scores(np.array([-3, 3])) if isinstance(v, Prior) else v for v in values]
        )
        margin = 0.05 * np.ptp(ends)
        lower = max(ends.min() - margin, (ends.min() + spec.lower) / 2)
        priors[name] = Prior("Uniform", (("lower", lower), ("upper", ends.max() + margin)))
    return priors


def simulator_runner(model: Simulator, work: Path, progressbar: bool, times: Any = None) -> Runner:
    """Each run has a process of its own, and is kept in `work`."""
    return partial(
        run_design,
        callable_of(model, times),
        folder=work / "simulator-runs",
        time=model.times if times is None else times,
        sensors=model.keys.sensors,
        timeout=model.keys.timeout,
        progressbar=progressbar,
    )


def solver_runner(
    model: ForwardModel, conditions: Sequence[Experiment], progressbar: bool
) -> Runner:
    """Runs of a built-in model, at up to 300 of the experiments' times and through each pulse."""
    places = places_of(conditions)
    times = np.unique(np.concatenate([each.readings.time.values for each in conditions]))
    times = np.union1d(times[thinned(len(times), 300)], times[:20])
    sensors = [sensor for each in conditions for sensor in each.sensors.values()]
    if any(sensor.lag or sensor.start for sensor in sensors):
        end = times[-1] - min(sensor.delays[0] for sensor in sensors)
        times = np.union1d(times[times > 0], end * np.linspace(0, 1, 101) ** 2)
    if isinstance(model, Conduction) and len(model.features.corners):
        # A surrogate is straight between its outputs, so they must follow what the histories do.
        times = distinct(np.union1d(times, model.with_finer_steps().steps), times[-1])
    readings = np.repeat(list(places.values()), len(times)), np.tile(times, len(places))

    def run(design: pd.DataFrame) -> list[Outcome]:
        outcomes: list[Outcome] = []
        with (
            ThreadPoolExecutor(cpu_count()) as pool,
            progress_bar("Running the design", len(design), progressbar) as advance,
        ):
            batches = (design[start : start + 8] for start in range(0, len(design), 8))
            for batch in pool.map(lambda rows: model.evaluate(rows, *readings), batches):
                for values in batch.reshape(len(batch), len(places), -1):
                    traces = pd.DataFrame(values.T, times, list(places))
                    outcomes.append(traces if np.isfinite(values).all() else "the solver failed")
                advance(len(batch))
        return outcomes

    return run


def _on_its_clock(outputs: Any, model: Simulator) -> Any:
    """A table's columns under the stated `times` and `sensors`, and runs aligned on the event."""
    keys = model.keys
    if model.table and model.times:
        labels: Any = {"sensor": list(keys.sensors or ["output"]), "time": model.times}
        matrix, shape = stack(outputs)[0], tuple(map(len, labels.values()))
        if matrix.shape[1] != np.prod(shape):
            raise InputError(f"a run has {matrix.shape[1]} outputs, not sensors × times {shape}")
        outputs = xr.DataArray(matrix.reshape(-1, *shape), labels, ["run", *labels])
    if keys.align is None:
        return outputs
    matrix, layout = stack(outputs)
    layout = layout.renamed(keys.align.sensor) if len(layout.traces) == 1 else layout
    traces = {
        f"run {number}": pd.DataFrame(
            {name: pd.Series(row[at], layout.times(name)) for name, at in layout.traces.items()}
        )
        for number, row in enumerate(matrix, start=1)
    }
    return prepare_traces(traces, align=(keys.align.sensor, keys.align.level), find_dead=False)
