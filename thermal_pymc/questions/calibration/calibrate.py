"""Calibration in one call, of a study or of a surrogate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.inference.nested.draws import sample_nested
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.results.stack import Result
from thermal_pymc.inference.retries import sample_until_converged, study_seed
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.networks.campaign.network import calibration_campaign
from thermal_pymc.networks.field.network import FieldNetwork
from thermal_pymc.questions.calibration.direct_calibration import DirectCalibration
from thermal_pymc.questions.calibration.field_calibration import FieldCalibration
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.prepared import prepared
from thermal_pymc.study.schema import CalibrateSection
from thermal_pymc.study.study import Study


def calibrate(
    subject: Study | Emulator,
    observed: Any = None,
    *,
    settings: Any = None,
    priors: Mapping[str, Any] | None = None,
    likelihood: str | None = None,
    noise: float | Mapping[str, float] | None = None,
    covariance: np.ndarray | None = None,
    method: str | None = None,
    idata: Result | None = None,
    **options: Any,
) -> Calibration:
    """Calibrate a study, or a surrogate with the arguments of `calibration_model`.

    `method` and `options` go to `sample`. Pass `idata` if you have sampled the model yourself.
    """
    if isinstance(subject, Study):
        if any(v is not None for v in (observed, settings, priors, likelihood, noise, covariance)):
            raise InputError(
                "a study states its own data, priors and likelihood; change them there"
            )
        return _of_study(subject, method, idata, **options)
    if observed is None:
        raise InputError("give `observed`, the measured traces")
    arguments = settings, priors, likelihood or "latent", noise, covariance
    network = FieldNetwork(subject, observed, *arguments)
    idata = _sampled(network.model, method, 256, options) if idata is None else idata
    return FieldCalibration(network=network, idata=idata, assumed=network.assumed)


def _of_study(
    study: Study, method: str | None, idata: Result | None, random_seed: Seed = None, **options: Any
) -> Calibration:
    study = prepared(study, progressbar=options.get("progressbar", True))
    keys, sampler = study.keys.calibrate or CalibrateSection(), study.sampler
    seed, method = study_seed(study, random_seed), method or sampler.method
    options = {"draws": sampler.draws, "chains": sampler.chains, "random_seed": seed} | options
    units = study.input_units
    labels: dict[str, Any] = {"level": keys.level, "assumed": study.assumed, "units": units}
    labels["study"] = study
    if isinstance(study.model, Emulated) and method != "nested" and _is_flat(study):
        network, held_out = _field_network(study, study.model.emulator, keys)
        idata = _sampled(network.model, method, 256, options) if idata is None else idata
        return FieldCalibration(network=network, held_out=held_out, idata=idata, **labels)
    campaign = calibration_campaign(study)
    if not campaign.specimens and campaign.shared.keys() <= campaign.errors.priors.keys():
        raise InputError("every input is known, so there is nothing to calibrate; give one a prior")
    units |= {
        name: units[of] * (prior.dist == "Normal")
        for name, (of, prior) in campaign.populations.items()
    }
    has_specimens = campaign.specimens and len(study.experiments) > 1
    if idata is None and (method or ("nested" if has_specimens else "")) == "nested":
        idata = sample_nested(campaign, seed, options["chains"], options["draws"])
    if idata is None:
        idata = _sampled(
            campaign.model, method, 256 if study.model.is_closed_form else 128, options
        )
    return DirectCalibration(campaign=campaign, idata=idata, **labels)


def _sampled(model: pm.Model, method: str | None, population: int, options: dict) -> Result:
    if (method := method or "iisga") == "iisga":
        size = sum(value.size for value in model.initial_point().values())
        first = max(population, 64 * (size // 8 + 1))
        options = {"evidence_se": None, "first_population": first} | options
    elif method != "isa":
        options = options | {"checkpoint": None}
    return sample_until_converged(model, method, first_draws=4 * population, **options)


def _is_flat(study: Study) -> bool:
    """Whether all experiments share every unknown, so that the latent-space likelihood serves."""
    experiments = study.experiments
    if study.materials or any(p.hyper for e in study.conditions for p in e.priors.values()):
        return False
    has_own = any(e.own for e in experiments) and len(experiments) > 1
    is_varying = any(p.per_experiment for e in experiments for p in e.priors.values())
    is_mixed = len({tuple(e.priors) for e in experiments}) != 1
    return not (has_own or is_varying or is_mixed or any(e.measured for e in experiments))


def _field_network(
    study: Study, emulator: Emulator, keys: CalibrateSection
) -> tuple[FieldNetwork, pd.DataFrame]:
    experiments = study.built["written"].experiments
    priors, tables, variances = experiments[0].priors, [], []
    known = [name for name in emulator.input_names if name not in priors]
    for experiment in experiments:
        settings = {f"setting_{name}": experiment.inputs[name] for name in known}
        for name, rows in experiment.traces.items():
            error = experiment.sensors[name].error
            variances.append((name, np.mean(error.noise(rows.observed) ** 2)))
            tables.append(rows.assign(**settings))
    readings = pd.concat(tables, ignore_index=True)
    fitted = readings[~readings.held_out]
    observed: xr.DataArray = fitted.set_index(["experiment", "sensor", "time"]).observed.to_xarray()
    observed = observed.sel(
        {key: fitted[key].unique().tolist() for key in ("experiment", "sensor")}
    )
    settings = fitted.groupby("experiment").first().loc[observed.experiment.values]
    stated = pd.DataFrame(variances, columns=["sensor", "variance"]).groupby("sensor").variance
    is_stated = stated.min().all() and keys.likelihood != "diagonal"
    network = FieldNetwork(
        emulator,
        observed,
        {name: settings[f"setting_{name}"].to_numpy() for name in known},
        priors,
        keys.likelihood or "latent",
        np.sqrt(stated.mean()).to_dict() if is_stated else None,
    )
    return network, readings[readings.held_out]
