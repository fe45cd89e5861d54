"""Making a study's model ready: a mesh for a solver, and a surrogate where one is needed."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.models.design import make_design
from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.graph_model import graph_model
from thermal_pymc.study import calling, grid, training
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.meshing import first_meshed
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.study import Study
from thermal_pymc.study.training import Training

_FEWEST_RUNS, _PILOT_RUNS = 8, 6
# Of the budget. A calibration spends the rest where its posterior turns out to lie.
_FIRST_SHARE = 0.4
# A calibration evaluates its likelihood some 15,000 times, which then takes a minute and a half.
_MOST_SECONDS = 0.006
_CALLS_FOR_A_SPECIMEN = 5  # to integrate out unknowns of its own


def prepare(
    study: Study | PreparedStudy,
    *,
    work: str | PathLike[str] | None = None,
    progressbar: bool = True,
) -> PreparedStudy:
    """Make a study's model ready to evaluate, once for all the questions that you then ask.

    Every question does this for itself. Doing it first saves repeating a mesh or a surrogate.

    Parameters
    ----------
    study : Study
    work : path, optional
        Where `simulator-runs` is kept. By default it is the study's folder.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    PreparedStudy
        Any function that takes a study takes this in its place.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> ready = tp.prepare(tp.load_study(tp.copy_example("sandia-2005", "my-study")))
    >>> len(tp.validate(ready, random_seed=0))
    6
    """
    if isinstance(study, PreparedStudy):
        return study
    will_refine = "calibration" in study.questions or bool(study.requirement)
    return prepare_for(study, will_refine, work, progressbar)


def prepare_for(
    study: Study, will_refine: bool, work: str | PathLike[str] | None, progressbar: bool
) -> PreparedStudy:
    """If a calibration `will_refine` its surrogates, their first design leaves it runs to spend."""
    for caution in study.cautions:
        warnings.warn(caution, stacklevel=3)
    work = study.folder if work is None else Path(work)
    by_load: dict[Load, list[Experiment]] = {}
    for experiment in study.conditions:
        by_load.setdefault(experiment.load, []).append(experiment)
    budget = max(study.keys.model.runs // len(by_load), _FEWEST_RUNS)
    models, trainings = {}, {}
    kind = study.surrogate_kind or _surrogate_if_slow(study, by_load, work, progressbar)
    for load, conditions in by_load.items():
        model = study.model.under(load)
        if kind is None:
            models[load] = direct_model(model, conditions)
            continue
        trained = untrained(study, model, conditions, work, progressbar, kind)
        if trained.runner:
            varied = sum(isinstance(value, Prior) for value in trained.priors.values())
            first = max(round(_FIRST_SHARE * budget), _FEWEST_RUNS, 3 * varied)
            count = min(first, budget) if will_refine else budget
            trained = replace(trained, budget=budget).extended(make_design(trained.priors, count))
        trainings[load], models[load] = trained, trained.surrogate({})
        _check_fixed_inputs(models[load], conditions)
    return PreparedStudy(study, models, trainings, work=work)


def forward_model(
    study: Study | PreparedStudy, experiment: int | str | None = None
) -> ForwardModel:
    """A study's model, ready to evaluate.

    Parameters
    ----------
    study : Study
    experiment : int or str, optional
        Whose histories the model is to have. It matters only if experiments differ in those.

    Returns
    -------
    ForwardModel
        `evaluate(inputs, depth, time)` gives numbers, and `temperature(…)` the same as a graph.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> tp.forward_model(study).evaluate(study.experiments[1].nominal, 0.0, [100]).round(1)
    array([[91.]])
    """
    prepared = study if isinstance(study, PreparedStudy) else prepare_for(study, False, None, True)
    if experiment is not None:
        return prepared.model_of(prepared.study.experiment(experiment))
    if len(prepared.models) > 1:
        raise InputError("the experiments have different histories; choose one with experiment=")
    return next(iter(prepared.models.values()))


def direct_model(
    model: ForwardModel, conditions: Sequence[Experiment], times: Any = None
) -> ForwardModel:
    """The model itself, made ready for `conditions`. `times` replace a function's stated ones."""
    if not isinstance(model, Simulator):
        return first_meshed(model, conditions)
    cases = [each.case() for each in conditions]
    priors = training.design_priors(model, conditions)
    if model.keys.kind == "pytensor":
        labels: Any = {"time": model.times, "sensors": model.keys.sensors}
        graph = graph_model(calling.callable_of(model), priors, **labels)
        return training.emulated(graph, training.places_of(conditions), model)
    calling.check_uses(model, priors)
    function, trials = calling.called(model, priors, times), _trials(priors, 16)
    if not calling.repeats_itself(function, trials):
        raise InputError(
            "two calls of the simulator with the same inputs differ, so it cannot be called "
            'directly; fix its seed, or remove surrogate = "none" to have its scatter learnt'
        )
    if function.times is not None and calling.takes_times(model):
        points = grid.with_needed(function.times, conditions, model.axis[0] == "time")
        if len(points) > len(np.unique(function.times)):
            finer = calling.called(model, priors, points)
            tried = [cases[0].inputs, *trials[:4].to_dict("records")]
            function = finer if grid.keeps_its_outputs(function, finer, tried) else function
    return function.resolved([*cases, replace(cases[0], inputs=trials.iloc[0].to_dict())])


def untrained(
    study: Study,
    model: ForwardModel,
    conditions: Sequence[Experiment],
    work: Path,
    progressbar: bool,
    kind: str,
) -> Training:
    """Ready to run `model` for `conditions`, with no run made yet."""
    priors, runner = training.design_priors(model, conditions), None
    if not isinstance(model, Simulator):
        model = first_meshed(model, conditions)
        runner = training.solver_runner(model, conditions, progressbar)
    elif model.table is None:
        calling.check_uses(model, priors)
        runner = training.simulator_runner(model, work, progressbar)
    places, components = training.places_of(conditions), study.keys.model.components
    return Training(model, places, priors, kind, components, progressbar, runner)


def _surrogate_if_slow(
    study: Study, by_load: dict[Load, list[Experiment]], work: Path, progressbar: bool
) -> str | None:
    """A Python function is called directly if it is quick, survives its calls and repeats itself.

    The runs that show this are the first of the design, so none is wasted if it is slow.
    """
    if study.keys.model.kind != "python" or study.keys.model.surrogate == "none":
        return None
    load, conditions = next(iter(by_load.items()))
    model = study.model.under(load)
    assert isinstance(model, Simulator)
    priors = training.design_priors(model, conditions)
    design = _trials(priors, _PILOT_RUNS)
    outcomes = training.simulator_runner(model, work, progressbar)(design)
    seconds = [each.attrs["seconds"] for each in outcomes if isinstance(each, pd.DataFrame)]
    has_crashed = any(str(each).startswith("its process died") for each in outcomes)
    distinct = {(each.load, *each.inputs.items()): each for each in study.experiments}
    are_several = len(study.experiments) > 1
    calls = len(distinct) + _CALLS_FOR_A_SPECIMEN * are_several * sum(
        bool(each.own) for each in study.experiments
    )
    if has_crashed or not seconds or not max(calls, 1) * np.median(seconds) < _MOST_SECONDS:
        return "gp"
    return None if calling.repeats_itself(calling.called(model, priors), design) else "gp"


def _trials(priors: dict[str, float | Prior], count: int) -> pd.DataFrame:
    is_varied = any(isinstance(value, Prior) for value in priors.values())
    return make_design(priors, count) if is_varied else pd.DataFrame([priors])


def _check_fixed_inputs(model: ForwardModel, conditions: Sequence[Experiment]) -> None:
    assert isinstance(model, Emulated)
    for experiment in conditions:
        for name in model.emulator.fixed:
            value = experiment.inputs[name]
            model.emulator.check_fixed(name, np.nan if isinstance(value, Prior) else value)
