"""What is known of each experiment's inputs before any trace is fitted.

That is the priors and populations, updated by the measured inputs and the material tests. An input
with a fixed prior and at most one measurement has its distribution tabulated exactly. The rest of
those that are measured or tested are *linked*: they inform one another, and are sampled together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from thermal_pymc.inference.coordinates import specimen_at
from thermal_pymc.inference.marginals import SCORES, look_up, quantile_table
from thermal_pymc.inference.nested.sampler import LEAST_ESS, Nested
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.study.errors import ErrorModel
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import Measurement
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

# Independent sets of draws, whose scatter gives every Monte Carlo error.
REPLICATES = 8
# It leaves a linked input's mean uncertain by at most 1.6 % of its standard deviation.
_WANTED_ESS = 4000
_DRAWS_FOR_A_MEAN = 1024  # in each replicate
_STATED_ERRORS_ONLY = ErrorModel("independent", "binned", {}, frozenset())


@dataclass(frozen=True)
class KnownInputs:
    """One experiment's inputs. Each mapping has them all, with a number for any that is known.

    Attributes
    ----------
    nominal
        The means.
    replicate_nominals : (REPLICATES,)
        The means by each replicate, for those that are sampled.
    draws : (REPLICATES × count,)
        One replicate after another.
    """

    nominal: dict[str, float]
    replicate_nominals: dict[str, Any]
    draws: dict[str, Any]


class BeforeFitting:
    """Draws of the inputs without the traces, `count` in each replicate, a power of two."""

    def __init__(self, prepared: PreparedStudy, count: int, rng: np.random.Generator) -> None:
        self._study, self._unknowns = prepared.study, Unknowns(prepared.study)
        names = self._linked_names(prepared)
        self._linked = _Linked(prepared, names, rng) if names else None
        # An input's own values and its shared one never meet in one experiment, so one column
        # of scores serves both. Like specimens thereby get like answers.
        columns = list(dict.fromkeys([*self._unknowns.specimens, *self._unknowns.shared]))
        self._scores = _Scores.of(columns, count, rng)
        self._many_scores = _Scores.of(columns, _DRAWS_FOR_A_MEAN, rng) if names else self._scores

    @property
    def converged(self) -> bool:
        return not self._linked or self._linked.weighted.ess >= LEAST_ESS

    def inputs_of(self, index: int) -> KnownInputs:
        """Of the experiment at that position."""
        experiment, scores = self._study.experiments[index], self._scores.by_name
        own = self._unknowns.own(experiment)
        draws = {**experiment.inputs, **self._shared_draws}
        draws |= specimen_at(self._unknowns, own, draws, scores)
        nominal = experiment.nominal
        for name, prior in experiment.priors.items():
            for measurement in self._measurements(experiment, name)[:1]:
                table = quantile_table(prior, prior.lower, 1.0, measurement)
                draws[name] = look_up(table, scores[name])
                nominal[name] = float(np.average(table, weights=np.exp(-0.5 * SCORES**2)))
        means: dict[str, Any] = {}
        if self._linked:
            draws |= self._linked.draws(index, self._scores)
            many = self._linked.draws(index, self._many_scores)
            means = {name: each.reshape(REPLICATES, -1).mean(1) for name, each in many.items()}
            nominal |= {name: float(each.mean()) for name, each in means.items()}
        return KnownInputs(nominal, nominal | means, {name: draws[name] for name in nominal})

    @cached_property
    def _shared_draws(self) -> dict[str, np.ndarray]:
        """From the priors alone."""
        return {
            name: look_up(quantile_table(prior, prior.lower), self._scores.by_name[name])
            for name, prior in self._unknowns.shared.items()
        }

    def _measurements(self, experiment: Experiment, name: str) -> list[Measurement]:
        """Of the value that `name` has in this experiment, wherever that was measured."""
        own = self._unknowns.own
        sharing = [experiment]
        if name not in own(experiment):
            sharing = [each for each in self._study.experiments if name not in own(each)]
        return [each.measured[name] for each in sharing if name in each.measured]

    def _linked_names(self, prepared: PreparedStudy) -> set[str]:
        study, linked = self._study, _tested_inputs(prepared)
        pairs = [set(each.inputs) for each in study.correlations]
        for experiment in study.experiments:
            for name in experiment.measured:
                tells_of_others = experiment.priors[name].hyper or any(name in p for p in pairs)
                if tells_of_others or len(self._measurements(experiment, name)) > 1:
                    linked.add(name)
        # Each pass follows a chain of correlations one step further.
        for _ in pairs:
            linked = linked.union(*(pair for pair in pairs if pair & linked))
        return linked


@dataclass(frozen=True)
class _Scores:
    """Normal scores for each unknown, and `picks` from 0 to 1 that choose among weighted draws."""

    by_name: Mapping[str, np.ndarray]
    picks: np.ndarray

    @classmethod
    def of(cls, names: list[str], count: int, rng: np.random.Generator) -> "_Scores":
        """Each replicate is a Sobol sequence with a scrambling of its own."""
        points = [qmc.Sobol(len(names) + 1, rng=rng).random(count) for _ in range(REPLICATES)]
        *scores, last = ndtri(np.concatenate(points).clip(1e-9, 1 - 1e-9)).T
        return cls(dict(zip(names, scores, strict=True)), ndtr(last))


class _Linked:
    """The linked inputs, sampled as a calibration would sample them if it had no traces."""

    def __init__(self, prepared: PreparedStudy, names: set[str], rng: np.random.Generator) -> None:
        without_traces = replace(prepared, study=_without_traces(prepared.study, names))
        self._campaign = Campaign(without_traces, _STATED_ERRORS_ONLY)
        nested = Nested(self._campaign, rng)
        self.weighted = nested.sample(_WANTED_ESS)
        self._shared = nested.values(self.weighted.points)

    def draws(self, index: int, scores: _Scores) -> dict[str, np.ndarray]:
        """The linked inputs of the experiment at that position."""
        experiment, rows = self._campaign.study.experiments[index], self._resampled(scores.picks)
        shared = {name: values[rows] for name, values in self._shared.items()}
        own = self._campaign.own(experiment)
        if experiment.measured:
            specimen = {name: self.weighted.own[name][rows, index] for name in own}
        else:
            specimen = specimen_at(self._campaign, own, shared, scores.by_name)
        return {name: (shared | specimen)[name] for name in experiment.priors}

    def _resampled(self, picks: np.ndarray) -> np.ndarray:
        """Each replicate picks from a part of the weighted draws that is its alone.

        The replicates' scatter then includes the error of the weighted draws themselves.
        """
        weights, rows = self.weighted.weights, []
        for replicate, shares in enumerate(np.split(picks, REPLICATES)):
            cumulative = np.cumsum(weights[replicate::REPLICATES])
            within_part = np.searchsorted(cumulative, shares * cumulative[-1])
            rows.append(replicate + REPLICATES * within_part)
        return np.concatenate(rows)


def _tested_inputs(prepared: PreparedStudy) -> set[str]:
    """The uncertain inputs that a tested property depends on."""
    typical = prepared.study.experiments[0]
    model = prepared.model_of(typical)
    symbols = {name: pt.dscalar() for name in model.inputs}
    properties = [
        model.material(tests.name, tests.layer, symbols, tests.temperatures)
        for tests in prepared.study.materials
    ]
    used = set(ancestors(properties))
    return {name for name in typical.priors if symbols.get(name) in used}


def _without_traces(study: Study, names: set[str]) -> Study:
    """The study with no readings, and with every input but those in `names` held fixed."""
    experiments = [
        replace(
            each,
            inputs=each.nominal | {n: v for n, v in each.inputs.items() if n in names},
            measured={n: v for n, v in each.measured.items() if n in names},
            own=each.own & names,
            readings=each.readings[:0],
        )
        for each in study.experiments
    ]
    correlations = [each for each in study.correlations if names.issuperset(each.inputs)]
    changes = {"experiments": experiments, "correlations": correlations, "requirement": None}
    return Study.of_fields(**vars(study) | changes)
