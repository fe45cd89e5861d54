"""What is not known of a design, and what varies between its specimens."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from thermal_pymc.inference.coordinates import coordinate_of, specimen_at
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.prepared import PreparedStudy


class States:
    """Each *state* of knowledge fixes all that is not known. In it, specimens still vary.

    Attributes
    ----------
    varying
        The priors of the inputs that differ between specimens.
    unlearnt
        The priors of the unknowns that no calibration supplies.
    learnt, values
        The calibration's draws, and each unknown's value, shape (count,).
    error_scores
        The normal score of the model's own error in each state.
    typical, specimens
        The inputs of the median specimen, and those of a random one in each state.
    """

    def __init__(self, prepared: PreparedStudy, calibration: Calibration | None, seed: int) -> None:
        study = prepared.study
        assert study.requirement
        self.prepared, self.calibration, self.seed = prepared, calibration, seed
        self.requirement, self._unknowns = study.requirement, Unknowns(study)
        self.conditions = conditions = study.requirement.conditions
        self.times = conditions.table.time.to_numpy()
        [self.sensor] = conditions.sensors.values()

        self.varying = {n: prior for n, prior in conditions.priors.items() if prior.per_experiment}
        count, self.lines = (1024, 32) if study.is_closed_form else (512, 8)
        self.count = count if self.varying else 4096
        self.learnt = calibration.thinned(self.count) if calibration else {}
        needed = {n: prior for n, prior in conditions.priors.items() if n not in self.varying}
        populations = self._unknowns.hyperparameters(self.varying)
        needed |= {name: self._unknowns.shared[name] for name in populations}
        calibrated = calibration.priors if calibration else {}
        self.unlearnt = {
            name: prior
            for name, prior in needed.items()
            if calibrated.get(name) != prior or name in conditions.own
        }

        rng = np.random.default_rng([seed, 3])
        uniform = qmc.Sobol(len(self.unlearnt) + 1, rng=rng).random(self.count)
        *scores, self.error_scores = ndtri(uniform.clip(1e-9, 1 - 1e-9)).T
        self.values = {name: self.learnt[name] for name in needed if name not in self.unlearnt}
        self.values |= self.from_priors(scores)
        medians = {name: np.median(values) for name, values in self.values.items()}
        at_medians = self.inputs_in(medians, np.zeros((1, len(self.varying))))
        self.typical = {name: float(np.ravel(value)[0]) for name, value in at_medians.items()}
        own_scores = rng.standard_normal((self.count, len(self.varying)))
        self.specimens = self.inputs_at(np.arange(self.count), own_scores)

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

    def from_priors(self, scores: Any) -> dict[str, np.ndarray]:
        """The unlearnt unknowns, from a row of normal scores for each."""
        pairs = zip(self.unlearnt.items(), scores, strict=True)
        return {n: coordinate_of(p).at_scores(row, dict(p.parameters)) for (n, p), row in pairs}

    def inputs_in(self, state: Mapping[str, Any], own_scores: np.ndarray) -> dict[str, Any]:
        """Of the specimens at `own_scores`, shape (specimens, varying inputs)."""
        scores = dict(zip(self.varying, own_scores.T, strict=True))
        own = specimen_at(self._unknowns, self.varying, state, scores)
        inputs = {**self.conditions.inputs, **state, **own}
        return {name: inputs[name] for name in self.conditions.inputs}

    def inputs_at(self, index: np.ndarray, own_scores: np.ndarray) -> dict[str, Any]:
        """Of one specimen in each of the states at `index`."""
        return self.inputs_in({name: v[index] for name, v in self.values.items()}, own_scores)

    def table_at(self, index: np.ndarray, own_scores: np.ndarray) -> pd.DataFrame:
        """The same, with a row for each specimen. One set of scores serves every state."""
        own_scores = np.broadcast_to(own_scores, (len(index), len(self.varying)))
        inputs = self.inputs_at(index, own_scores)
        return pd.DataFrame({name: np.resize(v, len(index)) for name, v in inputs.items()})

    def peaks(self, model: ForwardModel, inputs: Any) -> np.ndarray:
        """Each specimen's highest temperature, which is NaN if the model fails at any time."""
        arrays = {name: np.asarray(inputs[name]) for name in inputs}
        traces = self.sensor.shown(model, arrays, self.times)
        return np.where(np.isfinite(traces).all(1), traces.max(1), np.nan)
