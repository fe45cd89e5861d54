"""The stretches of a test that the verdict has not seen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thermal_pymc.questions.calibration.checks.doubt import listed
from thermal_pymc.study.prepared import PreparedStudy

# As shares of a trace: a gap that is worth a flag, and readings that may go uncompared.
_LONG_GAP, _MOST_UNCOMPARED = 0.26, 0.05


class Stretch(NamedTuple):
    """Of one trace. If it `was_read`, the model's outputs do not reach it."""

    trace: str
    begin: float
    end: float
    was_read: bool


def unseen_stretches(prepared: PreparedStudy) -> Iterator[Stretch]:
    has_start = prepared.study.axis == "time"
    for experiment in prepared.study.experiments:
        for sensor, rows in experiment.traces.items():
            if not len(compared := prepared.rows(experiment, sensor).time.to_numpy()):
                continue
            read, name = rows.time.to_numpy(), f"{sensor!r} in {experiment.name!r}"
            begin = min(compared[0], 0.0) if has_start else read[0]
            edges = np.r_[begin, compared, read[-1]]
            for index in np.flatnonzero(np.diff(edges) > _MOST_UNCOMPARED * np.ptp(edges)):
                first, last = edges[index : index + 2]
                is_at_an_end = index in (0, len(compared))
                skipped = read[(read > first) & (read <= last) & ~np.isin(read, compared)]
                was_read = bool(is_at_an_end and len(skipped))
                if was_read or last - first > _LONG_GAP * np.ptp(edges):
                    yield Stretch(name, first, last, was_read)


def flags_of(stretches: list[Stretch], unit: str) -> list[str]:
    def places(was_read: bool) -> str:
        chosen = [each for each in stretches if each.was_read == was_read]
        return listed(f"{s.trace} from {s.begin:.4g} to {s.end:.4g} {unit}" for s in chosen)

    flags = []
    if any(each.was_read for each in stretches):
        flags.append(
            f"The model's outputs do not reach the readings of {places(True)}, so it cannot be "
            "supported. Extend them, or `exclude` those readings to judge it on the rest."
        )
    if not all(each.was_read for each in stretches):
        flags.append(f"Nothing was read of {places(False)}, so an error there would go unseen.")
    return flags
