"""A study's unknowns, shared and by specimen, and the PyMC model of them all."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from thermal_pymc.errors import InputError
from thermal_pymc.networks.campaign.block import Block, Member
from thermal_pymc.networks.campaign.errors import ErrorModel, Trace
from thermal_pymc.networks.campaign.materials import material_log_likelihood
from thermal_pymc.networks.campaign.unknowns import Unknowns
from thermal_pymc.networks.nodes import prior_node, specimens_node
from thermal_pymc.networks.prediction import finest_error
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import MeasurementError
from thermal_pymc.study.prepared import prepared, require_comparable
from thermal_pymc.study.study import Study

_ERRORS = {
    "latent": ErrorModel(has_unknown_discrepancy=True),
    "bias": ErrorModel(is_correlated=False),
    "independent": ErrorModel(is_correlated=False, has_bias=False),
}


def joint_network(study: Study, *, discrepancy: bool = True) -> pm.Model:
    """One model of every experiment, sensor, time and material test.

    It has a variable for each shared input, a vector for each specimen's own, `NAME_mu` and
    `NAME_sigma` for an unknown population, and the `error_…` terms. Biases and the discrepancy are
    integrated out; `discrepancy=False` is the model as it stands.
    """
    return (calibration_campaign(study) if discrepancy else Campaign(study, ErrorModel())).model


def calibration_campaign(study: Study) -> "Campaign":
    name = getattr(study.keys.calibrate, "likelihood", None) or "latent"
    if name not in _ERRORS:
        raise InputError(f"calibrate.likelihood: {name!r} needs a surrogate; leave it out")
    return Campaign(study, _ERRORS[name], with_hold_out=True)


class Campaign(Unknowns):
    """The readings of the experiment at position `hidden` are left out, as is what it measured."""

    def __init__(
        self, study: Study, errors: ErrorModel, with_hold_out: bool = False, hidden: int = -1
    ) -> None:
        super().__init__(study := prepared(study))
        require_comparable(study)
        self.errors = errors if study.experiments else ErrorModel(is_correlated=False)
        self.shared |= self.errors.priors
        self.members = [
            Member(index, each, self.own(each), self._traces(each, with_hold_out))
            if index != hidden
            else Member(index, replace(each, measured={}), self.own(each), {})
            for index, each in enumerate(study.experiments)
        ]
        alike: dict[Hashable, list[Member]] = {}
        for member in self.members:
            alike.setdefault(member.likeness, []).append(member)
        weights = 6 + len(self.errors.discrepancy_times)
        self.blocks = [Block(study.model, members, weights) for members in alike.values()]

    def sensor_error(self, experiment: Experiment, sensor: str) -> MeasurementError:
        """A share of the rise is never finer than a thermocouple reads."""
        error = experiment.sensors[sensor].error
        is_vanishing = error.sigma.relative and not error.floor
        return replace(error, floor=finest_error(self.study)) if is_vanishing else error

    def materials_log_likelihood(self, shared: Mapping[str, Any]) -> Any:
        typical = self.study.conditions[0]
        population = partial(self._population, typical, shared)
        shared = {k: v for k, v in shared.items() if k not in self.own(typical)}
        terms = (
            material_log_likelihood(self.study.model, tests, typical, shared, population)
            for tests in self.study.materials
        )
        return sum(terms, pt.constant(0.0, dtype="float64"))

    @cached_property
    def specimens(self) -> dict[str, list[Member]]:
        """For each input, the experiments that have their own value of it."""
        names = dict.fromkeys(name for member in self.members for name in member.own)
        return {name: [m for m in self.members if name in m.own] for name in names}

    def variable_of(self, name: str) -> str:
        """The name of the vector of specimens' values."""
        return f"{name}_own" if name in self.shared else name

    @cached_property
    def model(self) -> pm.Model:
        with pm.Model() as model:
            shared = {name: prior_node(name, prior) for name, prior in self.shared.items()}
            vectors = {}
            for name, members in self.specimens.items():
                dim = "experiment" if len(members) == len(self.members) else f"{name}_experiment"
                model.add_coord(dim, [member.experiment.name for member in members])
                priors = [member.own[name] for member in members]
                parameters = [self.parameters(name, prior, shared) for prior in priors]
                vectors[name] = specimens_node(self.variable_of(name), priors, parameters, dim)
            total, weights = self.materials_log_likelihood(shared), self.errors.weights(shared, pt)
            for block in (block for block in self.blocks if block.series):
                values = dict(shared)
                for name in block.own:
                    picks = np.equal.outer([m.index for m in self.specimens[name]], block.indices)
                    values[name] = vectors[name] @ picks.astype(float)
                total += block.log_likelihood(values, weights)
            pm.Potential("error_likelihood", total)
        return model

    def _population(self, experiment: Experiment, shared: Mapping[str, Any], name: str) -> tuple:
        """Mean and sd of an input, or of its logarithm if it is log-normal."""
        prior = experiment.priors[name]
        if prior.hyper or prior.dist == "LogNormal":
            return tuple(self.parameters(name, prior, shared).values())
        return prior.mean, prior.sd

    def _traces(self, experiment: Experiment, with_hold_out: bool) -> dict[str, Trace]:
        traces = {}
        for name, rows in experiment.traces.items():
            times, values = rows.time.to_numpy(), rows.observed.to_numpy()
            if (kept := (times > 0) & ~(rows.held_out.to_numpy() & with_hold_out)).any():
                error = self.sensor_error(experiment, name)
                nominal = partial(self._nominal, experiment, name)
                traces[name] = Trace(self.errors, error, times[kept], values[kept], nominal)
        return traces

    def _nominal(self, experiment: Experiment, sensor: str, times: np.ndarray) -> np.ndarray:
        depth = experiment.sensors[sensor].depth
        return self.study.model.evaluate(experiment.nominal, depth, times)[0]
