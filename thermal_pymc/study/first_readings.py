"""Each sensor's start, held against `initial`.

A wrong `initial` is soaked up by the material's properties, and then spoils every prediction. Real
sensors do start a little apart, though. So a gap beyond the stated errors gets a note, and is
refused if it is also large enough to matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.spikes import MANY, Trace
from thermal_pymc.data.table import Table
from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.screening import traces_in
from thermal_pymc.study.sensor import Sensor

_FAR = 5.0  # standard deviations
# A gap matters if it is this share of the test's largest rise, kept between these, in kelvin.
_SHARE_OF_RISE, _SMALL, _LARGE = 0.01, 0.5, 5.0
_NEGLIGIBLE = 0.05  # kelvin
# In kelvin: how far off a start may be if there are too few readings to learn their noise from.
_UNKNOWN_NOISE = 30.0
_EARLY = 0.05  # of a trace's length. A first reading later than this says little of the start.
_ICE_POINT = 273.15


class _Start(NamedTuple):
    """The range that a trace starts in, but for noise, and whether the model leaves no way out."""

    low: float
    high: float
    # The readings that show it: the one to name, and how much they magnify the noise.
    shown_by: int
    spread: float = 1.0
    is_sure: bool = True


def _lasting_scatter(trace: Trace, quick: float) -> float:
    """Noise that drifts shows in full only between readings that are some way apart.

    So does a cycled load, and so no more than a few times the `quick` scatter is put down to noise.
    """
    strides = [stride for stride in (3, 9, 27, 81) if len(trace) >= 12 * stride]
    slow = max((trace[::stride][: 5 * MANY].scatter for stride in strides), default=0.0)
    return float(np.clip(slow, quick, 5 * quick))


@dataclass(frozen=True)
class StartCheck:
    """`experiment` has an input `initial`, in `unit`, and its readings come from `table`."""

    experiment: Experiment
    model: ForwardModel
    drive: Drive
    table: Table
    unit: str

    def notes(self, rows: pd.DataFrame) -> Iterator[str]:
        """Of the sensors that start a little off. One that starts far off is refused."""
        degree, initial = SCALES[self.unit].degrees_per_kelvin, self.experiment.nominal["initial"]
        traces = list(traces_in(rows, self.experiment.sensors))
        rise = max(np.ptp(trace.values) for *_, trace in traces)
        matters = np.clip(_SHARE_OF_RISE * rise, _SMALL * degree, _LARGE * degree)
        least, most = self._range_of_initial()
        for sensor, own, trace in traces:
            if (start := self._start(sensor, trace, initial)) is None:
                continue
            reading = trace.values[start.shown_by]
            gap = max(start.low - most, least - start.high) - sensor.error.half_width(reading)
            if gap <= _NEGLIGIBLE * degree or gap <= self._noise_reach(trace, start):
                continue
            nearest = np.clip(initial, start.low, start.high)
            about = "" if nearest in trace.values else "about "
            value = f"{nearest:.4g}" if about else f"{nearest:g}"
            words = (
                f"{self.table.place(rows.index[own[start.shown_by]])}: {sensor.name!r} starts at "
                f"{about}{value} but `initial` is {initial:g} {self.unit}"
            )
            if gap > matters and start.is_sure:
                raise InputError(
                    f"{words}, which its stated error cannot explain; correct `initial` or give it "
                    "a prior, state the sensor's `bias`, set `start` to when heating began, or put "
                    f'the readings\' unit in their header, as in "{sensor.name} (K)"'
                )
            yield (
                f"{words}, which is more than its stated error explains. Check `initial`, or "
                "state the sensor's `bias`."
            )

    def _range_of_initial(self) -> tuple[float, float]:
        value = self.experiment.inputs["initial"]
        if measured := self.experiment.measured.get("initial"):
            error, reading = measured.error, measured.value
            reach = error.half_width(reading) + _FAR * error.noise(reading)
            return reading - reach, reading + reach
        if isinstance(value, Prior):
            least, most = value.at_scores(np.array([-_FAR, _FAR]))
            return least, most
        return value, value

    def _noise_reach(self, trace: Trace, start: _Start) -> float:
        """How far noise could move the start: as stated, or as the first readings scatter."""
        first = trace[max(start.shown_by - MANY, 0) : start.shown_by + MANY]
        stated = float(trace.stated[start.shown_by])
        most = _UNKNOWN_NOISE * SCALES[self.unit].degrees_per_kelvin
        if trace.stated.any():
            noise = max(stated, 1.2 * first.scatter * (len(first) >= MANY))
        elif len(first) >= 7:
            # A few readings give their scatter poorly.
            noise = _lasting_scatter(trace, first.scatter) * (1 + 12 / len(first))
            # A sparse trace's bends add to its scatter, and must not excuse any start at all.
            noise = min(noise, max(most / _FAR, first.scatter * (len(first) >= MANY)))
        else:
            return most
        # Whole degrees may be rounding, but a few round numbers show no coarser step than that.
        return _FAR * start.spread * noise + min(first.resolution, 1.0) / 2

    def _start(self, sensor: Sensor, trace: Trace, initial: float) -> _Start | None:
        """None if the readings do not show it."""
        # With an uncertain start, readings before its nominal time may be heated already.
        onset = sensor.delays[0]
        before, through = (int(np.searchsorted(trace.times, onset, s)) for s in ("left", "right"))
        if self._is_held(sensor):
            through = before
        if through:
            shown = trace.values[max(before - 1, 0) : through]
            return _Start(shown.min(), shown.max(), through - 1)
        if self._is_held(sensor):
            return None
        return self._traced_back(trace, trace.times - onset, initial)

    def _is_held(self, sensor: Sensor) -> bool:
        """Whether it is on a face that takes a stated temperature from the first instant."""
        if not isinstance(wall := self.model, Wall):
            return False
        is_on_back = np.isclose(sensor.depth, wall.deepest(self.experiment.nominal))
        is_on_front = sensor.depth == 0
        return bool(
            (wall.front.temperature and is_on_front) or (wall.back.temperature and is_on_back)
        )

    def _traced_back(self, trace: Trace, elapsed: np.ndarray, initial: float) -> _Start | None:
        """From readings that were all taken after heating began."""
        first = float(trace.values[0])
        gap = first - initial
        if isinstance(self.model, Slab) and gap * self._sign_of_flux() < 0:
            # Heating cannot cool a slab.
            return _Start(first, first, 0)
        if len(trace) < 4 or elapsed[0] > _EARLY * elapsed[-1]:
            return None
        # No steady heating moves a face faster than as √t, so a line in √t leads back far enough.
        count = max(4, int(np.searchsorted(elapsed, 4 * elapsed[0], "right")))
        roots = np.sqrt(elapsed[:count])
        weights = np.linalg.pinv(np.column_stack([np.ones(count), roots]))[1] * roots[0]
        margin = 1.5 if isinstance(self.model, Slab) else 2.0
        moved = float(margin * weights @ trace.values[:count])
        spread = float(np.hypot(1, margin * np.linalg.norm(weights)))
        # What the trace goes on to do, away from `initial` and back through it.
        onward = (trace.values - first) * np.sign(gap)
        is_ahead, is_behind = onward.max() > 4 * abs(gap), -onward.min() > 2 * abs(gap)
        is_in_kelvin = abs(abs(gap) - _ICE_POINT) < min(abs(moved) + 5, 30)
        if not (is_ahead or is_behind or is_in_kelvin or isinstance(self.model, Slab)):
            return None
        # A thin coating or a user's own model can jump at once, and go on slowly.
        is_plain = isinstance(self.model, Slab) or (
            isinstance(self.model, Wall) and len(self.model.layers) == 1
        )
        if is_behind or is_in_kelvin:
            is_sure = True
        elif self.drive.changes(0, float(trace.times[count - 1])):
            return None
        else:
            is_sure = is_plain
        return _Start(min(first, first - moved), max(first, first - moved), 0, spread, is_sure)

    def _sign_of_flux(self) -> float:
        """Zero if the flux could be of either sign."""
        flux = self.experiment.inputs["q"]
        ends = flux.at_scores(np.array([-3.0, 3.0])) if isinstance(flux, Prior) else [flux]
        return float(np.trunc(np.sign(ends).mean()))
