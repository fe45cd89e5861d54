"""Sensors that show only noise, where another sensor proves that heat must have arrived.

No model is run. In a body that is heated only at its front and insulated at its back, no place gets
further from the start than the places in front of it have been. And if one place stays ΔT above the
start for a time τ, a place d further into the same uniform layer rises by at least

    ΔT erfc(d / 2√(α τ))

The diffusivity α is the least that the priors allow, so a sensor that could be cold gets no note.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import erfc

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.spikes import Trace
from thermal_pymc.data.table import Table
from thermal_pymc.models.builtin.slab import Slab
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import Face, Slot
from thermal_pymc.study.experiment import Experiment, thinned
from thermal_pymc.study.screening import traces_in
from thermal_pymc.study.sensor import Sensor

_FAR = 4.0  # standard deviations, of a prior or of noise
_FEWEST = 5  # readings
_MARGIN = 3.0  # The least rise is this many times all that the sensor's readings span.


@dataclass(frozen=True)
class ResponseCheck:
    """`experiment` has its readings from `table`, in `unit`."""

    experiment: Experiment
    model: ForwardModel
    drive: Drive
    table: Table
    unit: str

    def notes(self, rows: pd.DataFrame) -> Iterator[str]:
        """Of each sensor that should have responded and did not."""
        if len(self.experiment.sensors) < 2 or not self._is_heated_from_the_front():
            return
        traces = [(s, t) for s, _, t in traces_in(rows, self.experiment.sensors)]
        traces = [(sensor, trace) for sensor, trace in traces if len(trace) >= _FEWEST]
        spans = [np.ptp(trace.values) for _, trace in traces]
        for (sensor, trace), span in zip(traces, spans, strict=True):
            noise = max(trace.noise.max(), trace.scatter)
            if span > 2 * _FAR * noise:
                continue
            least = _MARGIN * max(span, _FAR * noise)
            for (other, theirs), their_span in zip(traces, spans, strict=True):
                if their_span > least and (
                    (rise := self._least_rise(sensor, trace, other, theirs)) > least
                ):
                    yield (
                        f"{self.table.source}: {sensor.name!r} never responds. It stays between "
                        f"{trace.values.min():.4g} and {trace.values.max():.4g} {self.unit}, but "
                        f"by the model and {other.name!r} it must move by at least {rise:.3g} "
                        f"{self.unit}. Its readings were kept, and no fit can match them. If it "
                        "came loose, remove it from `sensors` or give it exclude = [[-inf, inf]]; "
                        "if not, check its `column` and `depth`, and the material's properties."
                    )
                    break

    def _is_heated_from_the_front(self) -> bool:
        if not isinstance(wall := self.model, Wall):
            return isinstance(wall, Slab)
        materials, _ = wall.parts
        return wall.back == Face() and not any(m.source or m.source_correction for m in materials)

    def _range(self, slot: Slot) -> tuple[float, float]:
        value = self.experiment.inputs[slot] if isinstance(slot, str) else slot
        if isinstance(value, Prior):
            least, most = value.at_scores(np.array([-_FAR, _FAR]))
            return least, most
        return value, value

    def _least_diffusivity(self) -> float:
        """Zero unless the body is of one material with constant properties."""
        if not isinstance(self.model, Wall):
            return max(self._range("k")[0], 0) / self._range("rho_c")[1]
        material = self.model.layers[0].material
        k, rho_c = material.k, material.rho_c
        is_constant = all(len(each.values) == 1 and not each.correction for each in (k, rho_c))
        if len(self.model.layers) > 1 or material.melting or not is_constant:
            return 0.0
        least = math.prod(max(self._range(slot)[0], 0) for slot in k.values + k.factors)
        return least / math.prod(self._range(slot)[1] for slot in rho_c.values + rho_c.factors)

    def _least_rise(self, sensor: Sensor, trace: Trace, other: Sensor, theirs: Trace) -> float:
        """How far `sensor` must move from where it stays, given what `other` read."""
        deepest = self._range(sensor.depth_input or sensor.depth)[1]
        distance = max(deepest - self._range(other.depth_input or other.depth)[0], 0)
        diffusivity, lag = self._least_diffusivity(), self._range(sensor.lag)[1]
        if distance and not diffusivity:
            return 0.0
        level = float(np.median(trace.values))
        rises = theirs.values - level
        rises *= np.sign(rises[abs(rises).argmax()])
        doubt = other.error.half_width(theirs.values) + sensor.error.half_width(level)
        doubt = doubt + _FAR * theirs.noise
        # The bound counts from the furthest that the other sensor went the opposite way.
        dip = min((rises + doubt).min(), 0)
        rises, found = rises - doubt - dip, 0.0
        for first, last in combinations(thinned(len(theirs), 12), 2):
            start, end = theirs.times[[first, last]]
            read = trace.times[(trace.times > start) & (trace.times <= end)]
            if not len(read) or self._may_miss_a_swing(theirs.times[first : last + 1]):
                continue
            # After three time constants a slow sensor has all but caught up.
            if (held := read[-1] - start - 3 * lag) > 0:
                share = erfc(distance / (2 * np.sqrt(diffusivity * held))) if distance else 1.0
                found = max(found, rises[first : last + 1].min() * share * (0.95 if lag else 1))
        return max(found + dip, 0) * max(self._range(sensor.gain_input or 1.0)[0], 0)

    def _may_miss_a_swing(self, times: np.ndarray) -> bool:
        """Whether the load may come and go between readings, so that they overstate the heat."""
        if not self.drive.changes(times[0], times[-1]):
            return False
        knots = (np.ptp(knots.searchsorted(times[[0, -1]])) for knots, _ in self.drive.histories)
        return bool(max(knots) > len(times))
