"""Fitting a surrogate to a table of runs."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from thermal_pymc.data.outputs import stack
from thermal_pymc.data.runs import as_inputs
from thermal_pymc.errors import InputError
from thermal_pymc.models.surrogates.error_model import fit_error_model
from thermal_pymc.models.surrogates.pca import MOST_COMPONENTS, Directions, principal_directions
from thermal_pymc.models.surrogates.regressor import Fit, Regressor, stacked
from thermal_pymc.models.surrogates.surrogate import Surrogate, regressor_of
from thermal_pymc.models.surrogates.training_runs import TrainingRuns, training_runs
from thermal_pymc.models.surrogates.truncation import fit_truncation
from thermal_pymc.progress import progress_bar
from thermal_pymc.tensors.threads import one_blas_thread

# Once truncation is below this share of the regressors' squared error, or the next share of the
# outputs' variance, another component is not worth its cost in every prediction.
_TRUNCATION_SHARE = 0.15
_NEGLIGIBLE = 1e-9
# A component cannot be predicted if its held-out squared error is this share of its variance.
_UNPREDICTABLE = 0.9
# 90 % of a standard normal lies within this distance of zero.
_NORMAL_90 = 1.645


def fit_surrogate(
    inputs: Any,
    outputs: Any,
    kind: str = "gp",
    *,
    components: int | None = None,
    progressbar: bool = True,
) -> Surrogate:
    """Fit a regressor to each principal component of a simulator's runs.

    Runs with NaN outputs are left out, and inputs that never vary are set aside, each with a
    warning. Copies of a run count once, even if rounding or a tiny step has changed them.
    Replicates of a stochastic simulator are all used, and the error is that of one new run.

    Parameters
    ----------
    inputs : DataFrame or array
        Runs × inputs, test settings included. Unnamed inputs are called x0, x1 and so on.
    outputs : DataFrame, DataArray or array
        Runs × outputs, or runs × sensors × times. Labels are kept.
    kind : {"gp", "pce", "svr", "nn"}
        A Gaussian process, polynomial chaos, support-vector regression or a neural network.
    components : int, optional
        How many components to predict. By default they are added while they rebuild held-out
        runs better and can be predicted.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    Surrogate
        Its `check` describes the error on runs that were held out.

    Raises
    ------
    InputError
        If the tables do not match, or have fewer than eight different sets of inputs.

    Examples
    --------
    >>> import numpy as np
    >>> import thermal_pymc as tp
    >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
    >>> outputs = 100 * np.exp(-np.outer(inputs.rate, [10, 20, 40]))
    >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
    >>> surrogate.check["rms_error"] < 0.05
    True
    """
    make_regressor = regressor_of(kind)
    if components is not None and components < 1:
        raise InputError(f"components must be at least 1, not {components}")
    runs = training_runs(as_inputs(inputs), *stack(outputs))
    directions = principal_directions(runs.standardised, runs.folds, components or MOST_COMPONENTS)
    scores = runs.standardised @ directions.basis.T  # runs × components
    regressor = make_regressor(runs.x, runs.folds)
    # Threads speed up only the largest factorisations, and slow the small ones badly.
    with one_blas_thread() if len(runs.x) < 3000 else nullcontext():
        fits = _fit_components(regressor, scores, directions, components, progressbar)
        return _assembled(kind, runs, directions, scores.std(0)[: len(fits)], fits)


def _fit_components(
    regressor: Regressor,
    scores: np.ndarray,
    directions: Directions,
    components: int | None,
    progressbar: bool,
) -> list[Fit]:
    """Fit the columns of `scores` in turn: all if `components` is given, or as many as help."""
    weights = regressor.folds.weights(regressor.folds.checked)
    fits: list[Fit] = []
    squared_error = 0.0  # of the regressors so far, on held-out runs, summed over the outputs
    useful = 1  # the number of components up to the last that could be predicted
    with progress_bar("Fitting components", components, progressbar) as advance:
        for score in scores.T:
            fits.append(regressor.fit(score / score.std()))
            advance(1)
            missed_share = weights @ fits[-1].errors ** 2
            squared_error += missed_share * score.var()
            if missed_share < _UNPREDICTABLE:
                useful = len(fits)
            allowed = max(_TRUNCATION_SHARE * squared_error, _NEGLIGIBLE * directions.truncation[0])
            is_enough = directions.truncation[len(fits)] < allowed
            if components is None and (is_enough or len(fits) >= useful + 2):
                break
    return fits if components else fits[:useful]


def _assembled(
    kind: str, runs: TrainingRuns, directions: Directions, sizes: np.ndarray, fits: list[Fit]
) -> Surrogate:
    """The surrogate with its errors. `sizes` has the sd of each fitted component's score."""
    count, checked = len(fits), runs.folds.checked
    x, weights = runs.x[:checked], runs.folds.weights(checked)
    errors = np.transpose([fit.errors for fit in fits])  # checked runs × components
    variances = np.transpose([fit.variances for fit in fits])
    residuals = directions.residuals(count)  # leading runs × outputs
    # Most held-out runs of a crowded design have others close by. They cannot show that the error
    # in its empty parts is smaller than a Gaussian process itself expects.
    has_own_variance = "whitener" in fits[0].arrays
    least_scale = 1.0 if has_own_variance and runs.folds.is_crowded else 0.0
    error_model = fit_error_model(
        x, errors / np.sqrt(variances), np.sum(residuals**2, axis=1), runs.folds, least_scale
    )
    factors = error_model.factor(x)

    # `Surrogate.latent` multiplies the truncation's variance by the factor, so take that out.
    truncation = fit_truncation(residuals / np.sqrt(factors[: len(residuals), None]), runs.folds)
    basis = sizes[:, None] * directions.basis[:count] * runs.scales

    # Entry k of each curve is the held-out squared error with k components, over that with none.
    regression = np.r_[0, np.cumsum(weights @ errors**2 * sizes**2)]
    rebuilt = directions.truncation / directions.truncation[0]
    predicted = rebuilt[: count + 1] + regression / directions.truncation[0]
    arrays = {
        "error_trend": error_model.trend,
        "error_scale": error_model.scale,
        "error_correlation": block_diag(
            error_model.correlation, np.eye(len(truncation.directions))
        ),
        "basis": np.vstack([basis, truncation.directions * runs.scales]),
        "truncation_variance": truncation.variance * runs.scales**2,
        "truncation_examples": truncation.examples * runs.scales,
        "reconstruction_curve": np.sqrt(rebuilt),
        "prediction_curve": np.sqrt(predicted),
    }

    # A run's squared error, summed over outputs, is e B Bᵀ eᵀ for latent errors e and basis B.
    of_regressors = weights @ np.sum(errors @ (basis @ basis.T) * errors, axis=1)
    of_truncation = runs.folds.weights(len(residuals)) @ residuals**2 @ runs.scales**2
    expected = variances * error_model.scale * factors[:, None]
    check = {
        "rms_error": float(np.sqrt((of_regressors + of_truncation) / len(runs.scales))),
        "relative_error": float(np.sqrt(predicted[-1])),
        "coverage_90": float(weights @ np.mean(errors**2 < _NORMAL_90**2 * expected, axis=1)),
        "held_out_runs": checked,
        "scatter": runs.scatter,
    }
    return Surrogate(
        design=runs.design,
        fixed=runs.fixed,
        layout=runs.layout,
        envelope=runs.envelope,
        kind=kind,
        fitted=stacked([fit.arrays for fit in fits]),
        arrays=arrays,
        check=check,
        dropped_runs=runs.failed,
    )
