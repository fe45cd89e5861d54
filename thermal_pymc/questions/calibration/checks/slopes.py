"""The model's slopes in its unknowns, over a sample of the experiments."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.questions.calibration.checks.scores import Unknown
from thermal_pymc.study.sensor import shown

MOST_EXPERIMENTS = 12
_STEP = 1e-3  # of the smaller of an unknown's prior sd and, if it is positive, its value
_WITHIN_THE_RUNS = np.array([-2.5, 2.5])  # the scores between which a surrogate is trusted


class Slopes:
    """For the experiments at the positions `indices`.

    A *point* is a vector with a value for each of `unknowns`. The model is only ever solved between
    `lower` and `upper`, where the priors allow it, since a user's code may not run elsewhere.
    """

    def __init__(
        self, campaign: Campaign, unknowns: Sequence[Unknown], indices: Iterable[int]
    ) -> None:
        self._campaign = campaign
        by_owner = {(each.name, each.index): each for each in unknowns}
        self._of_experiment = {
            index: [
                by_owner.get((name, index)) or by_owner[name, None]
                for name in campaign.study.experiments[index].priors
            ]
            for index in indices
        }
        self.unknowns = list(dict.fromkeys(u for own in self._of_experiment.values() for u in own))
        self.centre = np.array([np.median(each.values) for each in self.unknowns])
        self.prior_sd = np.array([each.prior.sd for each in self.unknowns])
        is_emulated = any(isinstance(m, Emulated) for m in campaign.prepared.models.values())
        scores = _WITHIN_THE_RUNS if is_emulated else np.array([-np.inf, np.inf])
        ends = np.reshape([self._ends(each, scores) for each in self.unknowns], (-1, 2)).T
        self.lower, self.upper = np.minimum(ends[0], self.centre), np.maximum(ends[1], self.centre)

    def at(
        self, point: np.ndarray, index: int, times: Mapping[str, np.ndarray]
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each sensor, what it shows at its `times`, and the slopes as unknowns × times."""
        experiment = self._campaign.study.experiments[index]
        columns = [self.unknowns.index(each) for each in self._of_experiment[index]]
        steps = _STEP * np.where(self.lower >= 0, np.minimum(self.prior_sd, point), self.prior_sd)
        steps = np.where(point + steps > self.upper, -steps, steps)[columns]
        cases = point[columns] + np.vstack([np.zeros(len(columns)), np.diag(steps)])
        inputs = {name: np.resize(value, len(cases)) for name, value in experiment.nominal.items()}
        inputs |= dict(zip(experiment.priors, cases.T, strict=True))
        # A surrogate that was refitted about the posterior holds only there.
        model = self._campaign.prepared.outlines[experiment.load]
        probes = [experiment.sensors[name].probe(model, inputs, at) for name, at in times.items()]
        ends = np.cumsum([len(at) for at in times.values()])[:-1]
        found = {}
        for name, traces in zip(
            times, np.split(shown(model, inputs, probes, np), ends, -1), strict=True
        ):
            slopes = np.zeros((len(point), traces.shape[1]))
            slopes[columns] = (traces[1:] - traces[0]) / steps[:, None]
            found[name] = traces[0], slopes
        return found

    @staticmethod
    def _ends(unknown: Unknown, scores: np.ndarray) -> np.ndarray:
        if np.isfinite(scores).all():
            return unknown.prior.at_scores(scores)
        return np.array(unknown.prior.support, float)
