"""The probability of passing a limit, and the verdict on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.questions.inquiry import Answer, records

SURE = 0.95


@dataclass(frozen=True)
class Peak:
    """The temperature that comes nearest to a limit. `Compliance` describes its fields."""

    against: str
    mean: float
    sd: float
    interval: tuple[float, float]
    time: float | None
    time_interval: tuple[float, float] | None
    place: float | str


@dataclass(frozen=True, repr=False, kw_only=True)
class Compliance:
    """Whether a design stays within its limits, and by how much.

    Attributes
    ----------
    verdict
        'meets', 'fails' or 'undecided'. None without a requirement, or if `converged` is false.
    limit, lower_limit, window, requirement
        As they were asked. A limit that was not stated is infinite.
    draws
        The probability that a specimen passes a limit, in each plausible state of knowledge.
    probability, probability_mcse
        Its mean over all that is not known, and the numerical error of that.
    confidence, confidence_mcse
        That the probability is under the requirement.
    peak, peak_sd, peak_interval, peak_time, peak_place, margin, margin_interval
        The answer in degrees.
    modes, band
        Each way to fail, and the temperature over time with its 90 % band.
    drivers, extrapolation
        What makes specimens differ and widens the interval, and how the conditions compare with
        the tests.
    flags
        Why there is no verdict, or why a design that seemed to meet its requirement is undecided.
    notes
        What else qualifies the answer.
    """

    verdict: str | None
    converged: bool
    limit: float
    lower_limit: float
    window: tuple[float, float]
    requirement: float | None
    probability: float
    probability_mcse: float
    draws: np.ndarray
    confidence: float | None
    confidence_mcse: float | None
    extreme: Peak
    modes: pd.DataFrame
    band: pd.DataFrame
    drivers: pd.DataFrame
    extrapolation: pd.DataFrame
    discretisation_error: float
    temperature_unit: str
    time_unit: str
    flags: list[str]
    notes: list[str]

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90 % credible interval of the probability."""
        lower, upper = np.quantile(self.draws, [0.05, 0.95])
        return float(lower), float(upper)

    @property
    def nearest_limit(self) -> str:
        """'limit' or 'lower_limit', whichever is likelier to be passed. `peak` is on its side."""
        return self.extreme.against

    @property
    def peak(self) -> float:
        """The mean of a specimen's highest temperature, or of its lowest against a lower limit."""
        return self.extreme.mean

    @property
    def peak_sd(self) -> float:
        """Over specimens and all that is not known, with the model's own error."""
        return self.extreme.sd

    @property
    def peak_interval(self) -> tuple[float, float]:
        """It holds 90 % of peaks, in the same sense."""
        return self.extreme.interval

    @property
    def peak_time(self) -> float | None:
        """When the median specimen peaks. None for a model along positions."""
        return self.extreme.time

    @property
    def peak_time_interval(self) -> tuple[float, float] | None:
        """When 90 % of specimens do."""
        return self.extreme.time_interval

    @property
    def peak_place(self) -> float | str:
        """Where the median specimen peaks: a depth in metres, a sensor's name or a position."""
        return self.extreme.place

    @property
    def margin(self) -> float:
        """The degrees from `peak` to its limit, which are negative if it is beyond."""
        return self._margin_of(self.peak)

    @property
    def margin_interval(self) -> tuple[float, float]:
        """The same for `peak_interval`."""
        lower, upper = sorted(map(self._margin_of, self.peak_interval))
        return lower, upper

    @property
    def figures(self) -> dict[str, Any]:
        def named(*names: str) -> dict[str, Any]:
            return {name: getattr(self, name) for name in names}

        def ends(prefix: str, pair: tuple[float, float] | None) -> dict[str, Any]:
            lower, upper = pair or (None, None)
            return {f"{prefix}lower_90": lower, f"{prefix}upper_90": upper}

        limits = named("limit", "lower_limit")
        return {
            **named("verdict", "converged"),
            **{name: limit if np.isfinite(limit) else None for name, limit in limits.items()},
            **named("requirement", "probability", "probability_mcse"),
            "median": float(np.median(self.draws)),
            **ends("", self.interval),
            **named("confidence", "confidence_mcse", "nearest_limit", "peak", "peak_sd"),
            **ends("peak_", self.peak_interval),
            **named("peak_place", "peak_time"),
            **ends("peak_time_", self.peak_time_interval),
            **named("margin"),
            **ends("margin_", self.margin_interval),
            **named("discretisation_error", "flags", "notes"),
        }

    def _margin_of(self, peak: float) -> float:
        return self.limit - peak if self.nearest_limit == "limit" else peak - self.lower_limit

    def __repr__(self) -> str:
        numbers = pd.Series(self.figures).drop(["flags", "notes"])
        return "\n".join([*self.flags, numbers.to_string(), *self.notes])

    def _repr_html_(self) -> str:
        table = pd.Series(self.figures, name="").to_frame()
        with pd.option_context("display.max_colwidth", None):
            return table.to_html(float_format="{:.3g}".format)


@dataclass(frozen=True)
class ComplianceAnswer(Answer):
    result: Compliance

    @property
    def failures(self) -> list[str]:
        return [] if self.result.converged else self.result.flags

    @property
    def flags(self) -> list[str]:
        return self.result.flags

    def summary(self) -> dict[str, Any]:
        names = "modes", "drivers", "extrapolation"
        tables = {name: records(getattr(self.result, name)) for name in names}
        return {"compliance": self.result.figures | tables}
