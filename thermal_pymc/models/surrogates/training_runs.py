"""From a user's table of runs to the rows that a surrogate is fitted to."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from thermal_pymc.data.outputs import Layout
from thermal_pymc.errors import InputError
from thermal_pymc.models.design import MOST_RUNS
from thermal_pymc.models.surrogates import repeats
from thermal_pymc.models.surrogates.emulator import envelope_of, sensor_spreads
from thermal_pymc.models.surrogates.folds import Folds
from thermal_pymc.models.surrogates.scaling import InputScaling

_FEWEST_RUNS = 8
# Warnings name the line that called `fit_surrogate`.
_CALLER = 4


@dataclass(frozen=True)
class TrainingRuns:
    """The usable runs, without copies, in the fixed random order that `folds` describes."""

    design: pd.DataFrame  # runs × the inputs that vary
    fixed: dict[str, float]  # the inputs that do not
    x: np.ndarray  # `design` scaled to ±1
    standardised: np.ndarray  # runs × kept outputs: (output − its mean) / `scales`
    scales: np.ndarray  # for each kept output, its sensor's spread over the runs
    layout: Layout
    envelope: np.ndarray  # as `Emulator` has it
    folds: Folds
    scatter: float  # the sd between replicates, in the outputs' units
    failed: list[int]  # the runs with NaN outputs, counted from one


def training_runs(inputs: pd.DataFrame, outputs: np.ndarray, layout: Layout) -> TrainingRuns:
    """Check, thin and order the runs. `outputs` is runs × outputs, and is not changed."""
    if len(inputs) != len(outputs):
        raise InputError(
            f"there are {len(inputs)} runs of inputs but {len(outputs)} of outputs; "
            "give one row of each for every run"
        )
    if len(inputs) > MOST_RUNS:
        raise InputError(f"{len(inputs)} runs are more than the {MOST_RUNS} allowed; pass a subset")
    is_whole, layout = _finite_part(outputs, layout)
    inputs, outputs = inputs[is_whole], outputs[np.ix_(is_whole, layout.kept)]
    varying = inputs.loc[:, inputs.nunique() > 1]
    if len(inputs) < (fewest := _fewest_runs(varying)):
        raise InputError(f"{len(inputs)} runs are too few; these inputs need at least {fewest}")
    if varying.empty or not np.ptp(outputs, axis=0).any():
        raise InputError("the inputs or the outputs are the same in every run; check the table")

    # Copies go before the shuffle, so that a table with copies gives the very same surrogate.
    scales = _output_scales(layout, envelope_of(outputs))
    is_copy = repeats.find_copies(_positions(varying), outputs, scales)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_copy))
    design, fixed = _varying_and_fixed(inputs.iloc[rows])
    outputs, positions = outputs[rows], _positions(design)
    distinct = len(np.unique(repeats.replicate_sets(positions)))
    if distinct < (fewest := _fewest_runs(design)):
        raise InputError(
            f"the runs repeat only {distinct} different sets of inputs; "
            f"add runs elsewhere, to make at least {fewest}"
        )

    x = _scaled(design)
    scatter = repeats.scatter_of(outputs, repeats.replicate_sets(x))
    envelope = envelope_of(outputs)
    scales = _output_scales(layout, envelope)
    outputs -= envelope[1]
    outputs /= scales

    groups = repeats.neighbour_groups(positions, outputs, fewest)
    order = _one_of_each_group_first(groups)
    design = design.iloc[order].reset_index(drop=True)
    design.attrs["all_inputs"] = list(inputs.columns)
    return TrainingRuns(
        design=design,
        fixed=fixed,
        x=x[order],
        standardised=outputs[order],
        scales=scales,
        layout=layout,
        envelope=envelope,
        folds=Folds(groups[order]),
        scatter=scatter,
        failed=(np.flatnonzero(~is_whole) + 1).tolist(),
    )


def _finite_part(outputs: np.ndarray, layout: Layout) -> tuple[np.ndarray, Layout]:
    """Whether each run is whole, and the layout without the outputs that no run has."""
    is_finite = np.isfinite(outputs)
    kept = is_finite.any(0)
    is_whole = is_finite[:, kept].all(1) & kept.any()
    failed = np.flatnonzero(~is_whole) + 1
    listed = ", ".join(map(str, failed[:10]))
    if len(failed) > 10:
        listed += ", …"
    if len(failed) > len(outputs) / 2:
        raise InputError(
            f"{len(failed)} of {len(outputs)} runs have NaN outputs ({listed}); "
            "cut the traces to the times that all runs reach"
        )
    if len(failed):
        warnings.warn(f"runs with NaN outputs are left out: {listed}", stacklevel=_CALLER)
    if not kept.all():
        names = layout.columns.sensor[~kept].unique().tolist()
        warnings.warn(
            f"outputs that are NaN in every run are left out, in {names}", stacklevel=_CALLER
        )
    return is_whole, replace(layout, kept=kept)


def _varying_and_fixed(inputs: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, float]]:
    fixed = {name: float(inputs[name].iloc[0]) for name in inputs if inputs[name].nunique() == 1}
    if fixed:
        warnings.warn(
            f"inputs that never vary are held fixed: {', '.join(fixed)}", stacklevel=_CALLER
        )
    return inputs.drop(columns=list(fixed)), fixed


def _fewest_runs(design: pd.DataFrame) -> int:
    return max(_FEWEST_RUNS, design.shape[1] + 2)


def _positions(design: pd.DataFrame) -> np.ndarray:
    """The scaled inputs in which to measure the distance between runs.

    A constant that some runs have rounded or nudged is left out. Scaling would stretch it over
    the whole box, and put a run far from its own copy.
    """
    is_narrow = design.max() - design.min() < 1e-4 * design.abs().max()
    is_constant = is_narrow & (design.nunique() <= 3)
    return _scaled(design if is_constant.all() else design.loc[:, ~is_constant])


def _scaled(design: pd.DataFrame) -> np.ndarray:
    return np.ascontiguousarray(InputScaling.of(design).apply(design.to_numpy(), np))


def _output_scales(layout: Layout, envelope: np.ndarray) -> np.ndarray:
    scales = np.empty(envelope.shape[1])
    for sensor, spread in sensor_spreads(layout, envelope).items():
        scales[layout.traces[sensor]] = spread
    return scales


def _one_of_each_group_first(groups: np.ndarray) -> np.ndarray:
    """The rows of every group's first run, then of every group's second, and so on."""
    place_in_group = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    return np.argsort(place_in_group, kind="stable")
