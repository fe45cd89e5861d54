"""The answer in degrees: how high the peak is, when and where it falls, and in what ways."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri, softmax

from thermal_pymc.errors import InputError
from thermal_pymc.inference.lines.modes import REACH, sobol_normals
from thermal_pymc.questions.compliance.grid import Grid, LimitStates
from thermal_pymc.questions.compliance.margins import Margins
from thermal_pymc.questions.compliance.result import Peak
from thermal_pymc.questions.compliance.survey import Survey

_KEYS = {1: "limit", -1: "lower_limit"}
_BAND_SPECIMENS, _BAND_TIMES = 64, 400
_LEAST_SHARE = 0.005  # of the probability, for a mode to be listed


def peak_of(survey: Survey) -> Peak:
    """On the side of the likeliest failure, over specimens and states of knowledge together."""
    states, margins = survey.states, survey.margins
    kept, specimens = margins.limit_states, states.specimens
    excesses = margins.excesses(specimens)
    if not (is_solved := np.isfinite(excesses).all(1)).any():
        raise InputError("compliance: the model fails for every specimen; check the conditions")
    each = margins.with_errors(excesses, specimens)[is_solved]
    worst_by_side = {side: each[:, kept.side == side].max(1) for side in states.requirement.sides}
    side = _nearer_side(survey, worst_by_side)
    limit, columns = float(states.requirement.limit_on(side)), np.flatnonzero(kept.side == side)
    leads = columns[excesses[is_solved][:, columns].argmax(1)]
    alone = excesses[is_solved, leads]
    # The error's variance is added exactly, since its draws would give a heavy tail's only roughly.
    variance = alone.var() + np.mean(margins.error_sd(specimens)[is_solved, leads] ** 2)

    whole = survey.grid.finer().states
    whole = whole.select(whole.side == side)
    worst = survey.grid.excesses(states.typical, whole)[0].argmax()
    time, place = _labels(survey, whole.spot[worst], whole.time[worst])
    times = np.quantile(kept.time[leads], [0.05, 0.95])
    return Peak(
        _KEYS[side],
        limit + side * float(alone.mean()),
        float(np.sqrt(variance)),
        _pair(limit + side * np.quantile(worst_by_side[side], [0.05, 0.95])),
        time,
        None if time is None else _pair(np.append(times, time)),
        place,
    )


def failure_modes(survey: Survey) -> pd.DataFrame:
    """Which limit each mode passes, when and where, and roughly its share of the probability."""
    modes, rows = survey.modes, []
    shares = softmax(log_ndtr(-modes.distances))
    for share, spot, time, side in zip(shares, *_leading(survey, modes.points), strict=True):
        if share >= _LEAST_SHARE and survey.tail.probability > 0:
            rows.append((_KEYS[int(side)], *_labels(survey, spot, time), share))
    return pd.DataFrame(rows, columns=["passes", "time", "place", "share"])


def band_of(survey: Survey) -> pd.DataFrame:
    """Up to the window's end, the worst place's temperature for each limit, with a 90 % band."""
    states, requirement = survey.states, survey.states.requirement
    start = 0.0 if states.prepared.study.axis == "time" else None
    grid = Grid.of(requirement, survey.grid.model, start)
    # A simulator may have outputs that are NaN before the window.
    typical = _worst_by_time(grid, grid.excesses(states.typical, grid.states))[0]
    is_solved = np.isfinite(typical).all(0)
    grid = replace(grid, times=grid.times[is_solved][_telling(typical[:, is_solved])])

    rng = np.random.default_rng([states.seed, 10])
    specimens = states.at(sobol_normals(_BAND_SPECIMENS, states.size, rng))
    margins = Margins(states, grid, grid.states)
    excesses = np.ma.masked_invalid(margins.excesses(specimens))
    variances = np.mean(margins.surrogate_sd(specimens) ** 2, 0)
    variances = variances + Margins(states, survey.grid, grid.states).discrepancy_sd ** 2
    means, sd = excesses.mean(0).filled(np.nan), np.sqrt(excesses.var(0).filled(np.nan) + variances)
    half_width = ndtri(0.95) * sd
    curves = _worst_by_time(grid, np.array([means, means - half_width, means + half_width]))
    tables = []
    for index, side in enumerate(requirement.sides):
        mean, *ends = requirement.limit_on(side) + side * curves[:, index]
        columns = {"mean": mean, "lower_90": np.min(ends, 0), "upper_90": np.max(ends, 0)}
        tables.append(pd.DataFrame({"against": _KEYS[side], "time": grid.times} | columns))
    table = pd.concat(tables, ignore_index=True)
    return table.rename(columns={"time": states.prepared.study.axis})


def _nearer_side(survey: Survey, margins: dict[int, np.ndarray]) -> int:
    """That of the likeliest failure or, if none is in reach, of the margin of fewest sd."""
    if 0 < survey.modes.distances[0] < REACH:
        return int(_leading(survey, survey.modes.points[:1]).side[0])
    return max(margins, key=lambda side: margins[side].mean() / (margins[side].std() + 1e-9))


def _worst_by_time(grid: Grid, excesses: np.ndarray) -> np.ndarray:
    """From rows × limit states to rows × sides × times."""
    return excesses.reshape(len(excesses), -1, len(grid.spots), len(grid.times)).max(2)


def _telling(curves: np.ndarray) -> np.ndarray:
    """Which times to draw, for curves of sides × times: the ends of each run, and its extremes."""
    runs = np.array_split(np.arange(curves.shape[1]), min(curves.shape[1], _BAND_TIMES))
    picks = (run[np.r_[0, -1, curves[:, run].argmax(1), curves[:, run].argmin(1)]] for run in runs)
    return np.unique(np.concatenate(list(picks)))


def _leading(survey: Survey, points: np.ndarray) -> LimitStates:
    """The limit state that is worst at each point."""
    each = survey.margins.each(survey.states.at(points))
    return survey.margins.limit_states.select(each.argmax(1))


def _labels(survey: Survey, spot: float, time: float) -> tuple[float | None, float | str]:
    """A limit state's time, and its depth or sensor. Along positions, its place is the position."""
    states, grid = survey.states, survey.grid
    if states.prepared.study.axis != "time":
        return None, float(time)
    if grid.model.sensors is not None:
        return float(time), grid.sensor_at(spot)
    return float(time), float(grid.places(states.typical, np.array([spot]))[0, 0])


def _pair(values: Any) -> tuple[float, float]:
    return float(min(values)), float(max(values))
