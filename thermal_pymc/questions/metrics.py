"""The field's other validation metrics, each from predictions that left the experiment out.

Area metric and u-pooling: Ferson, Oberkampf and Ginzburg, CMAME 197 (2008) 2408. Reliability:
Rebba and Mahadevan, Reliability Engineering and System Safety 93 (2008) 1197.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from thermal_pymc.inference.coordinates import specimen_at
from thermal_pymc.inference.nested.sampler import Nested
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.networks.campaign import verdict_campaign
from thermal_pymc.networks.covariance import Fitted, surrogate_variance
from thermal_pymc.questions.evidence import PlainPosterior, without_discrepancy
from thermal_pymc.questions.inquiry import Inquiry, plain_study
from thermal_pymc.questions.simulation import simulate
from thermal_pymc.study.experiment import thinned
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

_DRAWS, _BATCHES, _MOST_READINGS, _LEAST_ESS = 2000, 8, 25, 60


def area_metric(predicted: ArrayLike, observed: ArrayLike) -> float:
    """The area between the distribution functions of predictions and of data.

    Parameters
    ----------
    predicted, observed : array_like
        Draws of the prediction, and the readings.

    Returns
    -------
    float
        In their unit.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> tp.area_metric([0, 1, 2, 3], [1, 5])
    1.5
    """
    return float(stats.wasserstein_distance(np.ravel(predicted), np.ravel(observed)))


def u_pooling(u: ArrayLike) -> float:
    """The area between the distribution function of `u` and a uniform one.

    Parameters
    ----------
    u : array_like
        For each reading, the predicted probability of a lower one.

    Returns
    -------
    float
        From 0, for a perfect match, to 0.5.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> tp.u_pooling([0.5])
    0.25
    """
    edges = np.r_[0, np.sort(np.ravel(u)), 1]
    heights = np.linspace(0, 1, len(edges) - 1)
    after, before = edges[1:] - heights, edges[:-1] - heights
    return float(np.sum(after * abs(after) - before * abs(before)) / 2)


@dataclass(frozen=True, repr=False)
class Metrics:
    """`regimes` has the metrics, `experiments` the leave-one-out checks and `readings` each `u`."""

    regimes: pd.DataFrame
    experiments: pd.DataFrame
    readings: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.regimes.to_string()}\n\n{self.experiments.to_string()}"

    def _repr_html_(self) -> str:
        tables = self.regimes, self.experiments
        return "".join(t.to_html(index=False, float_format="{:.3g}".format) for t in tables)


def validation_metrics(study: Study | PreparedStudy, *, random_seed: Seed = None) -> Metrics:
    """The area, u-pooling and reliability metrics, from predicting each experiment from the rest.

    Parameters
    ----------
    study : Study
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    Metrics
        `regimes` has the metrics, `experiments` a check of each, and `readings` each one's `u`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> tp.validation_metrics(study).regimes.regime.tolist()
    ['validation', 'application']
    """
    return metrics_of(Inquiry.of(study, random_seed))


def metrics_of(inquiry: Inquiry) -> Metrics:
    plain, rng = inquiry.once(without_discrepancy), np.random.default_rng([inquiry.seed, 2])
    tolerance = inquiry.study.tolerance or inquiry.study.joint
    parts = [
        _predicted(plain, each, rng)
        for each in plain.nested.campaign.covariance.fitted
        if each.rows
    ]
    rows = pd.concat([table for table, _ in parts], ignore_index=True)
    draws, observed = np.hstack([values for _, values in parts]), rows.observed.to_numpy()
    lower, mean, upper = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
    rows = rows.assign(u=(draws < observed).mean(0), predicted=mean, lower=lower, upper=upper)
    allowed = tolerance.of(observed - rows.origin.to_numpy()) if tolerance else np.nan
    is_near = np.where(np.isnan(allowed), np.nan, abs(draws - observed) <= allowed)
    regimes = []
    for regime, part in rows.groupby("regime", sort=False):
        alike = part.groupby(["configuration", "sensor", "time"]).groups.values()

        def metrics(some: slice, at: pd.Index = part.index, alike: Sequence = alike) -> dict:
            return {
                "area": np.mean([area_metric(draws[some, i], observed[i]) for i in alike]),
                "u_pooling": u_pooling((draws[some, at] < observed[at]).mean(0)),
                "reliability": is_near[some, at].mean(),
            }

        batches = pd.DataFrame([metrics(slice(i, None, _BATCHES)) for i in range(_BATCHES)])
        counts = {"regime": regime, "experiments": part.experiment.nunique(), "readings": len(part)}
        errors = batches.sem().add_suffix("_mcse").to_dict()
        regimes.append(counts | metrics(slice(None)) | errors)
    checks = rows.assign(
        coverage_90=rows.observed.between(lower, upper),
        rms_error=(observed - mean) ** 2,
        least_tail=np.maximum(2 * np.minimum(rows.u, 1 - rows.u), 1 / _DRAWS),
    )
    summary = {"coverage_90": "mean", "rms_error": lambda v: v.mean() ** 0.5, "least_tail": "min"}
    experiments = checks.groupby(["experiment", "regime"], sort=False).agg(summary).reset_index()
    return Metrics(
        pd.DataFrame(regimes), experiments, rows.drop(columns=["origin", "configuration"])
    )


def material_trends(study: Study | PreparedStudy) -> pd.DataFrame:
    """A least-squares line through each tested property, against temperature.

    Parameters
    ----------
    study : Study

    Returns
    -------
    pandas.DataFrame
        A row for each property: its mean and sd, the line, and whether it has a `trend`, which is
        a slope beyond three errors.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> tp.material_trends(study).set_index("property").trend.to_dict()
    {'k': True, 'rho_c': False}
    """
    rows = []
    for tests in plain_study(study).materials:
        row = {"property": tests.name, "unit": tests.unit, "tests": len(tests.values)}
        row |= {"mean": tests.values.mean(), "sd": pd.Series(tests.values).std(), "trend": False}
        if np.ptp(tests.temperatures) and len(tests.values) > 2:
            line = stats.linregress(tests.temperatures, tests.values)
            row |= {"intercept": line.intercept, "intercept_se": line.intercept_stderr}
            row |= {"slope": line.slope, "slope_se": line.stderr, "trend": line.pvalue < 0.0027}
        rows.append(row)
    return pd.DataFrame(rows)


def _predicted(
    plain: PlainPosterior, fitted: Fitted, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Some of an experiment's readings, and draws of them for a new specimen given all the rest."""
    nested, drawn, experiment = plain.nested, plain.draws, fitted.experiment
    campaign, own = nested.campaign, nested.campaign.own(fitted.experiment)
    rest = drawn.log_rest + np.delete(drawn.logs, fitted.index, 1).sum(1)
    weights = normalised(np.fmax(rest, -1e300))[0]
    # Reweighting fails where this experiment is much of what is known.
    if 1 / (weights @ weights) < _LEAST_ESS or len(campaign.study.experiments) < 3:
        nested = Nested(verdict_campaign(campaign.prepared, hidden=fitted.index), rng)
        weights = (drawn := nested.sample()).weights
    count = _DRAWS * (10 if experiment.measured else 1)
    values = nested.values(drawn.points[rng.choice(len(weights), count, p=weights)])
    scores = dict(zip(own, rng.normal(size=(len(own), count)), strict=True))
    values |= specimen_at(campaign, own, values, scores)
    if measured := experiment.measured.items():
        logs = sum(each.error.log_likelihood(each.value, values[name]) for name, each in measured)
        picks = rng.choice(count, _DRAWS, p=normalised(np.asarray(logs))[0])
        values = {name: np.asarray(column)[picks] for name, column in values.items()}
    inputs = {**experiment.inputs, **{name: values[name] for name in experiment.priors}}
    model = campaign.prepared.model_of(experiment)
    traces = {
        name: rows.iloc[thinned(len(rows), _MOST_READINGS)] for name, rows in fitted.rows.items()
    }
    times = {name: rows.time.to_numpy() for name, rows in traces.items()}
    simulation = simulate(campaign, model, experiment, inputs, times, _DRAWS)
    configuration = repr(experiment.inputs), list(campaign.prepared.models).index(experiment.load)
    tables, columns = [], []
    for name, rows in traces.items():
        error, true = campaign.covariance.stated_error(experiment, name), simulation.shown[name]
        noise = campaign.covariance.noise_sd(experiment, name, values, times[name], true)
        biased = true + error.half_width(true) * rng.uniform(-1, 1, (_DRAWS, 1))
        read = rng.normal(biased, np.sqrt(noise**2 + surrogate_variance(simulation, name)))
        columns.append(read[np.resize(np.flatnonzero(np.isfinite(true).all(1)), _DRAWS)])
        labels = {"regime": experiment.regime, "origin": error.origin}
        tables.append(rows.assign(configuration=str(configuration), **labels))
    return pd.concat(tables).drop(columns=["held_out", "sigma"], errors="ignore"), np.hstack(
        columns
    )
