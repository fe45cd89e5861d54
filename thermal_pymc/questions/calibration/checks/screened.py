"""Readings that were found wanting when the study was read: codes, spikes and excursions."""

from thermal_pymc.questions.calibration.checks.doubt import in_unit, listed
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.study import Study


def screening_flags(study: Study) -> list[str]:
    """At most one of each kind. What the user excluded is no news."""
    flags = []
    if codes := _left_out(study, "code"):
        flags.append(
            f"A logger's code stands in place of readings of {codes}, which were left out. Check "
            "that the sensor was not out of range at the very peak."
        )
    if spikes := _left_out(study, "spike"):
        flags.append(
            f"Lone spikes were left out of the fit: {spikes}. They still count against a limit; "
            "`exclude` them if the sensor was at fault."
        )
    if stretches := [words for each in study.experiments for words in _excursions(study, each)]:
        flags.append(
            f"An excursion that looks like a sensor's fault was kept: {listed(stretches)}. If it "
            "is one, `exclude` it; if not, add its cause to the model."
        )
    return flags


def _left_out(study: Study, reason: str) -> str:
    traces = [
        f"{sensor!r} in {each.name!r} (line{'s' * (len(rows) > 1)} {listed(map(str, rows.line))})"
        for each in study.experiments
        if len(each.left_out)
        for sensor, rows in each.left_out[each.left_out.reason == reason].groupby("sensor")
    ]
    return listed(traces) if traces else ""


def _excursions(study: Study, experiment: Experiment) -> list[str]:
    return [
        f"{row.sensor!r} in {experiment.name!r} from {row.start:.5g} to "
        + in_unit(row.end, study.time_unit, 5)
        for row in experiment.excursions.itertuples()
    ]
