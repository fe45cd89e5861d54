"""Which of a study's unknowns all experiments share, and which are one specimen's own."""

from collections.abc import Mapping
from typing import Any

from thermal_pymc.errors import InputError
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study


class Unknowns:
    """`shared` has the priors of all that is not one specimen's own. `populations` has, for those
    that describe a population, its input and that input's prior."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.populations: dict[str, tuple[str, Prior]] = {}
        self.shared: dict[str, Prior] = {}
        self._hyper: dict[tuple[str, str, Prior], str] = {}
        for experiment in study.conditions:
            for name, prior in experiment.priors.items():
                if name not in self.own(experiment):
                    self.shared[name] = prior
                for parameter, each in prior.hyper:
                    self._name_hyperparameter(name, parameter, each)
                    self.populations[self._hyper[name, parameter, each]] = name, prior

    def own(self, experiment: Experiment) -> dict[str, Prior]:
        """With only one experiment, its unknowns need no axis of experiments."""
        is_alone = len(self.study.experiments) == 1 and experiment is self.study.experiments[0]
        return {
            name: prior
            for name, prior in experiment.priors.items()
            if name in experiment.own
            and not (is_alone and not prior.per_experiment and name not in self.study.keys.inputs)
        }

    def parameters(self, name: str, prior: Prior, shared: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters of a specimen's prior, with those of a population taken from `shared`."""
        hyper = {key: shared[self._hyper[name, key, each]] for key, each in prior.hyper}
        return dict(prior.stated or prior.parameters) | hyper

    def hyperparameters(self, own: Mapping[str, Prior]) -> list[str]:
        return [self._hyper[name, *each] for name, prior in own.items() for each in prior.hyper]

    def _name_hyperparameter(self, name: str, parameter: str, prior: Prior) -> None:
        """The same prior on the same parameter is one unknown, wherever it is written."""
        if (name, parameter, prior) not in self._hyper:
            label, earlier = (
                f"{name}_{parameter}",
                sum(k[:2] == (name, parameter) for k in self._hyper),
            )
            label += f"_{earlier + 1}" if earlier else ""
            if label in self.study.model.inputs:
                raise InputError(f"{label!r} names a population's parameter; rename that input")
            self._hyper[name, parameter, prior] = label
            self.shared[label] = prior
