"""Every reading beside its prediction, and how well the two agree."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.surrogate_check import SurrogateCheck
from thermal_pymc.questions.simulation import simulate, summarised
from thermal_pymc.study.experiment import thinned
from thermal_pymc.tensors.threads import one_blas_thread

DRAWS, _MOST_SHOWN = 600, 2000


def bands_of(campaign: Campaign, draws: Draws, check: SurrogateCheck | None) -> pd.DataFrame:
    """A row for each reading, or for 2,000 of a longer trace."""
    prepared, rng, tables = campaign.prepared, np.random.default_rng(0), []
    predicted: dict[Hashable, dict[str, dict]] = {}
    with one_blas_thread():
        for index, experiment in enumerate(campaign.study.experiments):
            traces = {name: prepared.rows(experiment, name) for name in experiment.traces}
            traces = {n: r.iloc[thinned(len(r), _MOST_SHOWN)] for n, r in traces.items() if len(r)}
            times = {name: rows.time.to_numpy() for name, rows in traces.items()}
            # In a dense field, replicates have one prediction.
            key: Hashable = index
            if campaign.errors.algorithm == "spectral":
                clocks = ((experiment.sensors[name], at.tobytes()) for name, at in times.items())
                key = (experiment.load, *experiment.inputs.items(), *clocks)
            if times and key not in predicted:
                predicted[key] = _predicted(campaign, index, times, draws, rng)
            for name, rows in traces.items():
                columns = dict(predicted[key][name])
                if check:
                    columns["simulator"] = columns["simulator"] + check.offset(
                        index, name, times[name]
                    )
                tables.append(rows.drop(columns="sigma", errors="ignore").assign(**columns))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(discrepancy=table.observed - table.simulator)


def scores_of(bands: pd.DataFrame) -> pd.DataFrame:
    parts = {"all": bands, "fitted": bands[~bands.held_out], "held out": bands[bands.held_out]}
    rows = {
        name: {
            "readings": len(part),
            "rms_model": np.sqrt(np.mean(part.discrepancy**2)),
            "rms_prediction": np.sqrt(np.mean((part.observed - part["mean"]) ** 2)),
            "coverage": part.observed.between(part.lower, part.upper).mean(),
            "half_width": np.mean(part.upper - part.lower) / 2,
        }
        for name, part in parts.items()
        if len(part)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("part")


def _predicted(
    campaign: Campaign,
    index: int,
    times: dict[str, np.ndarray],
    draws: Draws,
    rng: np.random.Generator,
) -> dict[str, dict[str, Any]]:
    experiment = campaign.study.experiments[index]
    model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(index, draws)
    simulation = simulate(campaign, model, experiment, inputs, times, DRAWS)
    columns = {}
    for name, departure in campaign.covariance.departures(simulation, draws, rng, index).items():
        alone = simulation.shown[name]
        band = summarised(alone, departure, campaign.study.level, rng)
        columns[name] = {"simulator": np.nanmean(alone, 0), "simulator_sd": np.nanstd(alone, 0)}
        columns[name] |= {key: band[key] for key in ("mean", "lower", "upper")}
    return columns
