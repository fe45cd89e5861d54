"""The fixed matrices whose weighted sum is a trace's covariance, and their weights.

    Σ = bias + (1 − s) white + s Σⱼ aⱼ correlatedⱼ + d² Σⱼ bⱼ smoothⱼ + r² Σⱼ cⱼ rippleⱼ
        + o² offset + e² surrogate

s, d, r, o and e are the terms `noise_share`, `discrepancy`, `ripple`, `offset` and `surrogate`. A
correlation time is a blend a, b or c of a few fixed times, so that only the weights are unknown.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.study.errors import ErrorModel

# Correlation times, as shares of the trace's length.
NOISE_TIMES = np.array([0.004, 0.016, 0.06, 0.25])
_STATED_TIMES = np.array([0.05, 0.12, 0.3, 0.75, 1.9])
# An error of unknown size that lasted longer could not be told from a change in the inputs.
_UNKNOWN_TIMES = np.array([0.02, 0.04, 0.08, 0.16, 0.32])
_NONE = np.zeros(0)


class Discrepancy(NamedTuple):
    """One kind of model error, of unit size."""

    time: float  # over which it is correlated, as a share of the trace's length
    is_smooth: bool  # Matérn 5/2, or else exponential
    has_rhythm: bool  # whether it may also follow the model's fast swings, as `Trace.rhythms` says


class Parts:
    """Which parts `errors` call for. `slots[name]` has a one-hot row for each part of that name."""

    def __init__(self, errors: ErrorModel) -> None:
        self.errors = errors
        self.noise_times = NOISE_TIMES if errors.has("noise_share") else _NONE
        self.ripple_times = _UNKNOWN_TIMES if errors.has("ripple") else _NONE
        self.smooth_times = _STATED_TIMES if errors.stated_discrepancy else self.ripple_times
        counts = {
            "bias": 1,
            "white": 1,
            "correlated": len(self.noise_times),
            "smooth": len(self.smooth_times),
            "ripple": len(self.ripple_times),
            "offset": int(errors.has("offset")),
            "surrogate": int(errors.has("surrogate")),
        }
        self.count = sum(counts.values())
        rows = np.split(np.eye(self.count), np.cumsum(list(counts.values()))[:-1])
        self.slots = dict(zip(counts, rows, strict=True))

    def mask(self, *names: str) -> np.ndarray:
        """One for each part of those names, and zero for the others."""
        return sum(self.slots[name].sum(0) for name in names) + np.zeros(self.count)

    def weights(self, values: Mapping[str, Any], library: Any, factor: float = 1.0) -> Any:
        """(..., parts), from error terms of shape (...). `factor` scales a stated discrepancy."""
        errors, slots = self.errors, self.slots

        def term(key: str) -> Any:
            return errors.value(key, values)[..., None]

        def blend(key: str, times: np.ndarray) -> Any:
            """Shares that fall off as a normal, of sd ½, in the log of each time."""
            least, most = np.log(times[[0, -1]])
            place = library.clip(library.log(term(key)), least - 2, most + 2)
            nearness = library.exp(-2 * (np.log(times) - place) ** 2)
            return nearness / nearness.sum(-1, keepdims=True)

        total = self.mask("bias", "white")
        if len(self.noise_times):
            moved = blend("noise_time", NOISE_TIMES) @ slots["correlated"] - self.mask("white")
            total = total + term("noise_share") * moved
        if errors.stated_discrepancy:
            total = total + factor**2 * blend("joint_time", _STATED_TIMES) @ slots["smooth"]
        if len(self.ripple_times):
            for key, name in (("discrepancy", "smooth"), ("ripple", "ripple")):
                total = total + term(key) ** 2 * (
                    blend(f"{key}_time", _UNKNOWN_TIMES) @ slots[name]
                )
        for name in ("offset", "surrogate"):
            if len(slots[name]):
                total = total + term(name) ** 2 * self.mask(name)
        return total

    @property
    def of_discrepancy(self) -> np.ndarray:
        """Parts × discrepancies: it picks the weights that go with `scales`."""
        return np.vstack([self.slots["smooth"], self.slots["ripple"]]).T

    def scales(self, rise: np.ndarray, peak: float) -> np.ndarray:
        """Discrepancies × times, of what each one's size is a share of.

        An unknown smooth one follows the largest rise so far. A ripple follows the `peak` of the
        readings that were fitted, until a prediction passes that.
        """
        stated = self.errors.stated_discrepancy
        grown = stated.of(rise) + 0 * rise if stated else np.maximum.accumulate(np.abs(rise))
        smooth = np.tile(grown, (len(self.smooth_times), 1))
        return np.vstack([smooth, np.tile(np.maximum(peak, grown), (len(self.ripple_times), 1))])

    @property
    def discrepancies(self) -> list[Discrepancy]:
        """A stated discrepancy has a rhythm, since it stands for every error.

        Of the ripples only the briefest has one, so `ripple_time` learns whether there is any. A
        model that is right about a cycle then keeps all that the cycle tells.
        """
        is_stated = bool(self.errors.stated_discrepancy)
        smooth = [Discrepancy(time, True, is_stated) for time in self.smooth_times]
        rough = [Discrepancy(time, False, time == _UNKNOWN_TIMES[0]) for time in self.ripple_times]
        return smooth + rough
