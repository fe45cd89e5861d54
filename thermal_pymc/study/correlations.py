"""Inputs that vary together between specimens, as `[[correlations]]` states them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.models.priors import Prior, prior_from_keys
from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment

_MOST_LEARNT_TOGETHER = 12  # each one doubles the corners that must be checked
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Correlation:
    """Of two inputs' normal scores, between specimens. If `value` is a prior, it is learnt."""

    inputs: tuple[str, str]
    value: float | Prior

    @property
    def name(self) -> str:
        """What results call it, if it is learnt."""
        return "_".join([*self.inputs, "correlation"])

    @property
    def span(self) -> tuple[float, float]:
        """The least and the most that it can be."""
        return self.value.support if isinstance(self.value, Prior) else (self.value, self.value)

    def acts_on(self, priors: Mapping[str, Prior]) -> bool:
        """Whether a specimen with these priors draws both inputs from populations."""
        return all(name in priors and priors[name].per_experiment for name in self.inputs)


def read_correlations(
    keys: schema.StudySection, conditions: Sequence[Experiment]
) -> tuple[Correlation, ...]:
    """Those that act in some of `conditions`. One that only a rival can use is left to it."""
    correlations, places = list[Correlation](), dict[frozenset[str], int]()
    for index, section in enumerate(keys.correlations):
        with at_place(f"correlations[{index}]"):
            first, second = section.inputs
            if first == second:
                raise InputError(f"inputs: names {first!r} twice; name two different inputs")
            if (earlier := places.setdefault(frozenset(section.inputs), index)) != index:
                raise InputError(
                    f"correlations[{earlier}] already correlates {first} with {second}; remove one"
                )
            with at_place("correlation"):
                correlation = Correlation((first, second), _value(section.correlation))
            if any(correlation.acts_on(each.priors) for each in conditions):
                _require_free_name(correlation, correlations, conditions)
                correlations.append(correlation)
            elif not any(_is_rivals_own(section, keys, rival) for rival in keys.rivals):
                raise InputError(f"inputs: {_why_idle(correlation, conditions)}")
    with at_place("correlations"):
        for group in linked(correlations):
            _require_possible(group)
    return tuple(correlations)


def correlations_of_rival(
    keys: schema.StudySection, rival: schema.RivalSection, used: Collection[str]
) -> list[dict[str, Any]]:
    """The keys of the study's correlations whose inputs both vary in the rival.

    `used` names the inputs that the rival's model or the sensors take.
    """
    common = {name: value for name, value in keys.inputs.items() if name in used} | rival.inputs
    return [
        {"inputs": section.inputs, "correlation": _written(section.correlation)}
        for section in keys.correlations
        if _both_vary(section, keys, common)
    ]


def before_learning(
    correlations: Sequence[Correlation], priors: Mapping[str, Prior]
) -> dict[tuple[str, str], float]:
    """Of each pair among `priors`, for a specimen that is drawn before anything is learnt.

    Such a specimen's variance includes the doubt about its population, which its other inputs do
    not share. With s its whole sd and σ the population's, the covariance is matched by

        correlation = E[ρ] · (E[σ₁] / s₁) · (E[σ₂] / s₂)
    """

    def share(prior: Prior) -> float:
        return dict(prior.stated)["sigma"] / dict(prior.parameters)["sigma"] if prior.hyper else 1.0

    return {
        each.inputs: (each.value.mean if isinstance(each.value, Prior) else each.value)
        * math.prod(share(priors[name]) for name in each.inputs)
        for each in correlations
        if each.acts_on(priors)
    }


def linked(correlations: Sequence[Correlation]) -> Iterator[list[Correlation]]:
    """Groups that have no input in common with one another."""
    left = list(correlations)
    while left:
        group = [left.pop(0)]
        for member in group:  # which grows until nothing that is left touches it
            touching = [each for each in left if set(each.inputs) & set(member.inputs)]
            left = [each for each in left if each not in touching]
            group += touching
        yield group


def _written(value: Any) -> Any:
    return value.written() if isinstance(value, schema.PriorSection) else value


def _value(written: Any) -> float | Prior:
    if not isinstance(written, schema.PriorSection):
        if not -1 < (value := magnitude(written, "")) < 1:
            raise InputError(
                f"must be above -1 and below 1, not {value:g}; for inputs that move almost as one, "
                "write 0.99 or -0.99"
            )
        return value
    stated = written.written()
    if stated["per_experiment"] or any(isinstance(each, Mapping) for each in stated.values()):
        raise InputError(
            "all specimens share one correlation; give it a plain prior, with no per_experiment"
        )
    return prior_from_keys(stated, InputSpec("", -1.0, 1.0))


def _require_free_name(
    correlation: Correlation, earlier: Sequence[Correlation], conditions: Sequence[Experiment]
) -> None:
    taken = {name for each in conditions for name in each.inputs} | {each.name for each in earlier}
    if isinstance(correlation.value, Prior) and correlation.name in taken:
        raise InputError(
            f"results would call it {correlation.name!r}, which is taken; swap its two inputs"
        )


def _both_vary(
    section: schema.CorrelationSection, keys: schema.StudySection, common: Mapping[str, Any]
) -> bool:
    """Whether both are written as per_experiment somewhere, with `common` under `[inputs]`."""
    restated = [each.inputs for each in keys.experiments]
    restated += [keys.compliance.inputs] if keys.compliance else []
    return any(
        all(getattr({**common, **own}.get(n), "per_experiment", False) for n in section.inputs)
        for own in restated
    )


def _is_rivals_own(
    section: schema.CorrelationSection, keys: schema.StudySection, rival: schema.RivalSection
) -> bool:
    is_named = any(name in rival.inputs for name in section.inputs)
    return is_named and _both_vary(section, keys, keys.inputs | rival.inputs)


def _why_idle(correlation: Correlation, conditions: Sequence[Experiment]) -> str:
    """Why no specimen draws both of its inputs from populations, and the remedy."""
    histories = {name for each in conditions for name, _ in each.load.histories}
    for name in correlation.inputs:
        values = [each.inputs[name] for each in conditions if name in each.inputs]
        priors = [value for value in values if isinstance(value, Prior)]
        if not values and name not in histories:
            known = dict.fromkeys(other for each in conditions for other in each.inputs)
            return f"unknown input {name!r}; {suggestion(name, known)}"
        if not priors:
            return (
                f"{name!r} is a {'known number' if values else 'history'}, so it does not vary; "
                "give it a prior with per_experiment = true, or remove the correlation"
            )
        if not any(prior.per_experiment for prior in priors):
            return (
                f"a correlation is between specimens, and {name!r} has no population; add "
                "per_experiment = true to its prior, or remove the correlation"
            )
    first, second = correlation.inputs
    return (
        f"{first!r} and {second!r} never vary in the same experiment or design; give both a prior "
        "with per_experiment = true in one place, or remove the correlation"
    )


def _require_possible(group: Sequence[Correlation]) -> None:
    """The matrix of correlations must be positive definite, whatever the learnt ones come to.

    Such matrices form a convex set. It therefore holds all of the box that the priors span if it
    holds the box's centre, and has each corner inside it or on its edge.
    """
    names = list(dict.fromkeys(name for each in group for name in each.inputs))
    learnt = sum(isinstance(each.value, Prior) for each in group)
    if learnt > _MOST_LEARNT_TOGETHER:
        raise InputError(
            f"{learnt} are to be learnt among {', '.join(names)}, and at most "
            f"{_MOST_LEARNT_TOGETHER} can be; state the others as numbers"
        )
    corners = np.array(list(product(*({*each.span} for each in group))))  # corners × correlations
    cases = np.vstack([corners.mean(0), corners])
    matrices = np.tile(np.eye(len(names)), (len(cases), 1, 1))
    for each, values in zip(group, cases.T, strict=True):
        row, column = map(names.index, each.inputs)
        matrices[:, row, column] = matrices[:, column, row] = values
    least = np.linalg.eigvalsh(matrices)[:, 0]
    if least[0] > _ROUNDING and least.min() > -_ROUNDING:
        return
    pairs = zip(group, cases[least.argmin()], strict=True)
    worst = ", ".join(f"{value:g} for {' with '.join(each.inputs)}" for each, value in pairs)
    has_gaps = len(group) < len(names) * (len(names) - 1) / 2
    # Scaling every correlation by s takes the least eigenvalue λ to 1 − s (1 − λ).
    scale = np.floor(100 / (1 - least.min()) - 1e-6) / 100
    remedy = f"bring them nearer to zero, as multiplying all by {scale:g} would"
    if learnt:
        remedy = f"narrow the priors with `lower` and `upper`, or {remedy}"
    if has_gaps:
        remedy = f"a pair that is not listed has none, so list it, or {remedy}"
    raise InputError(
        f"no specimens can have {worst} at once{', which the priors allow' if learnt else ''} "
        f"(the matrix is not positive definite); {remedy}"
    )
