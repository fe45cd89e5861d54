"""How closely two honest traces could agree. A copy shares its original's noise, and they do not.

Noise of standard deviation σ leaves a reading in the same one of a row of bins, each W wide, with

    P = erf(a / √2) − √(2 / π) (1 − exp(−a² / 2)) / a,    a = W / σ

So the evidence of a copy lies in the noise, of which only what is sure must be counted: rounding,
a curve's bends and the answer to a load are all the same in two honest tests.
"""

import math

import numpy as np

from thermal_pymc.data.drive import Drive
from thermal_pymc.data.scatter import robust_sd, wiggles
from thermal_pymc.data.spikes import Trace

_MOST_DECIMALS = 7
_DEGREES = (1.0, 1.8, 1 / 1.8)  # of the unit that was rounded in, per degree of the model's
_FEWEST_WIGGLES = 4
_MOST_WIGGLES = 150
_ORDERS = (3, 6)


def rounding_step(trace: Trace) -> float:
    """The step to which it was rounded, in whichever unit of temperature, or zero."""
    moves = np.diff(trace.values[:: len(trace) // 1000 + 1])
    steps = np.outer(10.0 ** -np.arange(_MOST_DECIMALS + 1), 1 / np.array(_DEGREES)).ravel()
    counts = moves / steps[:, None]
    fits = (abs(counts - counts.round()) < 1e-4).all(1)
    # A logger's step need not be a decimal one, but `resolution` cannot see the finest.
    return float(steps[fits].max(initial=trace.resolution * (trace.resolution > 1e-3)))


def chance_of_same_bin(width: float, noise: float) -> float:
    """P, of the equation above."""
    if not noise:
        return 1.0
    a = max(width / noise, 1e-6)
    return math.erf(a / math.sqrt(2)) + math.sqrt(2 / math.pi) * math.expm1(-a * a / 2) / a


def sure_noise(trace: Trace, step: float, drive: Drive) -> float | None:
    """A low estimate of the noise before rounding to `step`. It is zero for a smooth trace.

    It is None if the readings are too few, or the load too restless, to tell noise from bends.
    """
    if not (shown := _calm_scatters(trace, drive)):
        return None
    # Each way of looking finds the same noise, but a smooth curve all but vanishes in some.
    if min(shown) <= 0.02 * shown[0]:
        return 0.0
    noise = min(*shown, float(np.median(trace.stated)) or np.inf)
    # Rounding alone has a variance of step² / 12, and a sample of it may show more.
    return math.sqrt(max(noise**2 - step**2 / 8, 0))


def _calm_scatters(trace: Trace, drive: Drive) -> list[float]:
    """Low estimates of the scatter while the load is steady, the plainest first.

    A ramp that is rounded makes a regular pattern, which is lost by skipping readings.
    """
    found = []
    for stride in (1, 2, 3) if len(trace) >= 30 else (1,):
        times, values = trace.times[::stride], trace.values[::stride]
        for order in _ORDERS:
            starts = np.arange(len(times) - order)[:: len(times) // _MOST_WIGGLES + 1]
            calm = [i for i in starts if not drive.changes(times[max(i - 1, 0)], times[i + order])]
            if len(calm) < _FEWEST_WIGGLES:
                if stride == 1:
                    return []
                continue
            # Sudden heating goes as √t.
            for axis in (times, np.sign(times) * np.sqrt(abs(times))):
                shown = robust_sd(wiggles(axis, values, order)[calm])
                found.append(float(shown / (1 + len(calm) ** -0.5)))
    return found
