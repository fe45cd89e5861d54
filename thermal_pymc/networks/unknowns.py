"""Which of a study's unknowns all experiments share, and which are one specimen's own."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.copula import Copula
from thermal_pymc.study.correlations import Correlation
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study


class Unknowns:
    """`shared` has the priors of all that is not one specimen's own. `populations` has, for those
    that describe one input's population, that input and its prior. A learnt correlation belongs to
    two inputs, so it is only in `shared`."""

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
        for correlation in study.correlations:
            if isinstance(correlation.value, Prior):
                self.shared[correlation.name] = correlation.value

    def own(self, experiment: Experiment) -> dict[str, Prior]:
        """With only one experiment, its unknowns need no axis of experiments."""
        experiments = self.study.experiments
        is_alone = len(experiments) == 1 and experiment.readings is experiments[0].readings
        return {
            name: prior
            for name, prior in experiment.priors.items()
            if name in experiment.own
            and not (is_alone and not prior.per_experiment and name not in self.study.keys.inputs)
        }

    @cached_property
    def specimens(self) -> dict[str, list[int]]:
        """For each input, the positions of the experiments that have their own value of it."""
        specimens: dict[str, list[int]] = {}
        for index, experiment in enumerate(self.study.experiments):
            for name in self.own(experiment):
                specimens.setdefault(name, []).append(index)
        return specimens

    def variable_of(self, name: str) -> str:
        """The name of the vector of specimens' values."""
        return f"{name}_own" if name in self.shared else name

    def inputs_of(self, index: int, draws: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """The inputs of the experiment at that position, for each of `draws`."""
        experiment = self.study.experiments[index]
        own, inputs = self.own(experiment), dict[str, Any](experiment.inputs)
        for name in experiment.priors:
            if name in own:
                inputs[name] = draws[self.variable_of(name)][:, self.specimens[name].index(index)]
            else:
                inputs[name] = draws[name]
        return inputs

    def knows_population(self, name: str, prior: Prior) -> bool:
        return all((name, *each) in self._hyper for each in prior.hyper)

    def parameters(self, name: str, prior: Prior, shared: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters of a specimen's prior, with those of a population taken from `shared`."""
        hyper = {key: shared[self._hyper[name, key, each]] for key, each in prior.hyper}
        return dict(prior.stated or prior.parameters) | hyper

    def hyperparameters(self, own: Mapping[str, Prior]) -> list[str]:
        """The shared unknowns that describe the populations of `own`, with their correlations."""
        names = [self._hyper[name, *each] for name, prior in own.items() for each in prior.hyper]
        learnt = (each for each in self.study.correlations if isinstance(each.value, Prior))
        return names + [each.name for each in learnt if each.acts_on(own)]

    def correlations(
        self, own: Mapping[str, Prior], shared: Mapping[str, Any], library: Any = np
    ) -> dict[tuple[str, str], Any]:
        """Of each pair among a specimen's `own` inputs. A learnt one is taken from `shared`."""

        def value(correlation: Correlation) -> Any:
            if not isinstance(correlation.value, Prior):
                return np.float64(correlation.value)
            # A sampler may try one that its prior rules out, which must still give a matrix.
            return library.clip(shared[correlation.name], *np.array(correlation.span, float))

        return {each.inputs: value(each) for each in self.study.correlations if each.acts_on(own)}

    def copula(self, own: Mapping[str, Prior], shared: Mapping[str, Any]) -> Copula:
        """What joins a specimen's `own` inputs, for numbers or arrays of draws in `shared`."""
        return Copula(own, self.correlations(own, shared))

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
