"""The chance of exceeding a temperature limit, with variability kept apart from ignorance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from thermal_pymc.errors import InputError
from thermal_pymc.inference.coordinates import coordinate_of, specimen_at
from thermal_pymc.inference.lines.exceedance import chances, likeliest_failure
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.networks.campaign.unknowns import Unknowns
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.questions import Requirement
from thermal_pymc.study.study import Study

SURE = 0.95
_ERROR = "the model's own error"


@dataclass(frozen=True, repr=False)
class Compliance:
    """`draws` are failure probabilities over specimens, one for each plausible state of knowledge.

    `probability` is their mean. `drivers` says what makes specimens differ and what widens the
    interval, and `extrapolation` how the conditions compare with the tests.
    """

    limit: float
    requirement: float | None
    probability: float
    probability_mcse: float
    draws: np.ndarray
    drivers: pd.DataFrame
    extrapolation: pd.DataFrame
    discretisation_error: float
    converged: bool

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90 % credible interval of the probability."""
        lower, upper = np.quantile(self.draws, [0.05, 0.95])
        return float(lower), float(upper)

    @property
    def confidence(self) -> float | None:
        """That the probability is under the requirement."""
        return self.requirement and float(np.mean(self.draws < self.requirement))

    @property
    def verdict(self) -> str | None:
        """'meets', 'fails' or 'undecided'. None without a requirement, or if not converged."""
        if self.confidence is None or not self.converged:
            return None
        is_sure = abs(self.confidence - 0.5) >= SURE - 0.5
        return "undecided" if not is_sure else "meets" if self.confidence > 0.5 else "fails"

    @property
    def figures(self) -> dict[str, Any]:
        names = "verdict", "converged", "limit", "requirement", "probability", "probability_mcse"
        met = self.draws[None] < (self.requirement or 0)
        return {name: getattr(self, name) for name in names} | {
            "median": float(np.median(self.draws)),
            "lower_90": self.interval[0],
            "upper_90": self.interval[1],
            "confidence": self.confidence,
            "confidence_mcse": self.requirement and mean_error(met.astype(float)),
            "discretisation_error": self.discretisation_error,
        }

    def __repr__(self) -> str:
        return pd.Series(self.figures).to_string()

    def _repr_html_(self) -> str:
        return pd.Series(self.figures, name="").to_frame().to_html(float_format="{:.3g}".format)


def assess_compliance(
    study: Study, calibration: Calibration | None, rng: np.random.Generator
) -> Compliance:
    """`study` is prepared. Without a calibration, what is not known comes from the priors."""
    requirement, unknowns = study.requirement, Unknowns(study)
    assert requirement
    conditions, is_cheap = requirement.conditions, study.model.is_closed_form
    [sensor], times = conditions.sensors.values(), conditions.table.time.to_numpy()
    varying = {name: prior for name, prior in conditions.priors.items() if prior.per_experiment}
    count = 4096 if not varying else 1024 if is_cheap else 512
    learnt = calibration.thinned(count) if calibration else {}
    needed = {name: prior for name, prior in conditions.priors.items() if name not in varying}
    needed |= {name: unknowns.shared[name] for name in unknowns.hyperparameters(varying)}
    unlearnt = {n: p for n, p in needed.items() if n not in learnt or n in conditions.own}
    scores = ndtri(qmc.Sobol(len(unlearnt) + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)).T

    def from_priors(rows: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(unlearnt.items(), rows, strict=False)
        return {n: coordinate_of(p).at_scores(row, dict(p.parameters)) for (n, p), row in pairs}

    def peak(known: Mapping[str, Any], own_scores: np.ndarray) -> np.ndarray:
        own = specimen_at(unknowns, varying, known, dict(zip(varying, own_scores, strict=True)))
        inputs = {**conditions.inputs, **known, **own}
        return study.model.evaluate(inputs, sensor.depth, times).max(1) + known.get(_ERROR, 0)

    states = {name: learnt[name] for name in needed if name not in unlearnt} | from_priors(scores)
    typical = {name: np.median(values) for name, values in states.items()}
    [hottest] = peak(typical, np.zeros((len(varying), 1)))
    if np.isnan(hottest):
        raise InputError("compliance: the model fails in these conditions; check them")
    if calibration:
        rise = hottest - sensor.error.origin
        states[_ERROR] = scores[-1] * calibration.discrepancy_sd(learnt, sensor.name, rise)

    def margin(index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return peak({n: v[index] for n, v in states.items()}, rows.T) - requirement.limit

    def overall(index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return peak(from_priors(rows.T), rows.T[len(unlearnt) :]) - requirement.limit

    direction = np.zeros(0)
    if varying:
        direction, distance = likeliest_failure(margin, count, len(varying))
        draws = chances(
            margin, count if states else 1, 32 if is_cheap else 8, direction, distance, rng
        )
    else:
        draws = np.resize(~(margin(np.arange(count), np.zeros((count, 0))) <= 0), count) * 1.0
    estimate = draws.mean(), max(mean_error(draws[None]), 0 if varying else 1 / count)
    if not calibration and (size := len(unlearnt) + len(varying)):
        # Over the priors too the lines reach any tail, which draws of them could not.
        each = chances(overall, 16, 128, *likeliest_failure(overall, 1, size), rng)
        estimate = each.mean(), each.std(ddof=1) / 4
        draws = draws if states else np.array(estimate[:1])
    return Compliance(
        requirement.limit,
        requirement.probability,
        *estimate,
        draws,
        _drivers(dict(zip(varying, direction**2, strict=True)), states, draws),
        _extrapolation(study, requirement, hottest),
        study.model.discretisation_error(conditions.case(typical)),
        calibration is None or calibration.converged,
    )


def _drivers(variability: dict, states: dict[str, Any], draws: np.ndarray) -> pd.DataFrame:
    """Shares of the direction of failure, and of the variance of the probability's rank."""
    rows = [(name, "variability", share) for name, share in variability.items()]
    if np.ptp(draws):
        ranks = pd.DataFrame(states).rank()
        shares = ranks.loc[:, ranks.std() > 0].corrwith(pd.Series(draws).rank()) ** 2
        rows += [(name, "knowledge", share) for name, share in (shares / shares.sum()).items()]
    table = pd.DataFrame(rows, columns=["name", "kind", "share"])
    return table.sort_values(["kind", "share"], ascending=False, ignore_index=True)


def _extrapolation(study: Study, requirement: Requirement, hottest: float) -> pd.DataFrame:
    """`beyond` is the distance outside the tested range, as a share of the nearer end."""
    conditions, rows = requirement.conditions, []
    origin = next(iter(conditions.sensors.values())).error.origin
    tested = {
        name: ([each.nominal[name] for each in study.experiments], value)
        for name, value in conditions.nominal.items()
        if any(each.inputs[name] != conditions.inputs[name] for each in study.experiments)
    }
    for name, column, value in (
        ("time", "time", conditions.table.time.max()),
        ("temperature reached", "observed", hottest),
    ):
        ends = [each.table[column].agg(["min", "max"]) for each in study.experiments]
        tested[name] = np.ravel(ends).tolist(), value
    for name, (values, value) in tested.items() if study.experiments else ():
        nearest = np.clip(value, min(values), max(values))
        size = (
            abs(nearest - (origin if name == "temperature reached" else 0.0))
            or np.ptp(values)
            or 1.0
        )
        rows.append((name, value, min(values), max(values), abs(value - nearest) / size))
    table = pd.DataFrame(rows, columns=["name", "value", "tested_from", "tested_to", "beyond"])
    others = {"time": study.time_unit, "temperature reached": study.temperature_unit}
    return table.assign(unit=table.name.map(study.input_units | others))
