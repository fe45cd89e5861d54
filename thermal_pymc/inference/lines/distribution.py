"""Integrals over a model output, to a stated precision, however far into its tails they lie."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from thermal_pymc.inference.estimate import REPLICATES, Estimate
from thermal_pymc.inference.lines.lines import MOST_LINES, Frame, Kernel, Lines, Part, Response
from thermal_pymc.inference.marginals import FURTHEST_SCORE

UNWEIGHTED = Kernel(lambda values: 0.0, np.empty(0))

_MARGIN = 4.0  # how far a line must run past the mass that it measures
_PILOT_LINES = 16


class Distribution:
    """The distribution of `response` when its inputs are independent standard normals.

    One set of lines covers the bulk. An integral that it cannot give gets a set of its own, moved
    to where that integral's mass lies by the cross-entropy method.
    """

    def __init__(self, response: Response, dimensions: int, seed: int) -> None:
        self._response, self._seed = response, seed
        steps = np.eye(dimensions)
        slope = np.nan_to_num(np.subtract(*response(np.hstack([steps, -steps])).reshape(2, -1)))
        direction = slope / np.linalg.norm(slope) if np.linalg.norm(slope) > 0 else steps[0]
        axes = null_space(direction[None])
        frame = Frame(direction, np.zeros(dimensions), axes, np.ones(dimensions - 1), reach=7.5)
        self.bulk = Lines(response, frame, 8, 0.3, seed)
        self._focused: dict[tuple, Lines] = {}

    def integral(self, kernel: Kernel, precision: float) -> Estimate:
        return self._sums(kernel, (), [[0]], precision)[0]

    def inside_and_outside(
        self, kernel: Kernel, lower: float, upper: float, precision: float
    ) -> list[Estimate]:
        # A steep kernel puts all of a range's mass in a sliver next to its end.
        sliver = (upper - lower) * np.geomspace(1e-6, 0.5, 20)
        near_ends = np.add.outer([lower, upper], np.concatenate([sliver, -sliver]))
        kernel = replace(kernel, landmarks=np.append(kernel.landmarks, near_ends))
        return self._sums(kernel, (lower, upper), [[1], [0, 2]], precision)

    def density(self, at: float, precision: float) -> Estimate:
        nearest = np.abs(self.bulk.middles - at).argmin()
        half = max(self.bulk.widths[nearest] / 100, 4 * np.spacing(abs(at)))
        cuts = (at - half, at + half)
        mass = self._sums(UNWEIGHTED, cuts, [[1]], precision)[0]
        return mass / Estimate.exact(np.log(cuts[1] - cuts[0]))

    def _sums(
        self, kernel: Kernel, cuts: Sequence[float], groups: list[list[int]], precision: float
    ) -> list[Estimate]:
        """For each group of ranges, their total, with a relative error near `precision`."""
        parts = self.bulk.integrate(kernel, cuts)
        totals = []
        for group in groups:
            total = Estimate.exact(-np.inf)
            for index in sorted(group, key=lambda index: -parts[index].estimate.log):
                part, estimate = parts[index], parts[index].estimate
                lead = 0.0 if total.log == -np.inf else min(total.log - estimate.log, 20.0)
                needed = precision * np.exp(max(lead, 0.0))
                if lead < 12 and not _suffices(self.bulk, part, needed):
                    estimate = self._refined(kernel, cuts, index, part, needed)
                total += estimate
            totals.append(total)
        return totals

    def _refined(
        self, kernel: Kernel, cuts: Sequence[float], index: int, part: Part, precision: float
    ) -> Estimate:
        key = (*cuts, index, kernel.log is UNWEIGHTED.log)
        if lines := self._focused.get(key):
            earlier = lines.integrate(kernel, cuts)[index]
            if _suffices(lines, earlier, precision):
                return earlier.estimate
        frame = self._focus(kernel, cuts, index, part)
        if frame is None:
            return Estimate.exact(-np.inf)
        count = _PILOT_LINES
        while True:
            lines = self._focused[key] = Lines(self._response, frame, count, 0.2, self._seed)
            part = lines.integrate(kernel, cuts)[index]
            if _radius(part) > FURTHEST_SCORE - _MARGIN:
                return replace(part.estimate, bound=1)
            # Astronomically small integrals need no more than their first few digits.
            allowed = max(precision, -1e-4 * part.estimate.log)
            if part.estimate.relative_error <= allowed or count == MOST_LINES:
                return part.estimate
            count *= 4

    def _focus(self, kernel: Kernel, cuts: Sequence[float], index: int, part: Part) -> Frame | None:
        """A frame that fits the integral's mass, or None if no line reaches any."""
        frame = self.bulk.frame
        others = max(len(frame.spreads), 1)
        if not _is_within(self.bulk, part):
            frame = replace(frame, reach=FURTHEST_SCORE)
        for _ in range(15):
            wide = replace(frame, spreads=frame.spreads * (1 + 2 / others))
            lines = Lines(self._response, wide, _PILOT_LINES, 0.5, self._seed)
            part = lines.integrate(kernel, cuts)[index]
            if part.estimate.log == -np.inf:
                if frame.reach == FURTHEST_SCORE:
                    return None
                frame = replace(frame, reach=FURTHEST_SCORE)
                continue
            frame, is_settled = _refitted(frame, part)
            if is_settled and _is_within(lines, part):
                break
        return replace(frame, spreads=frame.spreads * (1 + 0.5 / others))


def _radius(part: Part) -> float:
    return float(part.shares @ np.linalg.norm(part.points, axis=1))


def _is_within(lines: Lines, part: Part) -> bool:
    along = part.shares @ np.abs(part.points @ lines.frame.direction)
    return part.estimate.log > -np.inf and along <= lines.frame.reach - _MARGIN


def _suffices(lines: Lines, part: Part, precision: float) -> bool:
    return part.estimate.relative_error <= precision and _is_within(lines, part)


def _refitted(frame: Frame, part: Part) -> tuple[Frame, bool]:
    """The frame that `part` suggests, and whether it rests on enough lines to be believed."""
    least = 0.1 * REPLICATES * _PILOT_LINES
    for power in 0.7 ** np.arange(25):
        weights = np.where(part.shares > 1e-290, part.shares**power, 0.0)
        weights /= weights.sum()
        if (effective := 1 / (weights @ weights)) >= least:
            break
    mean = weights @ part.points
    distance = np.linalg.norm(mean)
    direction = mean / distance if distance > 2 else frame.direction
    axes = null_space(direction[None])
    across = (part.points - mean) @ axes
    variances, rotation = np.linalg.eigh(across.T @ (across * weights[:, None]))
    # Variances under the Marchenko–Pastur edge are what noise alone would give.
    is_wide = variances > (1 + np.sqrt(len(variances) / effective)) ** 2
    spreads = np.sqrt(np.where(is_wide, variances, 1.0))
    reach = min(max(_radius(part), 2.0) + _MARGIN + 1.5, FURTHEST_SCORE)
    centre = mean - (mean @ direction) * direction
    return Frame(direction, centre, axes @ rotation, spreads, reach), power == 1
