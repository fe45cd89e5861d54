"""The per-reading factors, answered for `run`."""

from functools import partial
from typing import Any

import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.density_ratio import bayes_factor
from thermal_pymc.inference.results.provenance import provenance
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.inference.retries import sample_until_converged
from thermal_pymc.networks.belief import network
from thermal_pymc.questions.readings.validate import validate
from thermal_pymc.report import figures
from thermal_pymc.report.answers import Answer, Sitting
from thermal_pymc.report.findings import MEANING, validation_findings
from thermal_pymc.report.page import MOST_FIGURES, MOST_ROWS, picture, render
from thermal_pymc.study.study import Study


def answer_validation(sitting: Sitting) -> Answer:
    study, seed, sampler = sitting.study, sitting.seed, sitting.study.sampler
    table = validate(study, random_seed=seed, progressbar=sitting.progressbar)
    method = "iisga" if sampler.method is None or sampler.method == "nested" else sampler.method
    options = {"draws": sampler.draws, "chains": sampler.chains, "progressbar": sitting.progressbar}
    networks, densities = [], {}
    for number, row in enumerate(_least_expected(table, study.networks).itertuples(), start=1):
        model = network(study, row.experiment, row.sensor, row.time)
        result = sample_until_converged(model, method, random_seed=seed + number, **options)  # type: ignore[arg-type]
        name = sitting.save(f"network-{number}.nc", result)
        networks.append(_network_entry(row, name, result))
        plot = partial(figures.plot_densities, result, at=row.predicted, unit=sitting.unit)
        densities[name] = picture(plot)
    saved = table.fillna({"reason": ""})
    saved.attrs = table.attrs | provenance(seed)
    sitting.save("validation.nc", saved)
    failures = [f"{e['file']} has {e['convergence']}." for e in networks if not e["converged"]]
    if not table.converged.all():
        failures.append(f"The factors of {(~table.converged).sum()} readings have not converged.")
    html = render(
        "validation",
        experiments=[_experiment_entry(study, i, table) for i in range(len(study.experiments))],
        networks=networks,
        densities=densities,
        unit=sitting.unit,
        time_unit=study.time_unit,
        meaning=MEANING,
        interval=study.tolerance is not None,
    )
    worst = f"line sampling; the largest error in log₁₀ B is {table.log10_mcse.max():.2g}"
    diagnostics = [
        ("per-reading factors", worst),
        *((e["file"], e["convergence"]) for e in networks),
    ]
    findings = validation_findings(table, each_experiment=len(study.questions) == 1)
    summary = {"validation": table.to_dict("records"), "networks": networks}
    return Answer(summary, findings, html, failures, diagnostics)


def _experiment_entry(study: Study, index: int, table: pd.DataFrame) -> dict[str, Any]:
    name = study.experiments[index].name
    rows = table[table.experiment == name]
    panels = [partial(figures.plot_readings, study, index)]
    if rows.log10_bayes_factor.count() > 1:
        panels.append(partial(figures.plot_factors, rows))
    return {
        "name": name,
        "figure": picture(*panels) if index < MOST_FIGURES else None,
        "rows": rows.iloc[:: -(-len(rows) // MOST_ROWS)].to_dict("records"),
        "count": len(rows),
    }


def _least_expected(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The least expected reading of each of the `count` most surprising experiments."""
    scored = table[table.log10_bayes_factor.notna() & ~table.upper_bound]
    ranked = scored.sort_values("tail_probability", kind="stable")
    return ranked.drop_duplicates("experiment").head(count).sort_index()


def _network_entry(row: Any, file: str, result: Result) -> dict[str, Any]:
    posterior = groups_of(result)["posterior"]
    try:
        from_draws = repr(bayes_factor(result, "T", at=row.predicted))
    except InputError:
        from_draws = "neither the prior nor the posterior draws reach the prediction"
    return (
        {key: getattr(row, key) for key in ("experiment", "sensor", "time", "predicted")}
        | {key: posterior.attrs[key] for key in ("method", "convergence", "max_r_hat", "min_ess")}
        | {
            "converged": bool(posterior.attrs["converged"]),
            "chains": posterior.sizes["chain"],
            "draws": posterior.sizes["draw"],
            "from_draws": from_draws,
            "file": file,
        }
    )
