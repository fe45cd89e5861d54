"""What the readings say against a finding that the design meets its requirement."""

from scipy.special import ndtri

from thermal_pymc.questions.calibration.checks.doubt import rare_score
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance.limit_passed import limits_passed
from thermal_pymc.study.requirement import Requirement

_FALSE_ALARMS = 0.01  # the most often that some held-out trace of a right model is too far off


def objections(calibration: Calibration, requirement: Requirement) -> list[str]:
    """Clauses that follow "since", any one of which stops a verdict of "meets"."""
    return [
        *(doubt.finding for doubt in calibration.doubts if doubt.is_grave),
        *_held_out_misses(calibration),
        *limits_passed(calibration, requirement),
    ]


def _held_out_misses(calibration: Calibration) -> list[str]:
    """The band misses most held-out readings, or one trace lies far outside it."""
    if not any(each.held_out.any() for each in calibration.study.experiments):
        return []
    held, level = calibration.bands[calibration.bands.held_out], calibration.level
    if held.empty:
        return []
    sd = (held.upper - held.lower) / (2 * ndtri((1 + level) / 2))
    squares = ((held.observed - held["mean"]) / sd) ** 2
    misses = squares.groupby([held.experiment, held.sensor], observed=True).mean() ** 0.5
    coverage = held.observed.between(held.lower, held.upper).mean()
    # A trace's errors may all be one error, so its RMS is judged as a single normal score.
    is_far_off = misses.max() > rare_score(len(misses), _FALSE_ALARMS)
    if not is_far_off and coverage >= level - 0.5:
        return []
    experiment, sensor = misses.idxmax()
    return [
        f"the held-out readings contradict the calibrated model: its {level:.0%} band holds "
        f"{coverage:.0%} of them, and {sensor!r} in {experiment!r} is off by {misses.max():.1f} sd"
    ]
