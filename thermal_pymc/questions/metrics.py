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
from thermal_pymc.networks.campaign.block import Member
from thermal_pymc.networks.campaign.network import Campaign
from thermal_pymc.questions.verdict import AsItStands
from thermal_pymc.study.experiment import thinned
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.questions import MaterialTests

_DRAWS, _BATCHES, _MOST_READINGS, _LEAST_ESS = 2000, 8, 25, 60


def area_metric(predicted: ArrayLike, observed: ArrayLike) -> float:
    """The area between the distribution functions of draws and of data, in their unit."""
    return float(stats.wasserstein_distance(np.ravel(predicted), np.ravel(observed)))


def u_pooling(u: ArrayLike) -> float:
    """The area, from 0 to ½, between the distribution function of `u` and a uniform one.

    Each `u` is the predicted probability of a value below one observation.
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


def leave_one_out(plain: AsItStands, tolerance: Size | None, rng: np.random.Generator) -> Metrics:
    members = plain.nested.campaign.members
    parts = [_predicted(plain, member, rng) for member in members if member.traces]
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


def trend_table(materials: Sequence[MaterialTests]) -> pd.DataFrame:
    """A least-squares line through each property. There is a `trend` beyond three errors."""
    rows = []
    for tests in materials:
        row = {"property": tests.name, "unit": tests.unit, "tests": len(tests.values)}
        row |= {"mean": tests.values.mean(), "sd": pd.Series(tests.values).std(), "trend": False}
        if np.ptp(tests.temperatures) and len(tests.values) > 2:
            line = stats.linregress(tests.temperatures, tests.values)
            row |= {"intercept": line.intercept, "intercept_se": line.intercept_stderr}
            row |= {"slope": line.slope, "slope_se": line.stderr, "trend": line.pvalue < 0.0027}
        rows.append(row)
    return pd.DataFrame(rows)


def _predicted(
    plain: AsItStands, member: Member, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Some of an experiment's readings, and draws of them for a new specimen given all the rest."""
    nested, drawn, experiment = plain.nested, plain.draws, member.experiment
    campaign = nested.campaign
    rest = drawn.log_rest + np.delete(drawn.logs, member.index, 1).sum(1)
    weights = normalised(np.fmax(rest, -1e300))[0]
    # Reweighting fails where this experiment is much of what is known.
    if 1 / (weights @ weights) < _LEAST_ESS or len(campaign.members) < 3:
        nested = Nested(Campaign(campaign.study, campaign.errors, hidden=member.index), rng)
        weights = (drawn := nested.sample()).weights
    count = _DRAWS * (10 if experiment.measured else 1)
    shared = nested.values(drawn.points[rng.choice(len(weights), count, p=weights)])
    scores = dict(zip(member.own, rng.normal(size=(len(member.own), count)), strict=True))
    values = {name: shared.get(name) for name in experiment.priors}
    values |= specimen_at(campaign, member.own, shared, scores)
    if measured := experiment.measured.items():
        logs = sum(each.error.log_likelihood(each.value, values[name]) for name, each in measured)
        picks = rng.choice(count, _DRAWS, p=normalised(np.asarray(logs))[0])
        values = {name: np.asarray(column)[picks] for name, column in values.items()}
    inputs, tables, columns = {**experiment.inputs, **values}, [], []
    for name in member.traces:
        rows = experiment.traces[name].query("time > 0")
        rows, error = (
            rows.iloc[thinned(len(rows), _MOST_READINGS)],
            campaign.sensor_error(experiment, name),
        )
        place = np.reshape(experiment.sensors[name].place(inputs), (-1, 1))
        true = campaign.study.model.evaluate(inputs, place, rows.time) + np.zeros((_DRAWS, 1))
        true = true[np.resize(np.flatnonzero(np.isfinite(true).all(1)), _DRAWS)]
        biased = true + error.half_width(true) * rng.uniform(-1, 1, (_DRAWS, 1))
        columns.append(rng.normal(biased, error.noise(true)))
        labels = {"regime": experiment.regime, "origin": error.origin}
        tables.append(rows.assign(configuration=repr(experiment.inputs), **labels))
    return pd.concat(tables).drop(columns="held_out"), np.hstack(columns)
