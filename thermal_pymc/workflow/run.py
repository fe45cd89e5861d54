"""A study from its file to its report."""

import hashlib
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from thermal_pymc.assessment.from_draws import bayes_factor
from thermal_pymc.errors import ConvergenceWarning, InputError
from thermal_pymc.networks.belief import network
from thermal_pymc.reporting.findings import validation_findings
from thermal_pymc.reporting.report import render_report
from thermal_pymc.results.provenance import FORMAT_VERSION, Seed, provenance
from thermal_pymc.results.stack import Result, groups_of
from thermal_pymc.study.study import Study, load_study
from thermal_pymc.workflow import output
from thermal_pymc.workflow.sampling import sample_until_converged
from thermal_pymc.workflow.validate import study_seed, validate


def run(
    study: Study | str | PathLike[str],
    out: str | PathLike[str],
    *,
    random_seed: Seed = None,
    overwrite: bool = False,
    progressbar: bool = True,
) -> dict[str, Any]:
    """Answer a study's questions, write the results to the folder `out` and return the summary."""
    study = study if isinstance(study, Study) else load_study(study)
    out = Path(out)
    output.check_destination(out, overwrite)
    seed = study_seed(study, random_seed)
    inputs = [
        {"name": file.name, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        for file in dict.fromkeys(study.files)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        table = validate(study, random_seed=seed, progressbar=progressbar)
        runs, networks = {}, []
        for number, row in enumerate(_least_expected(table, study.networks).itertuples(), start=1):
            model = network(study, row.experiment, row.sensor, row.time)
            name = f"network-{number}.nc"
            runs[name] = sample_until_converged(
                model, **study.sampler.options(seed + number), progressbar=progressbar
            )
            networks.append(_network_entry(row, name, runs[name]))

    failures = [f"{e['file']} has {e['convergence']}." for e in networks if not e["converged"]]
    if not table.converged.all():
        failures.append(f"The factors of {(~table.converged).sum()} readings have not converged.")
    refusal = ["This run has not converged, so it gives no verdict.", *failures]
    summary = output.plain(
        {
            "format_version": FORMAT_VERSION,
            "title": study.title,
            "notes": study.notes,
            "converged": not failures,
            "findings": refusal if failures else validation_findings(table),
            "temperature_unit": study.temperature_unit,
            "validation": table.to_dict("records"),
            "networks": networks,
            "inputs": inputs,
            "provenance": provenance(seed),
        }
    )
    with output.staged(out) as folder:
        for name, result in runs.items():
            result.to_netcdf(str(folder / name), engine="h5netcdf")
        dataset = table.fillna({"reason": ""}).rename_axis("reading").to_xarray()
        dataset.attrs = table.attrs | summary["provenance"]
        dataset.to_netcdf(folder / "validation.nc", engine="h5netcdf")
        (folder / output.REPORT).write_text(render_report(study, summary, table, runs), "utf-8")
        (folder / output.SUMMARY).write_text(output.to_json(summary), "utf-8")
    return summary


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
