"""What a covariance algorithm offers. Both take the same `ErrorModel`, and serve any model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.networks.prediction import finest_error
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.study.errors import ErrorModel
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import MeasurementError
from thermal_pymc.study.prepared import PreparedStudy

# Each free variable, with a first axis of draws.
Draws = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Fitted:
    """An experiment, its position in the study, and the rows of each sensor that are fitted."""

    index: int
    experiment: Experiment
    rows: Mapping[str, pd.DataFrame]


class Simulation(NamedTuple):
    """The model in one experiment, at draws of its `inputs`.

    `shown` has, for each sensor, draws × its `times` of what it would show with no error.
    Its rise is measured from its baseline.
    """

    experiment: Experiment
    model: ForwardModel
    inputs: Mapping[str, Any]
    times: Mapping[str, np.ndarray]
    shown: Mapping[str, np.ndarray]
    baselines: Mapping[str, float | None]


class Departure(NamedTuple):
    """For each draw, a reading less the model is normal with this mean and sd (draws × times)."""

    mean: np.ndarray
    sd: np.ndarray


class Pointwise(NamedTuple):
    """The fitted readings as the likelihood sees them, each with a row of `labels`.

    `log_likelihood` is log p(this one | all the others, the draw), and `replicates` are new
    readings with fresh errors. Both are draws × readings.
    """

    labels: pd.DataFrame
    log_likelihood: np.ndarray
    replicates: np.ndarray


class Covariance(ABC):
    """How the `fitted` readings depart from the model, with every error integrated out."""

    def __init__(
        self,
        prepared: PreparedStudy,
        errors: ErrorModel,
        unknowns: Unknowns,
        fitted: Sequence[Fitted],
    ) -> None:
        self.prepared, self.errors, self.unknowns, self.fitted = prepared, errors, unknowns, fitted

    @abstractmethod
    def log_likelihood(self, variables: Mapping[str, Any]) -> Any:
        """A graph of the density of all fitted readings, from the model's free variables."""

    @abstractmethod
    def pointwise(self, draws: Draws, rng: np.random.Generator) -> Pointwise: ...

    @property
    @abstractmethod
    def pointwise_size(self) -> int:
        """How many readings `pointwise` has."""

    @abstractmethod
    def departures(
        self, simulation: Simulation, draws: Draws, rng: np.random.Generator, index: int | None
    ) -> dict[str, Departure]:
        """For each sensor. `index` is the experiment's position, or None for one not yet run."""

    @abstractmethod
    def discrepancy_sd(self, draws: Draws, sensor: str, rise: float) -> Any:
        """For each of `draws`, the size of the model's error at that rise in a new condition."""

    @abstractmethod
    def points(self, index: int) -> dict[str, np.ndarray]:
        """The times at which the likelihood reads each sensor of that experiment."""

    @abstractmethod
    def whitened(
        self, index: int, sensor: str, terms: Mapping[str, Any], at_points: np.ndarray
    ) -> np.ndarray:
        """Differences at a sensor's `points`, in units of every error but a surrogate's."""

    def stated_error(self, experiment: Experiment, sensor: str) -> MeasurementError:
        """A share of the rise is never finer than a thermocouple reads."""
        error = experiment.sensors[sensor].error
        is_vanishing = error.sigma.relative and not error.floor
        return replace(error, floor=finest_error(self.prepared.study)) if is_vanishing else error

    def noise_sd(
        self, experiment: Experiment, sensor: str, draws: Draws, times: np.ndarray, true: Any
    ) -> np.ndarray:
        """Of readings at `times` whose true values are `true`. It broadcasts to draws × times."""
        if (noise := experiment.sensors[sensor].noise) and noise.name in draws:
            return draws[noise.name][:, None] + 0 * times
        error, rows = self.stated_error(experiment, sensor), experiment.traces[sensor]
        if error.is_per_reading and "sigma" in rows:
            return np.hypot(np.interp(times, rows.time, rows.sigma), error.floor)
        return error.noise(true) + 0 * times


def surrogate_variance(simulation: Simulation, sensor: str) -> Any:
    """Draws × times of the variance of the model's own error, or zero if it has none."""
    place = np.array(simulation.experiment.sensors[sensor].depth)
    error = simulation.model.error(simulation.inputs, place, simulation.times[sensor])
    return error.variance() if error else 0.0


def left_out_log_density(pull: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """log p(yᵢ | the other readings) of a normal, from g = Σ⁻¹r and d = diag Σ⁻¹.

    Given the others, the residual is gᵢ / dᵢ and its variance 1 / dᵢ (Bürkner, Gabry and Vehtari,
    Computational Statistics 36 (2021) 1243).
    """
    return 0.5 * (np.log(precision / (2 * np.pi)) - pull**2 / precision)
