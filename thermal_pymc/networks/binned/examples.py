"""What a sensor might show at every reading, from the model over its priors' spread.

The nominal trace alone would not do: it may be flat where the true one is not.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study.experiment import Experiment

_WIDE_DRAWS, _WIDENING = 8, 1.3
_STEP = 0.25  # in prior standard deviations, over which a slope is taken
# A trace's own size counts as one more input, uncertain by this share, so that the statistics can
# show a cycle of the wrong amplitude even where no input could change it.
_SIZE_SD = 0.1


class Examples(NamedTuple):
    """`traces` is examples × readings. Each of `slopes` is readings × inputs, per prior sd."""

    traces: np.ndarray
    slopes: list[np.ndarray]


def examples_over_priors(
    model: ForwardModel, experiment: Experiment, sensor: str, times: np.ndarray
) -> Examples:
    """Slopes at the priors' centre and at two opposite corners, and traces there and further out.

    They depend on nothing but the model, the priors and the times. Failed solves are left out.
    """
    priors, rng = experiment.priors, np.random.default_rng(0)
    count = len(priors)
    corner, wide = rng.choice([-1.0, 1.0], count), rng.standard_normal((_WIDE_DRAWS // 2, count))
    anchors = np.array([0 * corner, corner, -corner])[: 3 if count else 1]
    stencil = np.vstack([np.zeros(count), _STEP * np.eye(count)])
    near = np.concatenate([anchor + stencil for anchor in anchors])
    scores = np.vstack([near, _WIDENING * wide, -_WIDENING * wide])
    inputs: dict[str, Any] = dict(experiment.nominal)
    inputs |= {name: priors[name].at_scores(z) for name, z in zip(priors, scores.T, strict=True)}
    traces = traces_at(model, experiment, sensor, times, inputs) + np.zeros((len(scores), 1))
    slopes = []
    for at, *stepped in np.split(traces[: len(near)], len(anchors)):
        columns = np.array([_SIZE_SD * (at - at[0]), *((each - at) / _STEP for each in stepped)])
        if len(columns := _solved(columns)):
            slopes.append(columns.T)
    return Examples(_solved(traces), slopes)


def traces_at(
    model: ForwardModel,
    experiment: Experiment,
    sensor: str,
    times: np.ndarray,
    inputs: Mapping[str, Any],
) -> np.ndarray:
    """Cases × readings, which are NaN where the model fails."""
    with np.errstate(all="ignore"):
        traces = experiment.sensors[sensor].shown(model, inputs, times)
    return np.where(np.isfinite(traces), traces, np.nan)


def _solved(rows: np.ndarray) -> np.ndarray:
    return rows[np.isfinite(rows).all(1)]
