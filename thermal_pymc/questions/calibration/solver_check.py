"""A solver that answers for itself: checked at the posterior, and refined there if it errs.

The first mesh suits the priors, and a tolerance that knows nothing of the noise. The posterior may
lie far from them, and precise readings of a large rise need a finer mesh anyway. A simulator's
outputs are interpolated, which is checked too, but only its user can give more of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thermal_pymc.inference.results.stack import Result
from thermal_pymc.models.builtin.checks import LEAST_RISE
from thermal_pymc.models.builtin.conduction import RICHARDSON, Conduction
from thermal_pymc.models.interface import Case, ForwardModel, Load
from thermal_pymc.networks.campaign import Campaign, calibration_campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.influence import WORTH_REFINING, Tally, responses
from thermal_pymc.questions.calibration.sampling import thinned_draws
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.meshing import whole_case
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.sensor import shown

DRAWS = 2000
_MOST_REFINEMENTS = 3
_AIM = 0.08  # the influence that a refinement aims for
# A solve costs about 1 / tolerance, so one finer than this would take hours to sample.
_LEAST_TOLERANCE = 1e-5
# A mesh comes out with about this share of the error that its tolerance allows.
_USUAL_SHARE = 0.7
# The solver is tried at the few most unlike of so many draws, which lie about 2 sd out.
_TRIED, _CANDIDATES = 3, 32


class Trial(NamedTuple):
    """The largest error in a `case`'s readings, in degrees and in the study's tolerances."""

    load: Load
    case: Case
    is_mean: bool
    degrees: float
    tolerances: float


class SolverCheck(NamedTuple):
    """What a mesh, or interpolating outputs, does at the posterior's mean and at some of its draws.

    Attributes
    ----------
    influence
        By how many standard deviations it moves the posterior, at the worst of them.
    trials
        One for each experiment at each of them, but for draws at which the solver fails.
    """

    influence: float
    trials: list[Trial]

    @property
    def error(self) -> float:
        """The largest error in any reading, in degrees."""
        return float(np.max([0.0, *(trial.degrees for trial in self.trials)]))

    @property
    def tolerances(self) -> float:
        """The same over what the study's `tolerance` allows. It is zero if there is no mesh."""
        return float(np.max([0.0, *(trial.tolerances for trial in self.trials)]))


# The last check of each campaign, with its draws. The result asks again for the one that passed.
_LATEST: WeakKeyDictionary[Campaign, tuple[Draws, SolverCheck]] = WeakKeyDictionary()


def refined(
    prepared: PreparedStudy,
    sample: Callable[[Campaign, int], Result],
    campaign_of: Callable[[PreparedStudy], Campaign] = calibration_campaign,
) -> tuple[Campaign, Result]:
    """`sample` is given each campaign in turn, with the number of refinements so far."""
    for count in range(_MOST_REFINEMENTS + 1):
        idata = sample(campaign := campaign_of(prepared), count)
        if count == _MOST_REFINEMENTS or not isinstance(prepared.study.model, Conduction):
            break
        check = checked(campaign, thinned_draws(campaign, idata, DRAWS))
        if check.influence <= WORTH_REFINING and check.tolerances <= 1:
            break
        if not (finer := finer_solvers(campaign, check)):
            break
        prepared = replace(prepared, models={**prepared.models, **finer})
    return campaign, idata


def checked(campaign: Campaign, draws: Draws) -> SolverCheck:
    """The check of the posterior that `draws` come from."""
    if campaign in _LATEST:
        earlier, check = _LATEST[campaign]
        if all(np.array_equal(values, earlier.get(name, ())) for name, values in draws.items()):
            return check
    experiments = campaign.study.experiments
    tried = [_inputs_to_try(campaign.inputs_of(i, draws)) for i in range(len(experiments))]
    trials = [
        trial
        for experiment, inputs in zip(experiments, tried, strict=True)
        for trial in _trials(campaign, experiment, inputs)
    ]
    check = SolverCheck(_influence(campaign, draws, tried), trials)
    _LATEST[campaign] = draws, check
    return check


def finer_solvers(campaign: Campaign, check: SolverCheck) -> dict[Load, Conduction]:
    """For each load whose solver can be bettered, one that suits the posterior.

    It is meshed for the means and for the draw that erred most. The conditions that have no
    readings keep the mesh that they need, too.
    """
    study, solvers = campaign.study, {}
    for load, model in campaign.prepared.models.items():
        trials = [trial for trial in check.trials if trial.load == load]
        if not (trials and (solver := _solver_of(model))):
            continue
        worst = max(trials, key=lambda trial: trial.tolerances)
        tested = [trial.case for trial in trials if trial.is_mean or trial is worst]
        untested = study.conditions[len(study.experiments) :]
        error, tolerance = solver.relative_error(tested), solver.tolerance
        if solver is model and check.influence > WORTH_REFINING:
            wanted = error * _AIM / check.influence / _USUAL_SHARE
            tolerance = min(max(wanted, _LEAST_TOLERANCE), tolerance)
        elif not worst.tolerances > 1:
            continue
        first = study.model.under(load)
        assert isinstance(first, Conduction)
        finer = replace(first, tolerance=tolerance).resolved(
            tested + [whole_case(each) for each in untested if each.load == load],
            [trial.case for trial in trials if not (trial.is_mean or trial is worst)],
        )
        if finer.relative_error(tested) < max(0.8 * error, min(error, tolerance)):
            solvers[load] = finer
    return solvers


def _inputs_to_try(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each input's mean, followed by its values at the draws that are farthest from all before."""
    columns = np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, inputs.values())))
    points = np.vstack([columns.mean(0), columns[thinned(len(columns), _CANDIDATES)]])
    spreads = np.where(np.ptp(columns, axis=0) > 0, columns.std(0), np.inf)
    distances = np.linalg.norm((points[:, None] - points) / spreads, axis=-1)  # points × points
    picks = [0]
    for _ in range(_TRIED):
        picks.append(int(distances[picks].min(0).argmax()))
    # An input that is known keeps its very value, which a mean of copies need not have.
    chosen = np.where(np.isfinite(spreads), points[picks], columns[0])
    return dict(zip(inputs, chosen.T, strict=True))


def _solver_of(model: ForwardModel) -> Conduction | None:
    """The model itself if it has a mesh, or the one that a surrogate was fitted to."""
    solver = getattr(model, "original", model)
    return solver if isinstance(solver, Conduction) else None


def _trials(campaign: Campaign, experiment: Experiment, tried: Draws) -> list[Trial]:
    model, load = campaign.prepared.model_of(experiment), experiment.load
    cases = [whole_case(experiment, _row(tried, number)) for number in range(1 + _TRIED)]
    if not (solver := _solver_of(model)):
        return [Trial(load, cases[0], True, model.discretisation_error(cases[0]), 0.0)]
    stated = campaign.study.model
    assert isinstance(stated, Conduction)
    trials = []
    for case in cases:
        degrees = solver.discretisation_error(case)
        rise = np.abs(solver.evaluate(case.inputs, case.place, case.time) - case.inputs["initial"])
        allowed = stated.tolerance * max(rise.max(), LEAST_RISE)
        if case is cases[0] or np.isfinite(degrees):
            trials.append(Trial(load, case, case is cases[0], degrees, degrees / allowed))
    return trials


def _row(tried: Draws, number: int) -> dict[str, float]:
    return {name: float(values[number]) for name, values in tried.items()}


def _influence(campaign: Campaign, draws: Draws, tried: list[dict[str, np.ndarray]]) -> float:
    """The largest, if the error that each set of the `tried` inputs shows were everywhere."""
    tallies = [Tally(campaign) for _ in range(1 + _TRIED)]
    for fitted in (each for each in campaign.covariance.fitted if each.rows):
        experiment, index = fitted.experiment, fitted.index
        model, points = campaign.prepared.model_of(experiment), campaign.covariance.points(index)
        errors = _errors(model, experiment, tried[index], points)
        if not any(each.any() for each in errors.values()):
            continue
        shifts = np.zeros((len(tallies), len(experiment.priors)))
        for name, _, whitened, slopes in responses(campaign, draws, index, with_surrogate=True):
            for tally, shift, error in zip(tallies, shifts, errors[name], strict=True):
                tally.add_trace(error**2, whitened(error) ** 2)
                shift += whitened(error) @ slopes
        for tally, shift in zip(tallies, shifts * _weights(campaign, draws, index), strict=True):
            tally.add_experiment(experiment, shift)
    sizes = [tally.size(tally.experiments) for tally in tallies]
    return float(np.max([s.influence if campaign.is_about_inputs else s.relative for s in sizes]))


def _weights(campaign: Campaign, draws: Draws, index: int) -> np.ndarray:
    """What turns the shift of each of an experiment's unknowns into that of an answer.

    One of several specimens' own values matters through their mean, whose sd is at least their
    scatter over the root of their number. That may be far more than the sd of each.
    """
    weights = []
    for name in campaign.study.experiments[index].priors:
        indices = list(campaign.specimens.get(name, ()))
        if index in indices and len(indices) > 1:
            values = draws[campaign.variable_of(name)]  # draws × specimens
            of_mean = values.std(1).mean() / len(indices) ** 0.5
            weights.append(min(values[:, indices.index(index)].std() / of_mean, 1.0))
        else:
            weights.append(1.0)
    return np.array(weights)


def _errors(
    model: ForwardModel, experiment: Experiment, tried: Draws, points: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each sensor, as sets of the `tried` inputs × its `points`.

    A draw at which the solver fails is given the mean's errors. So is every draw of a simulator,
    whose runs may be dear.
    """
    sensors = experiment.sensors
    if not isinstance(model, Conduction):
        means, repeats = _row(tried, 0), (1 + _TRIED, 1)
        return {
            name: np.tile(model.interpolation_errors(means, sensors[name].depth, t), repeats)
            for name, t in points.items()
        }
    finer, own = (
        shown(each, tried, [sensors[name].probe(each, tried, t) for name, t in points.items()], np)
        for each in (model.reference, model)
    )
    errors = RICHARDSON * (finer - own)
    errors = np.where(np.isfinite(errors), errors, errors[0])
    ends = np.cumsum([len(t) for t in points.values()])[:-1]
    return dict(zip(points, np.split(errors, ends, axis=1), strict=True))
