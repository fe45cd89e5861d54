"""Whether a surrogate's error matters where the posterior lies.

If the simulator differs from the surrogate by d, a parameter's posterior mean moves, to first
order, by

    shift = cov(θ / sd θ, f)ᵀ Σ⁻¹ d    standard deviations,

where f is the surrogate over the posterior's draws and Σ holds every other error. d is measured by
running the simulator at some of the draws. The same sum, over the error that the surrogate claims,
says how much carrying that error has widened the posterior.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.region import Region
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.training import Training

# Influences, in standard deviations: worth more runs, and worth a flag.
WORTH_RUNS, WORTH_A_FLAG = 0.15, 0.3
_UNDERSTATED = 3.0  # times the error that the surrogate claimed


class Trial(NamedTuple):
    """The simulator and the surrogate in one experiment, at the draws where the first was run."""

    experiment: Experiment
    inputs: Mapping[str, np.ndarray]
    simulator: ForwardModel
    surrogate: ForwardModel

    def gaps(self, sensor: str, times: np.ndarray) -> np.ndarray:
        """Runs × times of the simulator less the surrogate, without the runs that failed."""
        shown = self.experiment.sensors[sensor].shown
        gaps = shown(self.simulator, self.inputs, times) - shown(self.surrogate, self.inputs, times)
        return gaps[np.isfinite(gaps).all(1)]


class Size(NamedTuple):
    """An error's RMS, that in units of the other errors, and its influence on the posterior."""

    rms: float
    relative: float
    influence: float


@dataclass(frozen=True)
class SurrogateCheck:
    """The surrogate's error at the posterior's draws.

    Attributes
    ----------
    claimed, measured
        The second is None if the simulator could not be run there.
    trials
        By the experiment's position.
    trainings
        With the runs of this check added.
    region
        Where to refit it.
    next_runs
        The inputs to run next, if the error matters and no more runs can be made here.
    """

    claimed: Size
    measured: Size | None
    trials: Mapping[int, Trial]
    trainings: Mapping[Load, Training]
    region: Region = field(default_factory=lambda: Region({}, False))
    refits: int = 0
    next_runs: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def influence(self) -> float:
        return max(self.claimed.influence, self.measured.influence if self.measured else 0.0)

    @property
    def is_rough(self) -> bool:
        """Whether its error is well above all the others together."""
        return max(self.claimed.relative, self.measured.relative if self.measured else 0.0) > 2

    @property
    def failure(self) -> str | None:
        """Why the posterior cannot be believed, even with the surrogate's error carried."""
        if self.region.is_confined:
            return "the posterior lies against the edge of the surrogate's runs"
        if self.trials and self.measured is None:
            return "the simulator fails at the posterior's draws"
        measured, claimed = self.measured, self.claimed
        if not measured or measured.influence <= WORTH_A_FLAG:
            return None
        if measured.relative <= _UNDERSTATED * claimed.relative:
            return None
        return (
            f"at the posterior's draws the surrogate errs by {measured.rms:.2g} RMS, where it "
            f"claims {claimed.rms:.2g}"
        )

    def offset(self, index: int, sensor: str, times: np.ndarray) -> Any:
        """What to add to the surrogate's mean in that experiment to have the simulator's."""
        if index not in self.trials:
            return 0.0
        gaps = self.trials[index].gaps(sensor, times)
        return np.mean(gaps, 0) if len(gaps) else 0.0

    def summary(self) -> dict[str, Any]:
        return {
            "refits": self.refits,
            "runs_made": sum(len(training.design) for training in self.trainings.values()),
            "claimed_rms": self.claimed.rms,
            "measured_rms": self.measured and self.measured.rms,
            "influence": self.influence,
        }


def runs_for_a_check(training: Training) -> int:
    return int(np.clip(training.budget // 24, 3, 16))


def check_surrogates(campaign: Campaign, draws: Draws, runs_simulator: bool) -> SurrogateCheck:
    trainings, trials = dict(campaign.prepared.trainings), dict[int, Trial]()
    for load, training in trainings.items():
        if runs_simulator and (count := min(runs_for_a_check(training), training.spare)) >= 2:
            trainings[load], made = _tried(campaign, training, load, draws, count)
            trials |= made
    terms = {name: np.median(draws[name]) for name in campaign.errors.priors}
    fitted = [each.index for each in campaign.covariance.fitted if each.rows]
    traces = sum(len(each.rows) for each in campaign.covariance.fitted)
    claimed, measured = _Tally(campaign), _Tally(campaign)
    for index in fitted:
        experiment = campaign.study.experiments[index]
        model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(index, draws)
        scores = _scores(experiment, inputs)  # draws × unknowns
        squares, shifts = np.zeros(scores.shape[1]), []
        for name, times in campaign.covariance.points(index).items():
            sensor = experiment.sensors[name]

            def whitened(values: np.ndarray, at: tuple[int, str] = (index, name)) -> np.ndarray:
                return campaign.covariance.whitened(*at, terms, values)

            outputs = sensor.shown(model, inputs, times) + np.zeros((len(scores), 1))
            response = whitened(outputs - outputs.mean(0)).T @ scores / len(scores)
            error = model.error(inputs, np.array(sensor.depth), times)
            assert error
            rows = whitened(typical := error.typical_errors())
            claimed.add_trace(np.sum(typical**2, 0), np.sum(rows**2, 0))
            squares += np.sum((rows @ response) ** 2, 0)
            if index in trials and len(gaps := trials[index].gaps(name, times)):
                measured.add_trace(np.mean(gaps**2, 0), np.mean((rows := whitened(gaps)) ** 2, 0))
                shifts.append(rows @ response)
        # The likelihood allows each trace the number of traces times its error's variance.
        claimed.add_experiment(experiment, np.sqrt(traces * squares / len(fitted)))
        if shifts:
            measured.add_experiment(experiment, np.sqrt(np.mean(sum(shifts) ** 2, 0)))
    trials = trials if any(index in trials for index in fitted) else {}
    found = measured.size(len(fitted)) if measured.experiments else None
    return SurrogateCheck(claimed.size(len(fitted)), found, trials, trainings)


def _tried(
    campaign: Campaign, training: Training, load: Load, draws: Draws, count: int
) -> tuple[Training, dict[int, Trial]]:
    """Runs the simulator at `count` draws. Experiments take them in turn, fitted ones first."""
    experiments = campaign.study.experiments
    fitted = sorted(campaign.covariance.fitted, key=lambda each: not each.rows)
    indices = [each.index for each in fitted if each.experiment.load == load][:count]
    total = len(next(iter(draws.values())))
    picks, chosen = thinned(total, count), {}
    for turn, index in enumerate(indices):
        inputs = campaign.inputs_of(index, draws).items()
        chosen[index] = {
            name: np.resize(v, total)[picks[turn :: len(indices)]] for name, v in inputs
        }
    if not chosen:
        return training, {}
    training = training.extended(pd.concat(map(pd.DataFrame, chosen.values()), ignore_index=True))
    models = training.recorded(), campaign.prepared.models[load]
    return training, {i: Trial(experiments[i], inputs, *models) for i, inputs in chosen.items()}


def _scores(experiment: Experiment, inputs: Mapping[str, Any]) -> np.ndarray:
    columns = np.array([inputs[name] for name in experiment.priors]).T
    if not columns.size:
        return np.zeros((1, 0))
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-300)


class _Tally:
    """Adds up one kind of error over traces and experiments."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self.experiments = campaign, 0
        self._squares: list[np.ndarray] = []
        self._relative: list[np.ndarray] = []
        self._shared: dict[str, float] = defaultdict(float)
        self._own = 0.0

    def add_trace(self, squares: np.ndarray, relative_squares: np.ndarray) -> None:
        self._squares.append(squares)
        self._relative.append(relative_squares)

    def add_experiment(self, experiment: Experiment, shifts: np.ndarray) -> None:
        """A surrogate errs alike in every experiment, so the shifts of what they share add up."""
        self.experiments += 1
        own = self._campaign.own(experiment)
        for name, shift in zip(experiment.priors, shifts, strict=True):
            if name in own:
                self._own = max(self._own, shift)
            else:
                self._shared[name] += shift

    def size(self, experiments: int) -> Size:
        """For that many `experiments`, of which those added are a sample.

        An error as large as the others would be taken for them, whatever it does to the mean.
        """
        if not self.experiments:
            return Size(0.0, 0.0, 0.0)
        rms, relative = (np.sqrt(np.mean(np.hstack(v))) for v in (self._squares, self._relative))
        shared = max(self._shared.values(), default=0.0) * experiments / self.experiments
        return Size(float(rms), float(relative), float(max(relative, shared, self._own)))
