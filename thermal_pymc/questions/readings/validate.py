"""Every reading of a study against its prediction."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.inference.estimate import Estimate
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.networks.prediction import predictions, ready_to_score, why_unscorable
from thermal_pymc.progress import progress_bar
from thermal_pymc.questions.inquiry import plain_study
from thermal_pymc.questions.readings.scorer import Factors, Scorer
from thermal_pymc.study.experiment import Experiment, Reading
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

_MOST_READINGS, _MOST_COSTLY_READINGS = 20_000, 200
_PRECISION = 0.006  # relative, in each integral: about 0.004 in log10 B
_SENSITIVITY_PRECISION = 0.03
_WIDTHS = {"halved": 0.5, "doubled": 2.0}
_FACTOR_COLUMNS = ["log10_bayes_factor", "log10_mcse"]
_INTERVAL_COLUMNS = ["log10_interval_bayes_factor", "log10_interval_mcse"]
_NUMBERS = [
    *["time", "predicted", "observed", "residual", *_FACTOR_COLUMNS],
    *["tolerance", "interval_odds", "log10_interval_odds", "log10_interval_odds_mcse"],
    *["interval_bayes_factor", *_INTERVAL_COLUMNS],
    *["predictive_lower", "predictive_upper", "tail_probability", "tail_probability_mcse"],
    *["chance_as_low", "chance_as_low_mcse"],
    *(
        f"{column}_{what}_{change}"
        for what in ("priors", "bias")
        for change in _WIDTHS
        for column in _FACTOR_COLUMNS + _INTERVAL_COLUMNS
    ),
]


def validate(
    study: Study | PreparedStudy, *, random_seed: Seed = None, progressbar: bool = True
) -> pd.DataFrame:
    """Give each reading its Bayes factors, and the checks that go beside them.

    A factor asks whether the nominal prediction matches that specimen. It does not ask whether the
    physics is right, and factors must not be counted or multiplied.

    Parameters
    ----------
    study : Study
    random_seed : int, optional
        By default the study's, or a fresh one.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame
        A row for each experiment, sensor and time. A reading that cannot be scored has NaN for its
        factors, and a `reason`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> table = tp.validate(tp.load_study(tp.copy_example("sandia-2005", "my-study")))
    >>> table.predicted.round(1).tolist()
    [25.0, 95.5, 25.0, 91.0, 25.0, 91.0]
    """
    subject, study = study, plain_study(study)
    seed = study_seed(study, random_seed)
    study.require_noise_for(["validation"])
    total = sum(len(_positions(e, study.times)) for e in study.experiments)
    is_cheap = study.is_closed_form
    if total > (most := _MOST_READINGS if is_cheap else _MOST_COSTLY_READINGS):
        raise InputError(
            f"{total:,} readings are more than the {most:,} that can each get a factor with this "
            "model; choose some with `times` under [validate]"
        )
    prepared, rows = prepare(subject, progressbar=progressbar), []
    with progress_bar("Scoring readings", total, progressbar) as advance:
        for index in range(len(study.experiments)):
            experiment = ready_to_score(prepared, index)
            chosen = experiment.readings[_positions(experiment, study.times)]
            readings = list(replace(experiment, readings=chosen))
            predicted = predictions(prepared, experiment, readings)
            for reading, prediction in zip(readings, predicted, strict=True):
                rows.append(_row(prepared, experiment, reading, prediction, seed))
                advance(1)
    labels, flags = (
        ["experiment", "sensor"],
        ["upper_bound", "vague", "interval_vague", "converged"],
    )
    table = pd.DataFrame(rows, columns=[*labels, *_NUMBERS, *flags, "reason"])
    table = table.astype(dict.fromkeys(_NUMBERS, float) | dict.fromkeys(flags, bool))
    table.attrs = {
        "random_seed": seed,
        "temperature_unit": study.temperature_unit,
        "time_unit": study.time_unit,
    }
    if unfinished := int((~table.converged).sum()):
        message = f"the factors of {unfinished} readings have not converged; see `converged`"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return table


def sensitivity(
    study: Study | PreparedStudy,
    experiment: int | str = 0,
    sensor: str | None = None,
    time: float | None = None,
    *,
    bias: Sequence[float] | None = None,
    prior_width: Sequence[float] | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """How one reading's factors change with its sensor's bias, or with the width of the priors.

    Parameters
    ----------
    study : Study
    experiment, sensor, time
        Which reading, as in `network`.
    bias : sequence of float, optional
        Half-widths of the bias, in degrees.
    prior_width : sequence of float, optional
        In place of `bias`: how many times every prior is stretched about its mean.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    pandas.DataFrame
        The factors and their errors, indexed by the bias or the width.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> tp.sensitivity(study, 1, bias=[1, 2]).index.tolist()
    [1.0, 2.0]
    """
    if (bias is None) == (prior_width is None):
        raise InputError("give either bias= or prior_width=, as a list of values")
    prepared = prepare(study)
    study, chosen = prepared.study, ready_to_score(prepared, experiment)
    reading = chosen.reading(sensor, time)
    [predicted] = predictions(prepared, chosen, [reading])
    if reason := why_unscorable(study, chosen, reading, predicted):
        raise InputError(reason)
    scorer = _scorer(prepared, chosen, reading, predicted, study_seed(study, random_seed))
    name, values = ("prior_width", prior_width) if bias is None else ("bias", bias)
    rows = []
    for value in np.atleast_1d(np.asarray(values, float)):
        if not value > 0 and (bias is None or value != 0):
            raise InputError(f"{name} must be positive, not {value:g}")
        if bias is None:
            factors = replace(scorer, prior_width=value).factors()
        else:
            factors = scorer.factors(reading.sensor.error.with_bias(value))
        rows.append({name: value} | _factor_columns(factors))
    table = pd.DataFrame(rows).set_index(name)
    table.attrs = {"temperature_unit": study.temperature_unit}
    return table


def _positions(experiment: Experiment, times: Sequence[float] | None) -> np.ndarray:
    """Of every reading, or of each sensor's nearest to each of `times`."""
    if not times:
        return np.arange(experiment.readings.size)
    traces = experiment.traces.values()
    return np.unique([(trace.time - time).abs().idxmin() for trace in traces for time in times])


def _scorer(
    prepared: PreparedStudy, experiment: Experiment, reading: Reading, predicted: float, seed: int
) -> Scorer:
    study, rise = prepared.study, predicted - reading.sensor.error.origin
    tolerance = study.tolerance.of(rise) if study.tolerance else None
    return Scorer(
        prepared.model_of(experiment),
        experiment,
        reading,
        predicted,
        tolerance or None,
        seed,
        _PRECISION,
        correlations=study.correlations,
    )


def _row(
    prepared: PreparedStudy, experiment: Experiment, reading: Reading, predicted: float, seed: int
) -> dict[str, Any]:
    row = {
        "experiment": experiment.name,
        "sensor": reading.sensor.name,
        "time": reading.time,
        "predicted": predicted,
        "observed": reading.value,
        "residual": reading.value - predicted,
        "upper_bound": False,
        "vague": False,
        "interval_vague": False,
        "converged": True,
        "reason": why_unscorable(prepared.study, experiment, reading, predicted),
    }
    if row["reason"]:
        return row
    scorer = _scorer(prepared, experiment, reading, predicted, seed)
    predictive = scorer.predictive()
    tail = scorer.tail_probability(predictive.median)
    row |= {
        "predictive_lower": predictive.lower,
        "predictive_upper": predictive.upper,
        "tail_probability": tail.value,
        "tail_probability_mcse": tail.value * tail.relative_error,
    }
    if not scorer.depends_on_inputs:
        return row | {"reason": "the prediction does not depend on the inputs here"}

    factors = scorer.factors()
    estimates = [e for e in (factors.point, factors.odds, factors.interval) if e is not None]
    row |= _factor_columns(factors) | {
        "chance_as_low": predictive.chance_as_low,
        "chance_as_low_mcse": predictive.chance_as_low_mcse,
        "upper_bound": factors.point.bound < 0,
        "vague": factors.point.log > 0 and scorer.misses_prediction,
        "converged": np.isfinite(factors.point.log) and all(map(_is_precise, estimates)),
    }
    if factors.odds and factors.interval:
        row |= {
            "tolerance": scorer.tolerance,
            "interval_odds": factors.odds.value,
            "log10_interval_odds": factors.odds.log10,
            "log10_interval_odds_mcse": factors.odds.log10_mcse,
            "interval_bayes_factor": factors.interval.value,
            # Likelier outside the tolerance than inside: only the thin prior makes this a pass.
            "interval_vague": factors.odds.log < 0 < factors.interval.log,
        }
        if np.isnan(factors.interval.log):
            row["reason"] = "the priors alone put the temperature within the tolerance"
    error = reading.sensor.error
    for change, width in _WIDTHS.items():
        stretched = replace(scorer, prior_width=width, precision=_SENSITIVITY_PRECISION)
        row |= _factor_columns(stretched.factors(), f"_priors_{change}")
        if error.bias.amount:
            changed = error.with_bias(width * error.bias.amount, error.bias.relative)
            row |= _factor_columns(scorer.factors(changed), f"_bias_{change}")
    return row


def _factor_columns(factors: Factors, suffix: str = "") -> dict[str, float]:
    columns: dict[str, float] = {}
    for names, estimate in (
        (_FACTOR_COLUMNS, factors.point),
        (_INTERVAL_COLUMNS, factors.interval),
    ):
        if estimate is not None and np.isfinite(estimate.log):
            columns |= {names[0] + suffix: estimate.log10, names[1] + suffix: estimate.log10_mcse}
    return columns


def _is_precise(estimate: Estimate) -> bool:
    return bool(estimate.bound) or not estimate.log10_mcse > max(0.02, 0.01 * abs(estimate.log10))
