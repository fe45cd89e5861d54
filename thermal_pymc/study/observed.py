"""A surrogate and an array of readings as a study, so that they take the path that all do."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from thermal_pymc.data.codes import find_codes
from thermal_pymc.data.outputs import Layout, stack
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.interface import Load
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulated import Emulated
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.study import schema
from thermal_pymc.study.errors import ErrorStatement, log_normal, read_terms
from thermal_pymc.study.experiment import Experiment, readings_array
from thermal_pymc.study.instruments import term_of
from thermal_pymc.study.measurement import MeasurementError, Size
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.sensor import Sensor, UnknownNoise
from thermal_pymc.study.study import Study

LIKELIHOODS = ("latent", "independent", "bias", "full", "diagonal")
# With no initial temperature to rise from, errors are shares of how much the runs differ.
_USUAL_SHARE = 0.03


def study_of_observed(
    emulator: Emulator,
    observed: Any,
    settings: Any,
    priors: Mapping[str, Any] | None,
    likelihood: str,
    noise: float | Mapping[str, float] | None,
    covariance: np.ndarray | None,
    errors: Mapping[str, Any] | None,
) -> PreparedStudy:
    """The arguments are those of `calibration_model`."""
    if not isinstance(emulator, Emulator):
        raise InputError(
            "give a result of fit_surrogate, or of graph_model for a PyTensor function"
        )
    if likelihood not in LIKELIHOODS:
        raise InputError(
            f"unknown likelihood {likelihood!r}; {suggestion(likelihood, LIKELIHOODS)}"
        )
    if (likelihood == "full") != (covariance is not None):
        raise InputError("likelihood='full' and `covariance` go together; give both or neither")
    if likelihood in ("full", "diagonal") and noise is not None:
        raise InputError(f"the {likelihood} likelihood takes no `noise`; leave it out")
    matrix, layout, names = _stacked(observed, emulator.layout)
    if np.isinf(matrix).any():
        raise InputError("a reading is infinite; use NaN for one that is missing")
    matrix = _without_codes(matrix, layout, names)
    table = _settings(emulator, observed, settings, len(names))
    shared, assumed = _shared_inputs(emulator, parse_priors(priors or {}), list(table))
    model = Emulated(emulator, {name: float(i) for i, name in enumerate(emulator.layout.traces)})
    order = np.concatenate(list(layout.traces.values()))
    labels = layout.columns.iloc[order]
    read = labels.sensor[~np.isnan(matrix[:, order]).all(0)].unique()
    sensors = {name: _sensor(model, name, noise) for name in read}
    experiments = []
    for name, values, known in zip(names, matrix, table.to_numpy(), strict=True):
        if (rows := labels.assign(value=values[order]).dropna(subset="value")).empty:
            raise InputError(f"experiment {name!r} has no readings; remove it")
        inputs = shared | dict(zip(table, known.tolist(), strict=True))
        own = {key: sensors[key] for key in rows.sensor.unique()}
        experiments.append(Experiment(name, inputs, own, readings_array(rows)))
    keys = schema.parsed(schema.StudySection, {"model": {"kind": "runs"}, "errors": errors or {}})
    statement = ErrorStatement(
        experiments,
        likelihood,
        "spectral",
        read_terms(keys),
        {"discrepancy": log_normal(_USUAL_SHARE, 1.5)},
        emulator.spreads,
        covariance,
    )
    study = Study.of_fields(
        keys=keys,
        model=model,
        experiments=tuple(experiments),
        errors=statement,
        input_units=dict.fromkeys(model.inputs, ""),
        temperature_unit="",
        time_unit="",
        assumed=tuple(assumed),
        is_bare=True,
    )
    prepared = PreparedStudy(study, {Load(): model})
    statement.refuse_unused(statement.for_calibration(bool(prepared.surrogates)).terms)
    return prepared


def _without_codes(matrix: np.ndarray, layout: Layout, names: list) -> np.ndarray:
    """Experiments × readings, with NaN and a warning for loggers' codes."""
    is_code = find_codes(pd.Series(matrix.ravel()), (), False).reshape(matrix.shape)
    if is_code.any():
        row, column = np.argwhere(is_code)[0]
        label = layout.columns.iloc[column]
        warnings.warn(
            f"Loggers' codes were taken as missing values, {is_code.sum()} in all. The first is "
            f"{matrix[row, column]:g}, from {label.sensor!r} at {label.time:g} in experiment "
            f"{names[row]!r}.",
            stacklevel=2,
        )
    return np.where(is_code, np.nan, matrix)


def _sensor(model: Emulated, name: str, noise: float | Mapping[str, float] | None) -> Sensor:
    model.emulator.layout.times(name)  # names a sensor that the runs lack
    sensor = Sensor(name, model.places[name], MeasurementError(Size()), is_described=False)
    if noise is None:
        prior = log_normal(_USUAL_SHARE * model.emulator.spreads[name], 2.0)
        return replace(sensor, noise=UnknownNoise(prior, term_of("error_sigma", name), True))
    if isinstance(noise, Mapping) and name not in noise:
        raise InputError(f"noise has no value for {name!r}; {suggestion(name, noise)}")
    if not (sigma := noise[name] if isinstance(noise, Mapping) else noise) > 0:
        raise InputError(f"the noise of {name!r} must be positive")
    return replace(sensor, error=MeasurementError(Size(float(sigma))))


def _shared_inputs(
    emulator: Emulator, given: dict[str, float | Prior], settings: list[str]
) -> tuple[dict[str, float | Prior], list[str]]:
    """The value or prior of each input that is no setting, and those whose prior is assumed."""
    for name, value in given.items():
        if name in settings:
            raise InputError(f"{name!r} is both a setting and in the priors; keep one")
        _check_input(emulator, name, np.nan if isinstance(value, Prior) else value)
    given = emulator.priors | given
    free = [name for name in emulator.input_names if name not in settings]
    assumed = [name for name in free if name not in given]
    inputs = {name: given[name] if name in given else emulator.range_prior(name) for name in free}
    return inputs | emulator.fixed, assumed


def _check_input(emulator: Emulator, name: str, values: Any) -> None:
    if name in emulator.fixed:
        emulator.check_fixed(name, values)
    elif name not in emulator.input_names:
        remedy = suggestion(name, emulator.input_names)
        raise InputError(f"the model has no input {name!r}; {remedy}")


def _settings(emulator: Emulator, observed: Any, settings: Any, count: int) -> pd.DataFrame:
    """A row of known inputs for each experiment. They default to the coordinates of `observed`."""
    if settings is None:
        coords = observed.coords if isinstance(observed, xr.DataArray) else {}
        settings = {name: coords[name].values for name in emulator.input_names if name in coords}
    columns = {}
    for name in settings:
        values = np.atleast_1d(np.asarray(settings[name], float))
        _check_input(emulator, str(name), values)
        if len(values) not in (1, count) or not np.isfinite(values).all():
            raise InputError(
                f"setting {name!r} needs one number, or one for each of {count} experiments"
            )
        if name not in emulator.fixed:
            columns[str(name)] = np.resize(values, count)
    return pd.DataFrame(columns, index=range(count))


def _stacked(observed: Any, layout: Layout) -> tuple[np.ndarray, Layout, list]:
    """Experiments × readings, the readings' own labels, and the experiments' names."""
    only = next(iter(layout.traces)) if len(layout.traces) == 1 else None
    if isinstance(observed, Mapping) and not isinstance(observed, xr.Dataset):
        observed = pd.Series(observed)
    if isinstance(observed, pd.Series):
        observed = observed.to_frame(0).T
    if isinstance(observed, xr.DataArray) and {"sensor", "time", "output"} & set(observed.coords):
        leading = [dim for dim in observed.dims if dim not in ("sensor", "time", "output")]
        observed = observed if leading else observed.expand_dims("experiment")
        if only and "time" in observed.dims and observed.sizes.get("sensor", 1) == 1:
            observed = (
                observed
                if "sensor" in observed.dims
                else observed.drop_vars("sensor", errors="ignore").expand_dims("sensor")
            )
            observed = observed.assign_coords(sensor=[only])
        names = list(observed[leading[0] if leading else "experiment"].values.tolist())
        return (*stack(observed), names)
    if isinstance(observed, pd.DataFrame) and not isinstance(observed.columns, pd.RangeIndex):
        return (*stack(observed), list(observed.index))
    values = np.atleast_1d(np.asarray(observed, float))
    shape = tuple(map(len, layout.axes.values()))
    if values.shape[-len(shape) :] != shape and values.shape[-1] != len(layout.kept):
        raise InputError(
            f"observed has shape {values.shape}, but a run has {shape}; give one row for each "
            "experiment, or a DataArray labelled with its own sensors and times"
        )
    matrix = values.reshape(-1, len(layout.kept))[:, layout.kept]
    return matrix, layout, list(range(len(matrix)))
