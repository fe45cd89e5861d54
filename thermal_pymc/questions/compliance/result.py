"""The probability of exceeding a limit, and the verdict on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.questions.inquiry import Answer, records

SURE = 0.95


def verdict_of(draws: np.ndarray, requirement: float | None) -> str | None:
    """What failure probabilities, one for each state of knowledge, say of the requirement."""
    if requirement is None:
        return None
    confidence = np.mean(draws < requirement)
    if abs(confidence - 0.5) < SURE - 0.5:
        return "undecided"
    return "meets" if confidence > 0.5 else "fails"


@dataclass(frozen=True, repr=False)
class Compliance:
    """`draws` are failure probabilities over specimens, one for each plausible state of knowledge.

    `probability` is their mean. `drivers` says what makes specimens differ and what widens the
    interval, and `extrapolation` how the conditions compare with the tests. There is no verdict
    while `flags` gives a reason to withhold it. `notes` qualify the answer without withholding it.
    """

    limit: float
    requirement: float | None
    probability: float
    probability_mcse: float
    draws: np.ndarray
    drivers: pd.DataFrame
    extrapolation: pd.DataFrame
    discretisation_error: float
    converged: bool
    flags: list[str]
    notes: list[str]

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90 % credible interval of the probability."""
        lower, upper = np.quantile(self.draws, [0.05, 0.95])
        return float(lower), float(upper)

    @property
    def confidence(self) -> float | None:
        """That the probability is under the requirement."""
        return self.requirement and float(np.mean(self.draws < self.requirement))

    @property
    def verdict(self) -> str | None:
        """'meets', 'fails' or 'undecided'. None without a requirement, or if it is withheld."""
        if self.flags or not self.converged:
            return None
        return verdict_of(self.draws, self.requirement)

    @property
    def figures(self) -> dict[str, Any]:
        names = "verdict", "converged", "limit", "requirement", "probability", "probability_mcse"
        met = self.draws[None] < (self.requirement or 0)
        return {name: getattr(self, name) for name in names} | {
            "median": float(np.median(self.draws)),
            "lower_90": self.interval[0],
            "upper_90": self.interval[1],
            "confidence": self.confidence,
            "confidence_mcse": self.requirement and mean_error(met.astype(float)),
            "discretisation_error": self.discretisation_error,
            "flags": self.flags,
            "notes": self.notes,
        }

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
        message = "Compliance rests on a calibration that has not converged."
        return [] if self.result.converged else self.result.flags or [message]

    @property
    def flags(self) -> list[str]:
        return self.result.flags

    def summary(self) -> dict[str, Any]:
        tables = {
            name: records(getattr(self.result, name)) for name in ("drivers", "extrapolation")
        }
        return {"compliance": self.result.figures | tables}
