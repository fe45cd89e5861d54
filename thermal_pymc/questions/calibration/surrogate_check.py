"""Whether a surrogate's error matters where the posterior lies.

Its error is measured by running the simulator at some of the posterior's draws. The influence of
the error that the surrogate claims says how much carrying that error has widened the posterior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import ForwardModel, Load
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.influence import WORTH_A_FLAG, Size, Tally, responses
from thermal_pymc.questions.calibration.region import Region
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.training import Training

_UNDERSTATED = 3.0  # times the error that the surrogate claimed
# A rough surrogate that errs by more than this share of the rise draws the posterior to wherever it
# errs least, which widening does not make up for.
_MOST_ERROR = 0.1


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
    rise, misfit
        The largest rise of the fitted readings, and the surrogate's RMS distance from them.
    outside
        Why the posterior's centre lies beyond the runs, if it does.
    region
        Where to refit it.
    next_runs
        The inputs to run next, if the error matters and no more runs can be made here.
    """

    claimed: Size
    measured: Size | None
    trials: Mapping[int, Trial]
    trainings: Mapping[Load, Training]
    rise: float
    misfit: float
    outside: Sequence[str]
    region: Region = field(default_factory=lambda: Region({}, False))
    refits: int = 0
    next_runs: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def influence(self) -> float:
        return max(self.claimed.influence, self.measured.influence if self.measured else 0.0)

    @property
    def rms(self) -> float:
        return max(self.claimed.rms, self.measured.rms if self.measured else 0.0)

    @property
    def is_rough(self) -> bool:
        """Whether its error is well above all the others together."""
        return max(self.claimed.relative, self.measured.relative if self.measured else 0.0) > 2

    @property
    def failure(self) -> str | None:
        """Why the posterior cannot be believed, even with the surrogate's error carried."""
        if self.region.is_confined:
            return "the posterior lies against the edge of the surrogate's runs"
        if self.region.pressed:
            return (
                f"the posterior of {self.region.pressed[0]} lies against the end of the runs' "
                "range, which is its assumed prior; add runs beyond it"
            )
        if self.outside:
            return f"at the posterior's centre, {self.outside[0]}"
        if self.is_rough and self.rms > _MOST_ERROR * self.rise:
            return f"the surrogate errs by {self.rms:.2g} RMS, on a rise of {self.rise:.2g}"
        if self.is_rough and self.misfit > 2 * self.rms:
            return (
                f"the surrogate errs by {self.rms:.2g} RMS and misses the readings by "
                f"{self.misfit:.2g}, so it may not have found where they lie"
            )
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
    fitted = [each.index for each in campaign.covariance.fitted if each.rows]
    traces = sum(len(each.rows) for each in campaign.covariance.fitted)
    claimed, measured, outside = Tally(campaign), Tally(campaign), []
    for index in fitted:
        experiment = campaign.study.experiments[index]
        model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(index, draws)
        outside += model.outside_domain({name: np.median(v) for name, v in inputs.items()})
        squares, shifts = np.zeros(len(experiment.priors)), []
        for name, times, whitened, slopes in responses(campaign, draws, index):
            error = model.error(inputs, np.array(experiment.sensors[name].depth), times)
            assert error
            rows = whitened(typical := error.typical_errors())
            claimed.add_trace(np.sum(typical**2, 0), np.sum(rows**2, 0))
            squares += np.sum((rows @ slopes) ** 2, 0)
            if index in trials and len(gaps := trials[index].gaps(name, times)):
                measured.add_trace(np.mean(gaps**2, 0), np.mean((rows := whitened(gaps)) ** 2, 0))
                shifts.append(rows @ slopes)
        # The likelihood allows each trace the number of traces times its error's variance.
        claimed.add_experiment(experiment, np.sqrt(traces * squares / len(fitted)))
        if shifts:
            measured.add_experiment(experiment, np.sqrt(np.mean(sum(shifts) ** 2, 0)))
    trials = trials if any(index in trials for index in fitted) else {}
    found = measured.size(len(fitted)) if measured.experiments else None
    sizes = largest_rise(campaign), _misfit(campaign, draws)
    return SurrogateCheck(claimed.size(len(fitted)), found, trials, trainings, *sizes, outside)


def largest_rise(campaign: Campaign) -> float:
    """The range of the fitted readings, with the temperatures that they start from."""
    values = []
    for fitted in campaign.covariance.fitted:
        for name, rows in fitted.rows.items():
            baseline = campaign.prepared.baseline(fitted.experiment, name)
            values.append(np.ptp([*rows.observed, *([] if baseline is None else [baseline])]))
    return float(max(values, default=np.inf))


def _misfit(campaign: Campaign, draws: Draws) -> float:
    squares = []
    for fitted in campaign.covariance.fitted:
        model = campaign.prepared.model_of(fitted.experiment)
        inputs = campaign.inputs_of(fitted.index, draws)
        for name, rows in fitted.rows.items():
            rows = rows.iloc[thinned(len(rows), 50)]
            shown = fitted.experiment.sensors[name].shown(model, inputs, rows.time.to_numpy())
            squares.append(np.mean((shown.mean(0) - rows.observed.to_numpy()) ** 2))
    return float(np.sqrt(np.mean(squares))) if squares else 0.0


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
