"""The per-reading factors, and a few sampled networks, as one of a run's answers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.density_ratio import bayes_factor
from thermal_pymc.inference.results.provenance import provenance
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.inference.retries import sample_until_converged
from thermal_pymc.networks.belief import network
from thermal_pymc.questions.inquiry import Answer, Inquiry, records
from thermal_pymc.questions.readings.validate import validate
from thermal_pymc.study.schema import ValidateSection


def answer(inquiry: Inquiry) -> "ReadingsAnswer":
    prepared, seed, sampler = inquiry.prepared, inquiry.seed, inquiry.study.sampler
    table = validate(prepared, random_seed=seed, progressbar=inquiry.progressbar)
    method = "iisga" if sampler.method is None or sampler.method == "nested" else sampler.method
    options: Any = {"draws": sampler.draws, "chains": sampler.chains}
    chosen = _least_expected(table, (inquiry.study.keys.validation or ValidateSection()).networks)
    results = {}
    for number, row in enumerate(chosen.itertuples(), start=1):
        model = network(prepared, row.experiment, row.sensor, row.time)
        results[f"network-{number}.nc"] = sample_until_converged(
            model, method, random_seed=seed + number, progressbar=inquiry.progressbar, **options
        )
    return ReadingsAnswer(table, chosen, results, seed)


@dataclass(frozen=True)
class ReadingsAnswer(Answer):
    """`results` has the sampled network of each of the `chosen` readings, by its file's name."""

    table: pd.DataFrame
    chosen: pd.DataFrame
    results: dict[str, Result]
    seed: int

    @cached_property
    def networks(self) -> list[dict[str, Any]]:
        pairs = zip(self.chosen.itertuples(), self.results.items(), strict=True)
        return [_network_entry(row, *result) for row, result in pairs]

    @property
    def failures(self) -> list[str]:
        unfinished = (entry for entry in self.networks if not entry["converged"])
        failures = [f"{entry['file']} has {entry['convergence']}." for entry in unfinished]
        if count := (~self.table.converged).sum():
            failures.append(f"The factors of {count} readings have not converged.")
        return failures

    def summary(self) -> dict[str, Any]:
        return {"validation": records(self.table), "networks": self.networks}

    def files(self) -> dict[str, Any]:
        saved = self.table.fillna({"reason": ""})
        saved.attrs = self.table.attrs | provenance(self.seed)
        return self.results | {"validation.nc": saved}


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
