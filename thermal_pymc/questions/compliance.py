"""Will the design stay under its limit? Variability is kept apart from lack of knowledge."""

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
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.questions.calibration.calibrate import calibration_of
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.extrapolation import extrapolation
from thermal_pymc.questions.inquiry import Answer, Inquiry, plain_study, records
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study
from thermal_pymc.tensors.threads import one_blas_thread

SURE = 0.95
_ERROR = "the model's own error"


@dataclass(frozen=True, repr=False)
class Compliance:
    """`draws` are failure probabilities over specimens, one for each plausible state of knowledge.

    `probability` is their mean. `drivers` says what makes specimens differ and what widens the
    interval, and `extrapolation` how the conditions compare with the tests. There is no verdict
    while `flags` gives a reason to withhold it.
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
    flags: list[str]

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
        """'meets', 'fails' or 'undecided'. None without a requirement, or if it is withheld."""
        if self.confidence is None or self.flags or not self.converged:
            return None
        if abs(self.confidence - 0.5) < SURE - 0.5:
            return "undecided"
        return "meets" if self.confidence > 0.5 else "fails"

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
            "flags": self.flags,
        }

    def __repr__(self) -> str:
        return pd.Series(self.figures).to_string()

    def _repr_html_(self) -> str:
        return pd.Series(self.figures, name="").to_frame().to_html(float_format="{:.3g}".format)


def compliance(
    study: Study | PreparedStudy,
    calibration: Calibration | None = None,
    *,
    random_seed: Seed = None,
) -> Compliance:
    """The chance that a specimen exceeds the study's limit, and how sure that is.

    Parameters
    ----------
    study : Study
        It needs `[compliance]`.
    calibration : Calibration, optional
        Without one, the study is calibrated first if it has any data.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    Compliance
        With `verdict`, `probability`, `interval`, `confidence`, `drivers` and `extrapolation`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> tp.compliance(study).verdict
    'fails'
    """
    if (keys := plain_study(study)).requirement is None:
        raise InputError("the study states no limit; add [compliance]")
    if calibration is None:
        return answer(Inquiry.of(study, random_seed)).result
    seed = study_seed(keys, random_seed)
    is_its_own = calibration.study is keys
    prepared = calibration.campaign.prepared if is_its_own else Inquiry.of(study, seed).prepared
    return _assessed(prepared, calibration, seed)


def answer(inquiry: Inquiry) -> "ComplianceAnswer":
    study = inquiry.study
    inquiry.prepared.require_covered(study.conditions[-1])
    if not (study.experiments or study.materials):
        return ComplianceAnswer(_assessed(inquiry.prepared, None, inquiry.seed))
    calibration = inquiry.once(calibration_of)
    return ComplianceAnswer(_assessed(calibration.campaign.prepared, calibration, inquiry.seed))


@dataclass(frozen=True)
class ComplianceAnswer(Answer):
    result: Compliance

    @property
    def failures(self) -> list[str]:
        message = "Compliance rests on a calibration that has not converged."
        return [] if self.result.converged else [message]

    @property
    def flags(self) -> list[str]:
        return self.result.flags

    def summary(self) -> dict[str, Any]:
        tables = {
            name: records(getattr(self.result, name)) for name in ("drivers", "extrapolation")
        }
        return {"compliance": self.result.figures | tables}


def _assessed(prepared: PreparedStudy, calibration: Calibration | None, seed: int) -> Compliance:
    with one_blas_thread():
        return _compliance(prepared, calibration, np.random.default_rng([seed, 3]))


def _compliance(
    prepared: PreparedStudy, calibration: Calibration | None, rng: np.random.Generator
) -> Compliance:
    """Each *state* of knowledge fixes all that is not known. In it, specimens still vary.

    Without a calibration, the states come from the priors.
    """
    study = prepared.study
    requirement, unknowns = study.requirement, Unknowns(study)
    assert requirement
    prepared.require_covered(conditions := requirement.conditions)
    model, times = prepared.model_of(conditions), conditions.table.time.to_numpy()
    [sensor] = conditions.sensors.values()
    varying = {name: prior for name, prior in conditions.priors.items() if prior.per_experiment}
    count, lines = (1024, 32) if study.is_closed_form else (512, 8)
    count = count if varying else 4096
    learnt = calibration.thinned(count) if calibration else {}
    needed = {name: prior for name, prior in conditions.priors.items() if name not in varying}
    needed |= {name: unknowns.shared[name] for name in unknowns.hyperparameters(varying)}
    unlearnt = {
        name: prior
        for name, prior in needed.items()
        if name not in learnt or learnt[name].ndim > 1 or name in conditions.own
    }
    scores = ndtri(qmc.Sobol(len(unlearnt) + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)).T

    def from_priors(rows: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(unlearnt.items(), rows, strict=False)
        return {n: coordinate_of(p).at_scores(row, dict(p.parameters)) for (n, p), row in pairs}

    def inputs_at(state: Mapping[str, Any], own_scores: np.ndarray) -> dict[str, Any]:
        own = specimen_at(unknowns, varying, state, dict(zip(varying, own_scores, strict=True)))
        return {**conditions.inputs, **state, **own}

    def peak(state: Mapping[str, Any], own_scores: np.ndarray) -> np.ndarray:
        temperatures = sensor.shown(model, inputs_at(state, own_scores), times)
        return temperatures.max(1) + state.get(_ERROR, 0)

    states = {name: learnt[name] for name in needed if name not in unlearnt} | from_priors(scores)
    typical = {name: np.median(values) for name, values in states.items()}
    [trace] = sensor.shown(model, inputs_at(typical, np.zeros((len(varying), 1))), times)
    if np.isnan(hottest := trace.max()):
        raise InputError("compliance: the model fails in these conditions; check them")
    specimens = inputs_at(states, rng.spawn(1)[0].standard_normal((len(varying), count)))
    error = model.error(specimens, np.array(sensor.depth), times[[trace.argmax()]])
    error_sd = np.sqrt(error.variance()[..., 0]) if error else np.zeros(())
    if calibration:
        baseline = prepared.baseline(conditions, sensor.name)
        rise = hottest - baseline if baseline is not None else _range_read(study)
        discrepancy = calibration.campaign.covariance.discrepancy_sd(learnt, sensor.name, rise)
        states[_ERROR] = scores[-1] * np.hypot(discrepancy, error_sd)
    elif error:
        unlearnt[_ERROR] = Prior(
            "Normal", (("mu", 0.0), ("sigma", float(np.mean(error_sd**2) ** 0.5)))
        )
        states = from_priors(scores)

    def margin(index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return peak({n: v[index] for n, v in states.items()}, rows.T) - requirement.limit

    def overall(index: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return peak(from_priors(rows.T), rows.T[len(unlearnt) :]) - requirement.limit

    direction = np.zeros(0)
    if varying:
        direction, distance = likeliest_failure(margin, count, len(varying))
        draws = chances(margin, count if states else 1, lines, direction, distance, rng)
    else:
        draws = np.resize(~(margin(np.arange(count), np.zeros((count, 0))) <= 0), count) * 1.0
    estimate = draws.mean(), max(mean_error(draws[None]), 0 if varying else 1 / count)
    if not calibration and (size := len(unlearnt) + len(varying)):
        # Over the priors too the lines reach any tail, which draws of them could not.
        each = chances(overall, 16, 128, *likeliest_failure(overall, 1, size), rng)
        estimate = each.mean(), each.std(ddof=1) / 4
        draws = draws if states else np.array(estimate[:1])
    outside = model.outside_domain(specimens)
    return Compliance(
        requirement.limit,
        requirement.probability,
        *estimate,
        draws,
        _drivers(dict(zip(varying, direction**2, strict=True)), states, draws),
        extrapolation(study, conditions, [hottest]),
        model.discretisation_error(conditions.case(typical)),
        calibration is None or calibration.converged,
        [f"There is no verdict, since {reason}; add runs there." for reason in outside],
    )


def _range_read(study: Study) -> float:
    """Along a position, the model's error is a share of the range of the readings."""
    return max((np.ptp(each.readings.values) for each in study.experiments), default=0.0)


def _drivers(variability: dict, states: dict[str, Any], draws: np.ndarray) -> pd.DataFrame:
    """Shares of the direction of failure, and of the variance of the probability's rank."""
    rows = [(name, "variability", share) for name, share in variability.items()]
    if np.ptp(draws):
        ranks = pd.DataFrame(states).rank()
        shares = ranks.loc[:, ranks.std() > 0].corrwith(pd.Series(draws).rank()) ** 2
        rows += [(name, "knowledge", share) for name, share in (shares / shares.sum()).items()]
    table = pd.DataFrame(rows, columns=["name", "kind", "share"])
    return table.sort_values(["kind", "share"], ascending=False, ignore_index=True)
