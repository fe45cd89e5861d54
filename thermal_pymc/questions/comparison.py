"""ASME V&V 20's comparison: the error E = S − D of each reading, and its uncertainty u_val."""

import html
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.campaign import verdict_campaign
from thermal_pymc.questions.before_fitting import REPLICATES, BeforeFitting
from thermal_pymc.questions.inquiry import Inquiry, plain_study, records
from thermal_pymc.questions.uncertainties import Budget, standard_error
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.study import Study
from thermal_pymc.tensors.threads import one_blas_thread

# A study with more readings is thinned to about as many rows, but no trace to under the least.
_MOST_ROWS, _LEAST_ROWS = 20_000, 40
# The draws in each replicate are as many as this much work allows, within these powers of two.
# Work is counted in temperatures: one for each row, and one for each node at each step.
_MOST_WORK, _LEAST_DRAWS, _MOST_DRAWS = 6_000_000, 32, 512
_WORK_OF_A_CALL = 5000  # to a user's own function
_ROUGH = 0.1  # the relative Monte Carlo error of u_val that calls for a note


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `vv20` returns. Every u is a standard uncertainty, and `…_mcse` a Monte Carlo error.

    Attributes
    ----------
    readings
        A row for each reading: `S`, `D`, `E`, `u_num`, `u_input`, `u_D` and `u_val`. In a thinned
        trace, `stands_for` counts the readings that the row was picked from.
    traces
        A row for each sensor in each experiment: the RMS of E and of each u, the `worst_ratio` of
        |E| to u_val and its `worst_time`, and the share of readings `within_2u_val`. `joint` says
        that an input acts on both S and D, and `failed_draws` counts the solves that failed.
    inputs
        The `nominal` value behind S of each uncertain input, and its `sd`.
    notes
        What the numbers leave out, and any reason to doubt them.
    draws
        How many draws of the inputs were propagated through each experiment.
    axis
        "time", or "position", which then replaces it in the names of the columns.
    """

    readings: pd.DataFrame
    traces: pd.DataFrame
    inputs: pd.DataFrame
    notes: list[str]
    draws: int
    temperature_unit: str
    time_unit: str
    axis: str

    @property
    def worst_first(self) -> pd.DataFrame:
        """`traces`, by how far E goes beyond u_val."""
        return self.traces.sort_values("worst_ratio", ascending=False, kind="stable")

    def summary(self) -> dict[str, Any]:
        """Its part of summary.json, which is all but the rows of `readings`."""
        tables = {"traces": records(self.traces), "inputs": records(self.inputs)}
        return tables | {"notes": self.notes, "draws": self.draws}

    def __repr__(self) -> str:
        table = self._brief.to_string(index=False, float_format="{:.4g}".format, max_rows=60)
        return "\n".join([self._heading, table, *self.notes])

    def _repr_html_(self) -> str:
        table = self._brief.to_html(index=False, float_format="{:.4g}".format, max_rows=60)
        heading, *notes = (f"<p>{html.escape(text)}</p>" for text in [self._heading, *self.notes])
        return "".join([heading, table, *notes])

    @property
    def _heading(self) -> str:
        return f"ASME V&V 20's comparison before any fitting, in {self.temperature_unit}"

    @property
    def _brief(self) -> pd.DataFrame:
        details = ["rms_u_input_mcse", "rms_u_D_mcse", "joint", "failed_draws"]
        return self.traces.drop(columns=details)


def vv20(study: Study | PreparedStudy, *, random_seed: Seed = None) -> Comparison:
    """Compare the unfitted model with each reading, in the terms of ASME V&V 20.

    The comparison error is E = S − D, the prediction less the reading. S uses the priors, the
    measured inputs and the material tests, and none of the traces. For independent errors

        u_val² = u_num² + u_input² + u_D²

    and the model's own error probably lies within E ± 2 u_val. An input that acts on both S and D
    is propagated through both at once.

    Parameters
    ----------
    study : Study
        Each sensor needs its `error`.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    Comparison
        `readings` has the terms of each reading, and `traces` their RMS for each sensor.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-2005", "my-study"))
    >>> tp.vv20(study, random_seed=0).readings.u_D.round(1).tolist()
    [1.2, 1.0, 1.0]
    """
    plain_study(study).require_noise_for(["joint"])
    return comparison_of(Inquiry.of(study, random_seed))


def comparison_of(inquiry: Inquiry) -> Comparison:
    study, rng = inquiry.study, np.random.default_rng([inquiry.seed, 20])
    # A surrogate that was refitted about a posterior has seen the traces, so the first one serves.
    prepared = replace(inquiry.prepared, models=inquiry.prepared.outlines, bounds={})
    counts = [
        sum(len(prepared.rows(each, name)) for name in each.traces) for each in study.experiments
    ]
    if not any(counts):
        raise InputError("there is no reading after a test's start to compare; add `experiments`")
    kept_share = min(_MOST_ROWS / sum(counts), 1.0)
    count = _draws_in_a_replicate(prepared, kept_share * sum(counts))
    campaign, before = verdict_campaign(prepared), BeforeFitting(prepared, count, rng)
    budgets = [
        Budget(campaign, each, before.inputs_of(index))
        for index, each in enumerate(study.experiments)
        if counts[index]
    ]
    with one_blas_thread(), np.errstate(all="ignore"):
        compared = [trace for each in budgets for trace in _compared(each, kept_share, rng)]
    readings = pd.concat([rows for rows, _ in compared], ignore_index=True)
    traces = pd.DataFrame([summary for _, summary in compared])
    along_axis = {"time": study.axis, "worst_time": f"worst_{study.axis}"}
    readings, traces = (table.rename(columns=along_axis) for table in (readings, traces))
    units = {"temperature_unit": study.temperature_unit, "time_unit": study.time_unit}
    readings.attrs = units | {"random_seed": inquiry.seed}
    doubts = list(_doubts(budgets, readings, traces, REPLICATES * count))
    if not before.converged:
        doubts.append(
            "Sampling the material tests and measured inputs has not converged, so S and u_input "
            "are unreliable; check that their priors cover them."
        )
    for doubt in doubts:
        warnings.warn(f"V&V 20's comparison: {doubt}", RuntimeWarning, stacklevel=1)
    notes = [*doubts, *_remarks(prepared, readings, traces)]
    inputs = _inputs_table(budgets)
    return Comparison(readings, traces, inputs, notes, REPLICATES * count, axis=study.axis, **units)


def _draws_in_a_replicate(prepared: PreparedStudy, rows: float) -> int:
    """It depends on the study alone, and not on a clock, so that a seed repeats its answer."""

    def work_of_a_solve(model: ForwardModel) -> int:
        if isinstance(model, Conduction):
            return model.nodes * len(model.steps)
        return 0 if model.is_quick else _WORK_OF_A_CALL

    work = rows + sum(work_of_a_solve(prepared.model_of(e)) for e in prepared.study.experiments)
    affordable = np.clip(_MOST_WORK / (REPLICATES * work), _LEAST_DRAWS, _MOST_DRAWS)
    return 2 ** int(np.log2(affordable))


def _compared(
    budget: Budget, kept_share: float, rng: np.random.Generator
) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """For each of an experiment's traces, its rows of `readings` and its row of `traces`."""
    whole = _errors(budget)
    kept = {name: rows.assign(stands_for=1) for name, rows in whole.items()}
    allowed = {name: max(int(kept_share * len(rows)), _LEAST_ROWS) for name, rows in whole.items()}
    if long := {name: rows for name, rows in whole.items() if len(rows) > allowed[name]}:
        rough = budget.rough_variances(_column(long, "time"), _column(long, "S"))
        for name, rows in long.items():
            ratios = rows.E.abs() / np.sqrt(rows.stated**2 + rough[name])
            picks, sizes = _thinned(ratios.fillna(0).to_numpy(), allowed[name], rng)
            kept[name] = rows.iloc[picks].assign(stands_for=sizes)

    times = _column(kept, "time")
    numerical, predicted_mcse = budget.numerical(times), budget.predicted_mcse(times)
    for name, propagated in budget.propagated(times).items():
        rows = kept[name]
        stated = rows.stated.to_numpy() ** 2
        # Each is replicates × rows.
        variances = {
            "u_input": propagated.of_inputs,
            "u_D": propagated.of_sensor + stated,
            "u_val": propagated.of_both + stated + numerical[name] ** 2,
        }
        roots = {term: _root_of_mean(each) for term, each in variances.items()}
        labels = {"experiment": budget.experiment.name, "sensor": name}
        table = pd.DataFrame(
            labels
            | {column: rows[column].to_numpy() for column in ("time", "S", "D", "E")}
            | {"u_num": numerical[name]}
            | {term: value for term, (value, _) in roots.items()}
            | {"S_mcse": predicted_mcse[name]}
            | {f"{term}_mcse": mcse for term, (_, mcse) in roots.items()}
            | {"stands_for": rows.stands_for.to_numpy()}
        )
        over_all = {"readings": len(whole[name]), "rms_E": (whole[name].E ** 2).mean() ** 0.5}
        remarks = {"joint": budget.shares_an_input(name), "failed_draws": propagated.failed}
        yield table, labels | over_all | _over_the_trace(table, variances) | remarks


def _errors(budget: Budget) -> dict[str, pd.DataFrame]:
    """For each sensor, what is cheap at every reading: S, D, E and the `stated` part of u_D."""
    experiment, prepared = budget.experiment, budget.campaign.prepared
    traces = {name: prepared.rows(experiment, name) for name in experiment.traces}
    traces = {name: rows for name, rows in traces.items() if len(rows)}
    times, observed = _column(traces, "time"), _column(traces, "observed")
    return {
        name: pd.DataFrame(
            {
                "time": times[name],
                "S": predicted,
                "D": observed[name],
                "E": predicted - observed[name],
                "stated": budget.stated(name, times[name], observed[name]),
            }
        )
        for name, predicted in budget.predicted(times).items()
    }


def _column(tables: dict[str, pd.DataFrame], name: str) -> dict[str, np.ndarray]:
    return {sensor: rows[name].to_numpy() for sensor, rows in tables.items()}


def _thinned(
    ratios: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of at most `most` readings, and the length of the stretch that each is from.

    A pick is random within its stretch, since evenly spaced ones could all meet a cycled load at
    one phase. The readings with locally the largest `ratios` are stretches of their own, so that
    a brief misfit is neither lost nor counted as if it had lasted.
    """
    parts = np.array_split(np.arange(len(ratios)), most // 10)
    peaks = np.array([part[ratios[part].argmax()] for part in parts])
    even = np.linspace(0, len(ratios), most - 2 * len(peaks) + 1).astype(int)
    edges = np.unique(np.concatenate([even, peaks, peaks + 1]))
    return rng.integers(edges[:-1], edges[1:]), np.diff(edges)


def _root_of_mean(variances: np.ndarray) -> tuple[Any, Any]:
    """A standard uncertainty and its Monte Carlo error, from each replicate's variance."""
    root = np.sqrt(variances.mean(0))
    return root, standard_error(variances) / np.where(root == 0, 1.0, 2 * root)


def _over_the_trace(table: pd.DataFrame, variances: dict[str, np.ndarray]) -> dict[str, Any]:
    """The statistics of the rows at which the model did not fail. With none, they are NaN."""
    ratios = (table.E.abs() / table.u_val).to_numpy()
    is_known = ~np.isnan(ratios)
    if not is_known.any():
        is_known[0] = True
    sizes, ratios = table.stands_for.to_numpy()[is_known], ratios[is_known]
    weights = sizes / sizes.sum()
    found = {"rms_u_num": np.sqrt(table.u_num.to_numpy()[is_known] ** 2 @ weights)}
    for term, each in variances.items():
        found[f"rms_{term}"], found[f"rms_{term}_mcse"] = _root_of_mean(each[:, is_known] @ weights)
    if np.isnan(ratios).all():
        return found | dict.fromkeys(["worst_ratio", "worst_time", "within_2u_val"], np.nan)
    return found | {
        "worst_ratio": ratios.max(),
        "worst_time": table.time.to_numpy()[is_known][ratios.argmax()],
        "within_2u_val": sizes[ratios <= 2].sum() / sizes.sum(),
    }


def _inputs_table(budgets: Sequence[Budget]) -> pd.DataFrame:
    rows = []
    for budget in budgets:
        inputs, units = budget.inputs, budget.campaign.study.input_units
        for name in budget.experiment.priors:
            nominal, sd = inputs.nominal[name], float(np.std(inputs.draws[name]))
            rows.append((budget.experiment.name, name, units.get(name, ""), nominal, sd))
    return pd.DataFrame(rows, columns=["experiment", "input", "unit", "nominal", "sd"])


def _doubts(
    budgets: Sequence[Budget], readings: pd.DataFrame, traces: pd.DataFrame, draws: int
) -> Iterator[str]:
    """Why the numbers may be wrong."""
    if missing := int(readings.stands_for[(readings.E + readings.u_val).isna()].sum()):
        yield (
            f"The model fails at the nominal inputs, or at every draw, for {missing:,} readings, "
            "which have no E or no u_val."
        )
    if traces.failed_draws.any():
        worst = traces.loc[traces.failed_draws.idxmax()]
        yield (
            f"The model failed on {worst.failed_draws:,} of {draws:,} draws of the inputs in "
            f"{worst.experiment!r}, and on no more elsewhere. They are left out, so u_input "
            "may be too small."
        )
    if (traces.rms_u_val_mcse > _ROUGH * traces.rms_u_val).any():
        yield (
            "A few extreme draws of the inputs decide u_val, so it is rough; a prior may reach "
            "values that are not physical."
        )
    reasons = (why for each in budgets for why in each.model.outside_domain(each.inputs.draws))
    if why := next(reasons, None):
        yield f"The surrogate is extrapolated, so S and u_input may be wrong: {why}."


def _remarks(
    prepared: PreparedStudy, readings: pd.DataFrame, traces: pd.DataFrame
) -> Iterator[str]:
    """What the numbers leave out, and where they depart from the plain formula."""
    study = prepared.study
    sensors = [sensor for each in study.experiments for sensor in each.sensors.values()]
    if isinstance(study.model, Simulator):
        counted = "interpolation between its outputs"
        counted += " and the surrogate's error" if prepared.surrogates else ""
        yield (
            "The numerical error of your own simulator is unknown, and is not counted: u_num has "
            f"only {counted}."
        )
    if traces.joint.any():
        names = ", ".join(map(repr, traces.sensor[traces.joint].unique()))
        yield (
            f"An input acts on both S and D for {names}, so its u_val is propagated jointly, and "
            "is not the root sum of squares of the three terms."
        )
    if any(sensor.noise for sensor in sensors):
        yield "A noise that is to be learnt counts in u_D as the RMS of its prior."
    if not all(sensor.states_bias for sensor in sensors):
        yield "Where a sensor states no `bias`, u_D has none."
    if prepared.unused_readings:
        yield f"{prepared.unused_readings:,} readings lie outside the simulator's outputs."
    if (total := traces.readings.sum()) > len(readings):
        yield (
            f"The uncertainties are found at {len(readings):,} of the {total:,} readings, "
            "including those where E is largest against u_val. The RMS of E is over them all."
        )
