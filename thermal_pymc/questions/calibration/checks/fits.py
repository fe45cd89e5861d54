"""Each fitted trace beside the calibrated model, its band and the sensor's own errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import (
    Departure,
    Draws,
    Fitted,
    Simulation,
    surrogate_variance,
)
from thermal_pymc.questions.calibration.checks.doubt import rare_score
from thermal_pymc.questions.calibration.surrogate_check import SurrogateCheck
from thermal_pymc.questions.simulation import simulate
from thermal_pymc.study.experiment import Experiment, thinned

# Only means and spreads are needed, so far fewer draws serve than for the ends of a band.
DRAWS, _MOST_READINGS = 48, 2000
# A trace that hardly warms is judged against this share of the study's largest rise.
_LEAST_RISE = 0.1
_FEWEST_FOR_A_SCATTER, _SMOOTH_BY_CHANCE = 8, 1e-4


@dataclass(frozen=True, eq=False)
class TraceFit:
    """One sensor's fitted readings in the experiment at position `index`.

    Attributes
    ----------
    times, observed, model : (readings,)
        `model` is the calibrated model alone.
    predicted, predicted_sd : (readings,)
        Of the reading, with every error: the centre and the spread of its band.
    error_sd : (readings,)
        Of the sensor's noise and stated bias, and any surrogate's error.
    rise, rise_of_experiment
        The model's largest rise at this sensor, and at any sensor of the experiment.
    """

    index: int
    experiment: Experiment
    sensor: str
    times: np.ndarray
    observed: np.ndarray
    model: np.ndarray
    predicted: np.ndarray
    predicted_sd: np.ndarray
    error_sd: np.ndarray
    rise: float
    rise_of_experiment: float = 0.0

    @property
    def label(self) -> str:
        name = self.experiment.name  # a number, for readings that were given as an array
        return f"{self.sensor!r} in {repr(name) if isinstance(name, str) else f'experiment {name}'}"

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.observed - self.model

    @cached_property
    def misfit(self) -> float:
        return rms(self.residuals)

    @cached_property
    def error(self) -> float:
        return max(rms(self.error_sd), 1e-12 * self.rise)

    @property
    def excess(self) -> float:
        """The part of the misfit that the sensor's errors do not account for."""
        return max(self.misfit**2 - self.error**2, 0.0) ** 0.5

    @property
    def unexplained(self) -> float:
        """The RMS of what even the band's centre misses, without the scatter of the readings."""
        misses = self.observed - self.predicted
        total, rough = rms(misses), scatter(misses) or 0.0
        return (total**2 - rough**2) ** 0.5 if rough < 0.8 * total else 0.0


def trace_fits(campaign: Campaign, draws: Draws, check: SurrogateCheck | None) -> list[TraceFit]:
    rng, fits = np.random.default_rng(0), []
    for fitted in (each for each in campaign.covariance.fitted if each.rows):
        fits.append(_of_experiment(campaign, fitted, draws, check, rng))
    largest = max((fit.rise for traces in fits for fit in traces), default=0.0)
    least = max(_LEAST_RISE * largest, 1e-12)
    return [
        replace(fit, rise=max(fit.rise, least), rise_of_experiment=rise_of_experiment)
        for traces in fits
        for rise_of_experiment in [max([least, *(each.rise for each in traces)])]
        for fit in traces
    ]


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def scatter(residuals: np.ndarray) -> float | None:
    """Their sd about each one's two neighbours, which leaves out a smooth error. None for few."""
    if len(residuals) < _FEWEST_FOR_A_SCATTER:
        return None
    return rms(np.diff(residuals, 2)) / 6**0.5


def _of_experiment(
    campaign: Campaign,
    fitted: Fitted,
    draws: Draws,
    check: SurrogateCheck | None,
    rng: np.random.Generator,
) -> list[TraceFit]:
    index, experiment = fitted.index, fitted.experiment
    rows = {
        name: each.iloc[thinned(len(each), _MOST_READINGS)] for name, each in fitted.rows.items()
    }
    times = {name: each.time.to_numpy() for name, each in rows.items()}
    model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(index, draws)
    simulation, fits = simulate(campaign, model, experiment, inputs, times, DRAWS), []
    for name, departure in campaign.covariance.departures(simulation, draws, rng, index).items():
        centres = simulation.shown[name] + departure.mean  # draws × readings
        if not (is_solved := np.isfinite(centres).all(1)).any():
            continue
        variances = np.broadcast_to(departure.sd**2, centres.shape)[is_solved]
        alone, observed = simulation.shown[name][is_solved].mean(0), rows[name].observed.to_numpy()
        alone = alone + (check.offset(index, name, times[name]) if check else 0.0)
        noise = _noise_sd(campaign, simulation, name, draws, departure, alone, observed)
        bias = campaign.covariance.stated_error(experiment, name).bias_sd(alone)
        of_surrogate = _over_draws(surrogate_variance(simulation, name))
        fit = TraceFit(
            index,
            experiment,
            name,
            times[name],
            observed,
            model=alone,
            predicted=centres[is_solved].mean(0),
            predicted_sd=np.sqrt(centres[is_solved].var(0) + variances.mean(0)),
            error_sd=np.sqrt(noise**2 + bias**2 + of_surrogate),
            rise=_rise(alone, simulation.baselines[name]),
        )
        fits.append(fit)
    return fits


def _noise_sd(
    campaign: Campaign,
    simulation: Simulation,
    name: str,
    draws: Draws,
    departure: Departure,
    model: np.ndarray,
    observed: np.ndarray,
) -> np.ndarray:
    """The stated noise at each reading or, if it is learnt, no more than the readings bear out.

    A noise that is learnt grows to take in whatever the model misses, and would then excuse it.
    """
    experiment, times = simulation.experiment, simulation.times[name]
    noise = campaign.covariance.noise_sd(experiment, name, draws, times, model)
    noise = _over_draws(noise**2) ** 0.5 + 0 * times
    if noise.any() and not experiment.sensors[name].noise:
        return noise
    if not noise.any():  # the diagonal and full likelihoods have one term for every error
        noise = _over_draws(departure.sd**2) ** 0.5 + 0 * times
    if campaign.errors.covariance is not None:
        # That noise may be smooth, so it is held to the size that was given.
        return noise / max(float(np.median(campaign.errors.value("scale", draws))), 1.0)
    if (seen := scatter(observed - model)) is None:
        return noise
    # A short trace may be smooth by chance. Its second differences overlap, so two count as one.
    freedom = (len(times) - 2) / 2
    by_chance = np.sqrt(freedom / chdtri(freedom, 1 - _SMOOTH_BY_CHANCE))
    # A misfit is itself judged against a multiple of the noise, which allows for that much of it.
    return np.minimum(noise, seen * max(by_chance / rare_score(1), 1.0))


def _over_draws(values: np.ndarray | float) -> np.ndarray:
    """The mean of whatever broadcasts to draws × readings."""
    return np.nanmean(np.atleast_2d(values), 0)


def _rise(model: np.ndarray, baseline: float | None) -> float:
    if baseline is None:
        return float(np.ptp(model) or np.abs(model).max())
    return float(np.abs(model - baseline).max())
