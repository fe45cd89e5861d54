"""What is not known of a design, and what varies between its specimens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.inference.coordinates import coordinate_of, specimen_at
from thermal_pymc.inference.lines.modes import sobol_normals
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance.smooth_posterior import SmoothPosterior
from thermal_pymc.study.prepared import PreparedStudy

# No input can have this name.
_SIZE = "the size of the model's error"
_SIZE_TERMS = {"error_discrepancy", "error_ripple", "error_offset"}


class Specimens(NamedTuple):
    """Some specimens, each in a state of knowledge. Arrays have one entry for each.

    The model errs by `error_scores` times its sd, and `error_sizes` scale that sd about its RMS.
    """

    inputs: dict[str, Any]
    error_scores: np.ndarray
    error_sizes: np.ndarray

    @property
    def table(self) -> pd.DataFrame:
        count = len(self.error_scores)
        return pd.DataFrame({name: np.resize(v, count) for name, v in self.inputs.items()})


class States:
    """Each *state* of knowledge fixes all that is not known. In it, specimens still vary.

    There are two ways to name a specimen. `in_states` takes one of `count` plausible states, which
    are the calibration's own draws. `at` takes a *point*: normal scores for everything at once,
    which can reach any tail. A point has `size` scores, in the order

        learnt unknowns, unlearnt unknowns, the model's error, varying inputs

    Attributes
    ----------
    varying
        The priors of the inputs that differ between specimens.
    unlearnt
        The priors of the unknowns that no calibration supplies.
    learnt, values
        The calibration's draws, and each unknown's value, shape (count,).
    posterior
        The learnt unknowns that matter here, as a function of scores.
    is_all_known
        Whether there is only one state.
    typical, specimens
        The inputs of the median specimen, and a random specimen in each state.
    """

    def __init__(self, prepared: PreparedStudy, calibration: Calibration | None, seed: int) -> None:
        study = prepared.study
        assert study.requirement
        self.prepared, self.calibration, self.seed = prepared, calibration, seed
        self.requirement, self._unknowns = study.requirement, Unknowns(study)
        self.conditions = conditions = study.requirement.conditions

        self.varying = {n: prior for n, prior in conditions.priors.items() if prior.per_experiment}
        needed = {n: prior for n, prior in conditions.priors.items() if n not in self.varying}
        populations = self._unknowns.hyperparameters(self.varying)
        needed |= {name: self._unknowns.shared[name] for name in populations}
        calibrated = calibration.priors if calibration else {}
        self.unlearnt = {
            name: prior
            for name, prior in needed.items()
            if calibrated.get(name) != prior or name in conditions.own
        }
        self.posterior = self._smoothed([name for name in needed if name not in self.unlearnt])

        self.count = (1024 if study.is_closed_form else 512) if self.varying else 4096
        self.learnt = calibration.thinned(self.count) if calibration else {}
        self._error_sizes = self._sizes_in(self.learnt, self.count)
        has_error = bool(self._error_sizes.any()) or conditions.load in prepared.surrogates
        self.is_all_known = not (needed or has_error)
        # With nothing uncertain at all, the error's idle score gives the points an axis.
        self._error_axes = int(has_error or not (needed or self.varying))
        self._ends = np.cumsum([len(self.posterior.names), len(self.unlearnt), self._error_axes])
        self.size = int(self._ends[-1]) + len(self.varying)

        rng = np.random.default_rng([seed, 3])
        _, unlearnt, error, own = self._parts(sobol_normals(self.count, self.size, rng))
        self._error_scores = error.sum(1)
        self.values = {name: self.learnt[name] for name in needed if name not in self.unlearnt}
        self.values |= self._from_priors(unlearnt)
        self.specimens = self.in_states(np.arange(self.count), own)
        self.typical = self.at(np.zeros((1, self.size))).table.iloc[0].to_dict()

    @property
    def is_varying(self) -> np.ndarray:
        """Which of a point's scores differ between specimens."""
        return np.arange(self.size) >= self._ends[-1]

    @property
    def is_learnt(self) -> np.ndarray:
        """Which of a point's scores stand for the posterior."""
        return np.arange(self.size) < self._ends[0]

    @property
    def is_error(self) -> np.ndarray:
        """Which of a point's scores is that of the model's error."""
        return ~(self.is_learnt | self.is_input)

    @property
    def is_input(self) -> np.ndarray:
        """Which of a point's scores are those of a prior, whether it varies or is unlearnt."""
        return self.is_varying | (~self.is_learnt & (np.arange(self.size) < self._ends[1]))

    @property
    def restated(self) -> list[str]:
        """The inputs that the data informed, and that [compliance] gives a value or prior anew."""
        study, calibration = self.prepared.study, self.calibration
        assert study.keys.compliance
        if calibration is None:
            return []
        fitted = calibration.study
        # Without experiments, only the shared inputs can have been informed, by material tests.
        informed = {name for each in fitted.experiments for name in each.priors}
        informed = informed or {tests.name for tests in fitted.materials}
        populations = {of for of, _ in calibration.campaign.populations.values()}
        restated = []
        for name in study.keys.compliance.inputs:
            is_shared = name in calibration.priors or name in populations
            if name not in informed or not (is_shared or not fitted.experiments):
                continue
            # A load that one test left unsure is no property of the design, which sets its own.
            if name not in study.keys.inputs and name not in self.conditions.priors:
                continue
            # A population that is written out again, unchanged, is still the calibrated one.
            own = {name: self.varying[name]} if name in self.varying else {}
            parameters = self._unknowns.hyperparameters(own)
            tested = [each.priors.get(name) for each in fitted.experiments]
            if not (parameters and own[name] in tested):
                restated.append(name)
        return restated

    def at(self, points: np.ndarray) -> Specimens:
        """The specimens at `points`, shape (points, size)."""
        learnt, unlearnt, error, own = self._parts(points)
        state = self.posterior.at(learnt) | self._from_priors(unlearnt)
        sizes = state.get(_SIZE, np.ones(len(points)))
        return Specimens(self._inputs(state, own), error.sum(1), sizes)

    def in_states(self, index: np.ndarray, own_scores: np.ndarray) -> Specimens:
        """One specimen in each state at `index`, from scores of shape (states, varying inputs)."""
        inputs = self._inputs({name: v[index] for name, v in self.values.items()}, own_scores)
        return Specimens(inputs, self._error_scores[index], self._error_sizes[index])

    def own_scores(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each varying input's score in its own population, which a correlation moves."""
        medians = {name: np.median(values) for name, values in self.values.items()}
        scores = dict(zip(self.varying, points[:, self.is_varying].T, strict=True))
        return dict(self._unknowns.copula(self.varying, medians).correlated(scores))

    def discrepancy_sd(self, sensor: str, rise: float) -> float:
        """The RMS over the states, at that rise."""
        if not self.calibration:
            return 0.0
        sd = self.calibration.campaign.covariance.discrepancy_sd(self.learnt, sensor, rise)
        return float(np.sqrt(np.mean(np.square(sd))))

    def _parts(self, points: np.ndarray) -> list[np.ndarray]:
        return np.split(points, self._ends, axis=1)

    def _from_priors(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self.unlearnt.items(), scores.T, strict=True)
        return {n: coordinate_of(p).at_scores(row, dict(p.parameters)) for (n, p), row in pairs}

    def _inputs(self, state: Mapping[str, Any], own_scores: np.ndarray) -> dict[str, Any]:
        scores = dict(zip(self.varying, own_scores.T, strict=True))
        own = specimen_at(self._unknowns, self.varying, state, scores)
        inputs = {**self.conditions.inputs, **state, **own}
        return {name: inputs[name] for name in self.conditions.inputs}

    def _sizes_in(self, draws: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """The sizes that are used. Where their prior was assumed, all are the RMS.

        The assumed prior is vague on purpose, and readings hardly touch its far tail. Left in, that
        tail alone would deny one chance in a million to a design that is ten sd clear.
        """
        sizes = self.drawn_sizes(draws, count)
        if not self.calibration:
            return sizes
        errors = self.calibration.campaign.errors
        is_stated = bool((errors.priors.keys() - errors.assumed) & _SIZE_TERMS)
        return sizes if is_stated else np.full(count, float(sizes.any()))

    def drawn_sizes(self, draws: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """The discrepancy's sd in each draw over its RMS, which is the same at every rise."""
        if not self.calibration:
            return np.zeros(count)
        sensor = next(iter(self.conditions.sensors))
        sd = self.calibration.campaign.covariance.discrepancy_sd(draws, sensor, 1.0)
        return np.resize(sd / (np.sqrt(np.mean(np.square(sd))) or 1.0), count)

    def _smoothed(self, names: list[str]) -> SmoothPosterior:
        """The error's size comes first, since it sets how well the rest are known."""
        if not (calibration := self.calibration):
            return SmoothPosterior({}, {})
        count = calibration.posterior.sizes["chain"] * calibration.posterior.sizes["draw"]
        every = calibration.thinned(count := min(count, 8192))
        sizes = self._sizes_in(every, count)
        draws = {_SIZE: sizes} if np.ptp(sizes) else {}
        priors = calibration.priors
        bounds = {name: (priors[name].lower, priors[name].upper) for name in names}
        return SmoothPosterior(
            draws | {name: every[name] for name in names}, bounds | {_SIZE: (0.0, np.inf)}
        )
