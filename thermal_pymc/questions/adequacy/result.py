"""The model's error, and the verdict on its size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.questions.adequacy.unseen import Stretch, flags_of, unseen_stretches
from thermal_pymc.questions.calibration.checks.doubt import in_unit, listed
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.study.measurement import Size

SURE = 0.95


class ErrorSize(NamedTuple):
    """An RMS error and its central 90 % interval: in degrees, or as a share of the rise.

    It can be read by attribute or by name, as `error.mean` or `error["mean"]`.
    """

    mean: float
    lower_90: float
    upper_90: float

    @classmethod
    def of(cls, draws: np.ndarray, weights: np.ndarray | None = None) -> "ErrorSize":
        ends = np.quantile(draws, [0.05, 0.95], weights=weights, method="inverted_cdf")
        return cls(float(np.average(draws, weights=weights)), *ends.tolist())

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


@dataclass(frozen=True, repr=False)
class Adequacy:
    """`draws` of the worst trace's error, with `weights`, are in the terms of `discrepancy`.

    `sensors` and `traces` have the error of each, in those terms and in degrees. `noisy` has the
    scatter of each sensor that is noisier than was stated.
    """

    discrepancy: Size
    draws: np.ndarray
    weights: np.ndarray
    probability_mcse: float
    sensors: pd.DataFrame
    traces: pd.DataFrame
    noisy: Mapping[str, float]
    posterior: Calibration

    @property
    def probability(self) -> float:
        """That the model's error is within `discrepancy`."""
        return float(np.average(self.draws <= self.discrepancy.amount, weights=self.weights))

    @property
    def error(self) -> ErrorSize:
        return ErrorSize.of(self.draws, self.weights)

    def in_words(self, error: float) -> str:
        """An error in the terms of `discrepancy`."""
        if self.discrepancy.relative:
            return f"{100 * error:.3g} %"
        return in_unit(error, self.posterior.study.temperature_unit)

    @cached_property
    def flags(self) -> list[str]:
        """Reasons to doubt the verdict. A misfit is not one, since that is what it measures."""
        strained = ("prior", "population", "bound")
        flags = flags_of(self._unseen, self.posterior.study.time_unit)
        flags += [
            f"The inputs may be hiding an error of the model, since {doubt.finding}."
            for doubt in self.posterior.doubts
            if doubt.kind in strained
        ]
        if self.noisy:
            names = listed(map(repr, self.noisy))
            most = in_unit(max(self.noisy.values()), self.posterior.study.temperature_unit, 2)
            flags.append(
                f"The readings of {names} scatter by up to {most}, which is more than their stated "
                "noise, and may have been taken for the model's error. Correct `sigma`."
            )
        return flags

    @property
    def converged(self) -> bool:
        return self.posterior.converged

    @property
    def failure(self) -> str | None:
        """Why there is no verdict."""
        if self.converged:
            return None
        return self.posterior.failure or "its sampling has not converged"

    @property
    def verdict(self) -> str | None:
        """'supported', 'rejected' or 'inconclusive'; None if the run has not converged."""
        if not self.converged:
            return None
        if self.probability >= SURE and not any(each.was_read for each in self._unseen):
            return "supported"
        return "rejected" if self.probability <= 1 - SURE else "inconclusive"

    @cached_property
    def _unseen(self) -> list[Stretch]:
        return list(unseen_stretches(self.posterior.campaign.prepared))
