"""Fitting a surrogate to a table of runs."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from thermal_pymc.data.outputs import Layout, stack
from thermal_pymc.data.runs import as_inputs
from thermal_pymc.errors import InputError
from thermal_pymc.models.design import MOST_RUNS
from thermal_pymc.models.surrogates.emulator import envelope_of, sensor_spreads
from thermal_pymc.models.surrogates.error_model import fit_error_model, trend_features
from thermal_pymc.models.surrogates.pca import MOST_COMPONENTS, Directions, principal_directions
from thermal_pymc.models.surrogates.regressor import Arrays, Fit, Regressor, stacked
from thermal_pymc.models.surrogates.surrogate import Surrogate, regressor_of
from thermal_pymc.progress import progress_bar
from thermal_pymc.tensors.threads import one_blas_thread

_FEWEST_RUNS = 8
# Of the squared error. Below this, another component is not worth its cost in every prediction.
_TRUNCATION_SHARE = 0.15
_UNPREDICTABLE = 0.9  # a component's held-out squared error, over its variance


def fit_surrogate(
    inputs: Any,
    outputs: Any,
    kind: str = "gp",
    *,
    components: int | None = None,
    progressbar: bool = True,
) -> Surrogate:
    """Fit `kind` ("gp", "pce", "svr" or "nn") to the principal components of a simulator's runs.

    `inputs` is runs × inputs, test settings included. `outputs` is runs × outputs, or runs ×
    sensors × times; labels are kept. Components are added while they rebuild held-out runs better
    and can be predicted, unless `components` fixes their number. Runs with NaN outputs are left
    out, and inputs that never vary are set aside, each with a warning.
    """
    make_regressor = regressor_of(kind)
    if components is not None and components < 1:
        raise InputError(f"components must be at least 1, not {components}")
    design, fixed, matrix, layout, dropped = _cleaned(as_inputs(inputs), *stack(outputs))
    envelope = envelope_of(matrix)
    scales = np.empty(matrix.shape[1])
    for sensor, spread in sensor_spreads(layout, envelope).items():
        scales[layout.traces[sensor]] = spread
    matrix -= envelope[1]
    matrix /= scales
    blank = Surrogate(design, fixed, layout, envelope, kind, {}, {}, {}, dropped)
    x = np.ascontiguousarray(blank.scaled(design.to_numpy(), np))
    directions = principal_directions(matrix, components or MOST_COMPONENTS)
    scores = matrix @ directions.basis.T
    sizes = scores.std(0)
    # Threads speed up only the largest factorisations, and slow the small ones badly.
    with one_blas_thread() if len(x) < 3000 else nullcontext():
        fits = _fit_components(
            make_regressor(x), scores / sizes, sizes, directions, components, progressbar
        )
    count = len(fits)
    errors, variances = (np.array([getattr(f, n) for f in fits]).T for n in ("errors", "variances"))
    truncation, examples = directions.residuals(count)
    error_model = fit_error_model(x[: len(errors)], errors, variances)
    factors = np.exp(trend_features(x[: len(errors)]) @ error_model["error_trend"])
    explained = np.cumsum(np.mean(errors**2, axis=0) * sizes[:count] ** 2)
    arrays = error_model | {
        "basis": sizes[:count, None] * directions.basis[:count] * scales,
        "truncation_variance": truncation * scales**2 / factors.mean(),
        "truncation_examples": examples * scales / np.sqrt(factors.mean()),
        "reconstruction_curve": np.sqrt(directions.truncation / directions.truncation[0]),
        "prediction_curve": np.sqrt(
            (np.r_[0, explained] + directions.truncation[: count + 1]) / directions.truncation[0]
        ),
    }
    fitted = stacked([fit.arrays for fit in fits])
    surrogate = replace(
        blank, fitted=fitted, arrays=_with_missed_directions(arrays, scales, len(x))
    )
    expected = variances * error_model["error_scale"] * factors[:, None]
    misses = (
        errors @ arrays["basis"]
        if errors.size * len(scales) < 1e9
        else errors[:200] @ arrays["basis"]
    )
    surrogate.check.update(
        rms_error=float(np.sqrt(np.mean(misses**2) + np.mean(truncation * scales**2))),
        relative_error=float(arrays["prediction_curve"][-1]),
        coverage_90=float(np.mean(errors**2 < 1.645**2 * expected)),
        held_out_runs=len(errors),
    )
    return surrogate


def _with_missed_directions(arrays: Arrays, scales: np.ndarray, runs: int) -> Arrays:
    """A few runs predict few components and miss much, in directions that can still be known.

    Those join the basis with a mean of zero, or calibration would take them for discrepancy.
    """
    if runs > 128:
        return arrays
    examples = arrays["truncation_examples"] / scales
    _, sizes, directions = np.linalg.svd(examples, full_matrices=False)
    count = min(6, len(sizes) // 2, np.sum(sizes > 1e-6 * np.sqrt(examples.size)))
    if not count:
        return arrays
    directions = directions[:count]
    missed = sizes[:count, None] * directions * scales / np.sqrt(len(examples))
    left = (examples - examples @ directions.T @ directions) * scales
    variance = np.maximum(arrays["truncation_variance"] - (missed**2).sum(0), (left**2).mean(0))
    return arrays | {
        "basis": np.r_[arrays["basis"], missed],
        "error_correlation": block_diag(arrays["error_correlation"], np.eye(count)),
        "truncation_examples": left,
        "truncation_variance": variance,
    }


def _fit_components(
    regressor: Regressor,
    scores: np.ndarray,
    sizes: np.ndarray,
    directions: Directions,
    components: int | None,
    progressbar: bool,
) -> list[Fit]:
    fits: list[Fit] = []
    error, useful = 0.0, 1
    with progress_bar("Fitting components", components, progressbar) as advance:
        for z, size in zip(scores.T, sizes, strict=True):
            fits.append(regressor.fit(np.ascontiguousarray(z)))
            advance(1)
            missed = np.mean(fits[-1].errors ** 2)
            error += missed * size**2
            useful = len(fits) if missed < _UNPREDICTABLE else useful
            left = directions.truncation[len(fits)]
            is_enough = left < max(_TRUNCATION_SHARE * error, 1e-9 * directions.truncation[0])
            if components is None and (is_enough or len(fits) >= useful + 2):
                break
    return fits if components else fits[:useful]


def _cleaned(
    inputs: pd.DataFrame, matrix: np.ndarray, layout: Layout
) -> tuple[pd.DataFrame, dict[str, float], np.ndarray, Layout, list[int]]:
    """The usable runs, in a fixed random order, as a copy."""
    if len(inputs) != len(matrix):
        raise InputError(
            f"there are {len(inputs)} runs of inputs but {len(matrix)} of outputs; "
            "give one row of each for every run"
        )
    if len(inputs) > MOST_RUNS:
        raise InputError(f"{len(inputs)} runs are more than the {MOST_RUNS} allowed; pass a subset")
    finite = np.isfinite(matrix)
    kept = finite.any(0)
    whole = finite[:, kept].all(1) & kept.any()
    dropped = (np.flatnonzero(~whole) + 1).tolist()
    listed = ", ".join(map(str, dropped[:10])) + (", …" if len(dropped) > 10 else "")
    if len(dropped) > len(matrix) / 2:
        raise InputError(
            f"{len(dropped)} of {len(matrix)} runs have NaN outputs ({listed}); "
            "cut the traces to the times that all runs reach"
        )
    if dropped:
        warnings.warn(f"runs with NaN outputs are left out: {listed}", stacklevel=3)
    if not kept.all():
        names = layout.columns.sensor[~kept].unique().tolist()
        warnings.warn(f"outputs that are NaN in every run are left out, in {names}", stacklevel=3)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(whole))
    design = inputs.iloc[rows].reset_index(drop=True)
    fixed = {name: float(design[name].iloc[0]) for name in design if design[name].nunique() == 1}
    if fixed:
        warnings.warn(f"inputs that never vary are held fixed: {', '.join(fixed)}", stacklevel=3)
    design = design.drop(columns=list(fixed))
    design.attrs["all_inputs"] = list(inputs.columns)
    if len(design) < (fewest := max(_FEWEST_RUNS, design.shape[1] + 2)):
        raise InputError(f"{len(design)} runs are too few; these inputs need at least {fewest}")
    matrix = matrix[np.ix_(rows, np.flatnonzero(kept))]
    if design.empty or not np.ptp(matrix, axis=0).any():
        raise InputError("the inputs or the outputs are the same in every run; check the table")
    return design, fixed, matrix, replace(layout, kept=kept), dropped
