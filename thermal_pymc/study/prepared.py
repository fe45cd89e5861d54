"""Making a study's model ready to evaluate: a mesh for a solver, and a surrogate where asked."""

import copy
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from loky import cpu_count

from thermal_pymc.data.outputs import stack
from thermal_pymc.data.runs import Runs
from thermal_pymc.data.traces import prepare_traces
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.design import make_design
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.graph_model import graph_model
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.progress import progress_bar
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.study import Study


def forward_model(study: Study) -> ForwardModel:
    """The study's model, ready for `.evaluate(inputs, depth, time)` and `.temperature(…)`."""
    return prepared(study).model


def prepared(study: Study, work: Path | None = None, progressbar: bool = True) -> Study:
    """A copy whose model can be evaluated. A simulator's runs are kept in `work`.

    A surrogate's held-out error is added to each sensor's noise.
    """
    if "prepared" not in study.built:
        ready = copy.copy(study)
        ready.model = study.model.resolved([each.case() for each in study.conditions])
        if isinstance(study.model, Simulator) or study.keys.model.surrogate:
            ready.model = _emulated(study, ready.model, work or study.folder, progressbar)
            ready.experiments = [_widened(each, ready.model) for each in study.experiments]
        study.built |= {"prepared": ready, "written": study}
    return study.built["prepared"]


def _emulated(study: Study, model: ForwardModel, work: Path, progressbar: bool) -> Emulated:
    from thermal_pymc.models.surrogates.fit import fit_surrogate

    keys, places = study.keys.model, _places(study)
    emulator: Emulator
    if isinstance(model, Simulator) and keys.kind == "pytensor":
        labels: Any = {"time": model.keys.times, "sensors": model.keys.sensors}
        emulator = graph_model(_function(model), _design_priors(study), **labels)
    else:
        if isinstance(model, Simulator):
            runs = model.table or _simulated(study, model, work, progressbar)
            runs = replace(runs, outputs=_on_its_clock(runs.outputs, model))
        else:
            runs = _solved(study, model, places, progressbar)
        study.built["failed_runs"] = runs.failed
        emulator = fit_surrogate(
            runs.inputs,
            runs.outputs,
            keys.surrogate or "gp",
            components=keys.components,
            progressbar=progressbar,
        )
    if len(emulator.layout.traces) == len(places) == 1:
        emulator = replace(emulator, layout=emulator.layout.renamed(next(iter(places))))
    for name in places:
        emulator.layout.times(name)  # names a sensor that the runs lack
    for experiment in study.conditions:
        for name in emulator.fixed:
            value = experiment.inputs[name]
            emulator.check_fixed(name, np.nan if isinstance(value, Prior) else value)
    return Emulated(model, emulator, places)


def _places(study: Study) -> dict[str, float]:
    places: dict[str, float] = {}
    for experiment in study.conditions:
        for name, sensor in experiment.sensors.items():
            if places.setdefault(name, sensor.depth) != sensor.place(experiment.inputs):
                raise InputError(f"with a surrogate, {name!r} needs one known depth; give it one")
    return places


def _design_priors(study: Study) -> dict[str, float | Prior]:
    """An input that differs between experiments is spread over all that they need."""
    priors: dict[str, float | Prior] = {}
    for name, spec in study.model.inputs.items():
        values = list(dict.fromkeys(each.inputs[name] for each in study.conditions))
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


def _solved(study: Study, model: ForwardModel, places: dict[str, float], progressbar: bool) -> Runs:
    design = make_design(_design_priors(study), study.keys.model.runs)
    times = np.unique(np.concatenate([each.readings.time.values for each in study.conditions]))
    times = np.union1d(times[thinned(len(times), 300)], times[:20])
    readings = np.repeat(list(places.values()), len(times)), np.tile(times, len(places))
    parts = []
    with (
        ThreadPoolExecutor(cpu_count()) as pool,
        progress_bar("Running the design", len(design), progressbar) as advance,
    ):
        batches = (design[start : start + 8] for start in range(0, len(design), 8))
        for part in pool.map(lambda batch: model.evaluate(batch, *readings), batches):
            parts.append(part.reshape(len(part), len(places), -1))
            advance(len(part))
    labels = {"sensor": list(places), "time": times}
    outputs = xr.DataArray(np.concatenate(parts), labels, ["run", *labels])
    solved = outputs.notnull().all(list(labels)).values
    return Runs(design[solved], outputs[solved], design[~solved].assign(reason="the solver failed"))


def _simulated(study: Study, model: Simulator, work: Path, progressbar: bool) -> Runs:
    from thermal_pymc.models.simulators.runner import Command, run_simulator

    keys, units = model.keys, (study.temperature_unit, study.time_unit)
    simulator = (
        Command(
            keys.command, keys.output_file, keys.template, keys.input_file, model.folder, *units
        )
        if keys.command and keys.output_file
        else _function(model)
    )
    return run_simulator(
        simulator,
        _design_priors(study),
        keys.runs,
        folder=work / "simulator-runs",
        time=keys.times,
        sensors=keys.sensors,
        timeout=keys.timeout,
        progressbar=progressbar,
    )


def _function(model: Simulator) -> Any:
    if not isinstance(model.keys.function, str):
        return model.keys.function
    file, name = model.files[-1].resolve(), model.keys.function.rpartition(":")[2]
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # as Python does for a script, so its own imports work
    try:
        names = runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"{file} fails to load: {error!r}; correct it") from error
    if name not in names:
        functions = [key for key, value in names.items() if callable(value)]
        raise InputError(f"{file} has no function {name!r}; {suggestion(name, functions)}")
    return names[name]


def _on_its_clock(outputs: Any, model: Simulator) -> Any:
    """A table's columns under the stated `times` and `sensors`, and runs aligned on the event."""
    keys = model.keys
    if model.table and keys.times:
        labels: Any = {"sensor": list(keys.sensors or ["output"]), "time": keys.times}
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


def _widened(experiment: Experiment, model: Emulated) -> Experiment:
    emulator, sensors = model.emulator, dict(experiment.sensors)
    if isinstance(emulator, Surrogate):
        _, sd = emulator.moments(emulator.design.to_numpy()[:64])
        for name, sensor in sensors.items():
            if sensor.error.is_stated:
                extra = np.mean(sd[:, emulator.layout.traces[name]] ** 2)
                floor = float(np.sqrt(sensor.error.floor**2 + extra))
                sensors[name] = replace(sensor, error=replace(sensor.error, floor=floor))
    return replace(experiment, sensors=sensors)


def require_comparable(study: Study, experiments: list[Experiment] | None = None) -> None:
    """Refuses readings that have no stated error, or that a prepared model cannot predict."""
    for experiment in experiments or study.experiments:
        for name, trace in experiment.traces.items():
            place = f"{experiment.name!r}, sensor {name!r}"
            if trace.observed.notna().any() and not experiment.sensors[name].error.is_stated:
                raise InputError(f"{place}: this question needs the sensor's `error`; state it")
            if isinstance(study.model, Emulated):
                start, end = study.model.emulator.layout.times(name)[[0, -1]]
                is_early = (trace.time > 0) & (trace.time < start)
                if is_early.any() or trace.time.max() > end + 1e-9 * abs(end):
                    raise InputError(
                        f"{place}: the model's outputs span only {start:g} to {end:g}; "
                        "extend them, or remove the readings outside"
                    )
