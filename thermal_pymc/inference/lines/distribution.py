"""Integrals over a model output, to a stated precision, however far into its tails they lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thermal_pymc.inference.estimate import REPLICATES, Estimate
from thermal_pymc.inference.lines.frame import Frame, Response, axes_across, steepest_ascent
from thermal_pymc.inference.lines.lines import MOST_LINES, Kernel, Lines, Part
from thermal_pymc.inference.marginals import FURTHEST_SCORE

UNWEIGHTED = Kernel(lambda values: 0.0, np.empty(0))

_MARGIN = 4.0  # how far a line must run past the mass that it measures
_PILOT_LINES = 16  # in each replicate
_MOST_PILOTS = 15
_NEGLIGIBLE = 12  # a term whose logarithm is this far under a sum's is not refined
# The three ranges that two cuts separate.
_BELOW, _BETWEEN, _ABOVE = range(3)


@dataclass(frozen=True)
class _Integral:
    """The integral of `kernel` over the range numbered `index`, of those that `cuts` separate."""

    kernel: Kernel
    cuts: Sequence[float]
    index: int

    def on(self, lines: Lines) -> Part:
        return lines.integrate(self.kernel, self.cuts)[self.index]


class Distribution:
    """The distribution of `response` when its inputs are independent standard normals.

    One set of lines, `bulk`, covers the bulk. An integral that it cannot give gets a set of its
    own, moved to where that integral's mass lies by the cross-entropy method. Every `precision` is
    the relative error sought.
    """

    def __init__(self, response: Response, dimensions: int, seed: int) -> None:
        self._response, self._seed = response, seed
        # Differences over ± 1 score give the trend across the bulk, not the slope at one point.
        steps = np.eye(dimensions)
        ahead, behind = response(np.hstack([steps, -steps])).reshape(2, dimensions)
        direction, _ = steepest_ascent(np.nan_to_num(ahead - behind), otherwise=steps[0])
        frame = Frame.standard(direction, reach=7.5)
        self.bulk = Lines(response, frame, count=8, step=0.3, seed=seed)
        self._focused: dict[tuple, Lines] = {}

    def integral(self, kernel: Kernel, precision: float) -> Estimate:
        """∫ kernel(y) p(y) dy over all values."""
        [total] = self._sums(kernel, (), [[0]], precision)
        return total

    def inside_and_outside(
        self, kernel: Kernel, lower: float, upper: float, precision: float
    ) -> list[Estimate]:
        """∫ kernel(y) p(y) dy from `lower` to `upper`, and over all other values."""
        # A steep kernel puts all of a range's mass in a sliver next to its end.
        sliver = (upper - lower) * np.geomspace(1e-6, 0.5, 20)
        near_ends = np.add.outer([lower, upper], np.concatenate([sliver, -sliver]))
        kernel = replace(kernel, landmarks=np.append(kernel.landmarks, near_ends))
        return self._sums(kernel, (lower, upper), [[_BETWEEN], [_BELOW, _ABOVE]], precision)

    def density(self, at: float, precision: float) -> Estimate:
        """p(`at`), as the probability of a narrow range about it over that range's width."""
        nearest = np.abs(self.bulk.middles - at).argmin()
        half = max(self.bulk.widths[nearest] / 100, 4 * np.spacing(abs(at)))
        lower, upper = at - half, at + half
        [mass] = self._sums(UNWEIGHTED, (lower, upper), [[_BETWEEN]], precision)
        return mass / Estimate.exact(np.log(upper - lower))

    def _sums(
        self, kernel: Kernel, cuts: Sequence[float], groups: list[list[int]], precision: float
    ) -> list[Estimate]:
        """The total over each group of the ranges that `cuts` separate."""
        parts = self.bulk.integrate(kernel, cuts)
        totals = []
        for group in groups:
            total = Estimate.exact(-np.inf)
            # The largest term goes first. One that is e^lead times smaller may err that much more.
            for index in sorted(group, key=lambda index: -parts[index].estimate.log):
                part, estimate = parts[index], parts[index].estimate
                lead = 0.0 if total.log == -np.inf else min(total.log - estimate.log, 20.0)
                needed = precision * np.exp(max(lead, 0.0))
                if lead < _NEGLIGIBLE and not _suffices(self.bulk, part, needed):
                    estimate = self._refined(_Integral(kernel, cuts, index), part, needed)
                total += estimate
            totals.append(total)
        return totals

    def _refined(self, integral: _Integral, from_bulk: Part, precision: float) -> Estimate:
        """The integral from lines of its own, which are kept for the next one like it."""
        key = (*integral.cuts, integral.index, integral.kernel.log is UNWEIGHTED.log)
        if lines := self._focused.get(key):
            earlier = integral.on(lines)
            if _suffices(lines, earlier, precision):
                return earlier.estimate
        frame = self._focus(integral, from_bulk)
        if frame is None:
            return Estimate.exact(-np.inf)
        count = _PILOT_LINES
        while True:
            lines = Lines(self._response, frame, count, step=0.2, seed=self._seed)
            self._focused[key] = lines
            part = integral.on(lines)
            if _radius(part) > FURTHEST_SCORE - _MARGIN:
                # More of the mass may lie past the lines' ends, so this is only a lower bound.
                return replace(part.estimate, bound=1)
            # Astronomically small integrals need no more than their first few digits.
            allowed = max(precision, -1e-4 * part.estimate.log)
            if part.estimate.relative_error <= allowed or count == MOST_LINES:
                return part.estimate
            count *= 4

    def _focus(self, integral: _Integral, from_bulk: Part) -> Frame | None:
        """A frame that fits the integral's mass, or None if no line reaches any."""
        frame = self.bulk.frame
        if not _is_within(self.bulk, from_bulk):
            frame = replace(frame, reach=FURTHEST_SCORE)
        for _ in range(_MOST_PILOTS):
            pilot = Lines(self._response, _widened(frame, 2), _PILOT_LINES, 0.5, self._seed)
            part = integral.on(pilot)
            if part.estimate.log == -np.inf:
                if frame.reach == FURTHEST_SCORE:
                    return None
                frame = replace(frame, reach=FURTHEST_SCORE)
                continue
            frame, is_settled = _refitted(frame, part)
            if is_settled and _is_within(pilot, part):
                break
        return _widened(frame, 0.5)


def _widened(frame: Frame, amount: float) -> Frame:
    """Wider feet. The axes share `amount`, so that weights stay even in any dimension."""
    axis_count = max(len(frame.spreads), 1)
    return replace(frame, spreads=frame.spreads * (1 + amount / axis_count))


def _radius(part: Part) -> float:
    """The mean distance of the integral's mass from the origin, in scores."""
    return float(part.shares @ np.linalg.norm(part.points, axis=1))


def _is_within(lines: Lines, part: Part) -> bool:
    """Whether the integral has some mass, and that lies well short of the lines' ends."""
    along = part.shares @ np.abs(part.points @ lines.frame.direction)
    return part.estimate.log > -np.inf and along <= lines.frame.reach - _MARGIN


def _suffices(lines: Lines, part: Part, precision: float) -> bool:
    return part.estimate.relative_error <= precision and _is_within(lines, part)


def _refitted(frame: Frame, part: Part) -> tuple[Frame, bool]:
    """The frame that `part` suggests, and whether it rests on enough lines to be believed.

    This is one cross-entropy step: the frame takes the mean and covariance of the lines' points,
    each weighted by its share of the integral.
    """
    # Where a few lines hold everything, flatten the shares until a tenth of the lines count.
    fewest_lines = 0.1 * REPLICATES * _PILOT_LINES
    for power in 0.7 ** np.arange(25):
        weights = np.where(part.shares > 1e-290, part.shares**power, 0.0)
        weights /= weights.sum()
        effective_lines = 1 / (weights @ weights)
        if effective_lines >= fewest_lines:
            break

    # The lines point at the mass, unless it is too near the origin to give a direction.
    mean = weights @ part.points  # (inputs,)
    distance = np.linalg.norm(mean)
    direction = mean / distance if distance > 2 else frame.direction
    centre = mean - (mean @ direction) * direction

    axes = axes_across(direction)
    across = (part.points - mean) @ axes  # (lines, inputs − 1)
    variances, rotation = np.linalg.eigh(across.T @ (across * weights[:, None]))
    # Variances under the Marchenko–Pastur edge are what noise alone would give.
    is_wide = variances > (1 + np.sqrt(len(variances) / effective_lines)) ** 2
    spreads = np.sqrt(np.where(is_wide, variances, 1.0))
    reach = min(max(_radius(part), 2.0) + _MARGIN + 1.5, FURTHEST_SCORE)
    return Frame(direction, centre, axes @ rotation, spreads, reach), power == 1
