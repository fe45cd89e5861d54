"""What falls between a simulator's outputs.

The search for failures favours specimens that peak on an output, where nothing is missed. So every
check here is also made at specimens scattered about those, which peak wherever they happen to.
"""

import numpy as np

from thermal_pymc.inference.lines.modes import sobol_normals, unit
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.simulators.called import Called
from thermal_pymc.questions.compliance.grid import Grid
from thermal_pymc.questions.compliance.sampling import Sampled, sampled
from thermal_pymc.questions.compliance.sharpened import (
    Sharpened,
    at_times,
    sharpened,
    takes_any_times,
)
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.compliance.survey import Survey, rarest_score, surveyed
from thermal_pymc.study.requirement import values_of

# How many even times a function may be given throughout the window, and how many check those.
_EVEN_TIMES, _CHECKING_TIMES = (0, 251, 1009), 4001
# What may be missed of a peak, as a share of its spread between specimens and of its margin.
_OF_SPREAD, _OF_ROOM = 0.01, 0.001
_FEW_CORNERS = 50  # A history with more is a log, whose points are not all corners of the trace.
_WITHIN_A_GAP = np.linspace(0, 1, 33)


def called_directly(states: States) -> Sampled:
    """A formula, or a user's function. One that takes its times is given more about each peak."""
    requirement, model = states.requirement, states.prepared.model_of(states.conditions)
    if requirement.is_anywhere:
        model = states.prepared.study.model  # a slab, in place of any surrogate of it
    if not _can_be_asked(states, model):
        return sampled(surveyed(states, Grid.of(requirement, model)))
    assert isinstance(model, Called)
    bulk = sobol_normals(16, states.size, np.random.default_rng([states.seed, 12]))
    points = np.vstack([np.zeros(states.size), bulk, rarest_score(states) * unit(bulk)])
    first = _with_enough_times(states, model, points)
    survey = surveyed(states, Grid.of(requirement, first))
    # Specimens that fail may have a peak that ordinary ones lack.
    errors, _ = _errors_about(survey)
    if np.any(errors.max(1) > survey.deciding.allowed):
        points = np.vstack([points, *survey.about_deciding])
        survey = surveyed(states, Grid.of(requirement, _with_enough_times(states, model, points)))
    return sampled(survey)


def with_interpolation_checked(found: Sampled) -> Sampled:
    """Only the user can give a simulator's outputs more closely, so the verdict may be withheld."""
    survey, remedy = found.survey, "give them more closely"
    # A solver has been read between its surrogate's outputs.
    if isinstance(found.states.prepared.study.model, Conduction) or survey.grid.outputs is None:
        return found
    errors, spreads = _errors_about(survey)
    own, missed = errors[:, 0], errors.max(1).clip(0)
    # A peak that moves across the outputs makes the margin ragged, and its slope too steep.
    slopes = survey.deciding.slopes
    is_ragged = missed > _OF_SPREAD * spreads
    deciding = survey.deciding._replace(
        slopes=np.where(is_ragged, np.fmin(slopes, spreads), slopes)
    )
    # An error that only strengthens the verdict cannot change it.
    by_verdict = {"meets": missed, "fails": own.clip(max=0)}
    counted = by_verdict.get(found.verdict or "", np.maximum(missed, abs(own)))
    if found.verdict == "fails" and np.any(missed > deciding.allowed):
        found = found.noting(
            f"The probability may be larger, since up to {missed.max():.2g} of a peak falls "
            f"between the model's outputs; {remedy}."
        )
    found = found.with_error(counted, "interpolating the model's outputs errs", remedy, deciding)
    if found.verdict != "fails" and (skipped := _skipped_pulse(survey)):
        return found.withheld(f"{skipped}, so the peak cannot be seen; {remedy}")
    return found


def _can_be_asked(states: States, model: ForwardModel) -> bool:
    """Whether the window has a peak to seek, and the model gives whichever times it is asked."""
    start, end = states.requirement.window
    return start < end and takes_any_times(model, [states.typical])


def _with_enough_times(states: States, model: Called, points: np.ndarray) -> Called:
    """The cheapest way to call `model` that finds the peak of the specimen at each of `points`."""
    requirement = states.requirement
    true = _margins(states, _closest(states, model), points)
    if not np.isfinite(true).any():
        return model
    # The quartiles of a normal are 1.35 sd apart, and a few wild specimens do not move them.
    spread = np.ptp(np.nanquantile(true, [0.25, 0.75])) / 1.35
    tolerance = max(0.5 * _OF_SPREAD * spread, 1e-9)
    allowed = np.maximum(tolerance, _OF_ROOM * abs(true))
    if not np.any(true - _margins(states, model, points) > allowed):
        return model
    # The median specimen's own peak is made an output, so that its time is reported closely.
    closest = _closest(states, model)
    median = closest.closed_in(states.typical, Called.run(closest, states.typical))
    is_within = (median.times >= requirement.window[0]) & (median.times <= requirement.window[1])
    times, values = median.times[is_within], median.values[:, is_within]
    peaks = times[np.r_[values.argmax(1), values.argmin(1)]]
    for count in _EVEN_TIMES:
        added = np.r_[np.linspace(*requirement.window, count), requirement.window, peaks]
        finer = sharpened(model, requirement, tolerance, added)
        if not np.any(true - _margins(states, finer, points) > 2 * allowed):
            break
    return finer


def _closest(states: States, model: Called) -> Sharpened:
    """The function at its most closely read, which is too slow for any but a few specimens."""
    assert model.times is not None
    even = np.linspace(*states.requirement.window, _CHECKING_TIMES)
    return sharpened(at_times(model, model.times), states.requirement, 0.0, even)


def _margins(states: States, model: ForwardModel, points: np.ndarray) -> np.ndarray:
    grid = Grid.of(states.requirement, model)
    return grid.excesses(states.at(points).table, grid.states).max(1)


def _errors_about(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """What the outputs miss of each margin in `about_deciding`, and the sd of the true margins.

    The shapes are (deciding points, specimens about each) and (deciding points,).
    """
    states, model, about = survey.states, survey.grid.model, survey.about_deciding
    points = np.vstack(list(about))
    if _can_be_asked(states, model):
        assert isinstance(model, Called)
        seen, true = (_margins(states, each, points) for each in (model, _closest(states, model)))
    else:
        grid, rows = survey.grid.finer().finer(), states.at(points).table.to_dict("records")
        seen, true = np.transpose([_seen_and_likely(grid, inputs) for inputs in rows])
    spreads = np.ma.masked_invalid(true.reshape(about.shape[:2])).std(1).filled(np.nan)
    return np.nan_to_num(true - seen).reshape(about.shape[:2]), spreads


def _seen_and_likely(grid: Grid, inputs: dict) -> tuple[float, float]:
    """A specimen's margin on the chords between outputs, and on a smooth or a cornered curve."""
    model, requirement, states = grid.model, grid.requirement, grid.states
    places = grid.places(inputs, grid.spots)[0]
    [chords] = grid.excesses(inputs, states)
    bends = np.hstack([_bends(model, inputs, each, grid.times) for each in places])
    likely = (chords + states.side * np.resize(bends, len(chords))).max()
    for place in places if len(grid.times) > 1 else ():
        times = np.unique(model.output_times(place))  # type: ignore[arg-type]
        [trace] = model.evaluate(inputs, place, times)
        for side in requirement.sides:
            excesses = side * (trace - requirement.limit_on(side))
            likely = max(likely, _highest_corner(grid, times, excesses))
    return chords.max(), likely


def _highest_corner(grid: Grid, times: np.ndarray, values: np.ndarray) -> float:
    """The highest peak in the window that has a corner between two outputs, as where a load stops.

    A parabola through the three outputs on each side is continued into each gap, and the trace is
    the lower of the two. If the trace jumps in the gap, it may follow the higher one throughout.
    """
    if len(times) < 3:
        return -np.inf
    gaps = np.diff(times)
    # Beyond its ends, the trace is taken as level.
    t = np.r_[times[0] - gaps[0] * np.array([2, 1]), times, times[-1] + gaps[-1] * np.array([1, 2])]
    y, first = np.pad(values, 2, "edge"), np.arange(len(gaps))[:, None] + 2
    at = times[:-1, None] + gaps[:, None] * _WITHIN_A_GAP  # (gaps, times in each)

    def parabola(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        near, far = (y[b] - y[a]) / (t[b] - t[a]), (y[c] - y[b]) / (t[c] - t[b])
        return y[a] + (at - t[a]) * (near + (at - t[b]) * (far - near) / (t[c] - t[a]))

    left, right = parabola(first, first - 1, first - 2), parabola(first + 1, first + 2, first + 3)
    start, end = y[first], y[first + 1]
    jumps_up = end - left[:, -1:] > np.maximum(abs(end - start) / 2, abs(right[:, :1] - end))
    drops = start - right[:, :1] > np.maximum(abs(end - start) / 2, abs(left[:, -1:] - start))
    curve = np.minimum(left, right)
    curve = np.where(jumps_up & (end > start), right, np.where(drops & (end < start), left, curve))
    is_counted = (curve > np.maximum(start, end)) & (at >= grid.times[0]) & (at <= grid.times[-1])
    # Where a load is known to turn at an output, the corner is there.
    histories = (each.times for _, each in grid.requirement.conditions.load.histories)
    is_known = np.isin(
        t, [time for each in histories if len(each) <= _FEW_CORNERS for time in each]
    )
    is_counted &= ~(is_known[first] | is_known[first + 1])
    return float(curve.max(where=is_counted, initial=-np.inf))


def _bends(model: ForwardModel, inputs: dict, place: float, times: np.ndarray) -> np.ndarray:
    """A spline less the chords, held to twice what the gentler end of each gap would give.

    A spline rings about a corner, where a load stops, although the outputs there are exact.

        |bend| ≤ 2 · min |second divided difference at either end| · (t − start) (end − t)
    """
    bends, outputs = model.interpolation_errors(inputs, place, times), model.output_times(place)
    if outputs is None or len(outputs := np.unique(outputs)) < 3:
        return bends
    slopes = np.diff(model.evaluate(inputs, place, outputs)[0]) / np.diff(outputs)
    at_outputs = np.r_[np.nan, abs(np.diff(slopes)) / (outputs[2:] - outputs[:-2]), np.nan]
    gap = np.searchsorted(outputs, times).clip(1, len(outputs) - 1)
    gentler = np.fmin(at_outputs[gap - 1], at_outputs[gap])
    most = 2 * gentler * abs((times - outputs[gap - 1]) * (outputs[gap] - times))
    return np.sign(bends) * np.fmin(abs(bends), most)


def _skipped_pulse(survey: Survey) -> str | None:
    """A lone pulse that comes and goes between two outputs leaves no bend in them to judge by."""
    states, grid = survey.states, survey.grid
    outputs = grid.outputs
    if outputs is None or len(outputs) < 2 or len(grid.times) < 2:
        return None
    for name, history in states.conditions.load.histories:
        times, values = np.array(history.times), values_of(history, states.typical)
        gap = np.searchsorted(outputs, times).clip(1, len(outputs) - 1)
        ends = np.interp(outputs[[gap - 1, gap]], times, values)  # (2, corners)
        is_within = (times > grid.times[0]) & (times < grid.times[-1]) & ~np.isin(times, outputs)
        beyond = np.maximum(values - ends.max(0), ends.min(0) - values) * is_within
        skipping = np.unique(gap[beyond > 0.5 * np.ptp(values)])
        # Where most gaps are alike, the load is a ripple, which the outputs sample at every phase.
        if 0 < len(skipping) <= max(0.25 * len(outputs), 1):
            first, last = outputs[skipping[0] - 1], outputs[skipping[0]]
            return f"a pulse of {name} falls between the model's outputs at {first:g} and {last:g}"
    return None
