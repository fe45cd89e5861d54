"""How far an error in the model's temperatures moves a posterior.

If the real thing differs from the model by d, a parameter's posterior mean moves, to first order,
by

    shift = cov(θ / sd θ, f)ᵀ Σ⁻¹ d    standard deviations,

where f is the model over the posterior's draws and Σ holds every other error.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.simulation import inputs_at
from thermal_pymc.study.experiment import Experiment, thinned

# Influences, in standard deviations: worth a better model, and worth a flag.
WORTH_REFINING, WORTH_A_FLAG = 0.15, 0.3
_SOLVES = 100

# Takes differences at a trace's points, as (..., points), to units of their errors.
Whitening = Callable[[np.ndarray], np.ndarray]


class Size(NamedTuple):
    """An error's RMS, that in units of the other errors, and its influence on the posterior."""

    rms: float
    relative: float
    influence: float


class Response(NamedTuple):
    """How the posterior responds to an error d at the `times` of one trace.

    The shift of each of the experiment's unknowns is `whitened(d) @ slopes`.
    """

    sensor: str
    times: np.ndarray
    whitened: Whitening
    slopes: np.ndarray


def responses(
    campaign: Campaign, draws: Draws, index: int, *, with_surrogate: bool = False
) -> Iterator[Response]:
    """One for each fitted trace of the experiment at that position.

    The model is solved at a few of the draws, which give its slopes J by regression. Then
    cov(θ, f) = cov(θ, θ) J, and all the draws give cov(θ, θ). Chance correlations in a few draws
    would add up over the experiments.

    A surrogate's error belongs in Σ, `with_surrogate`, unless it is itself the error to be weighed.
    """
    experiment = campaign.study.experiments[index]
    model, inputs = campaign.prepared.model_of(experiment), campaign.inputs_of(index, draws)
    terms = {name: np.median(draws[name]) for name in campaign.errors.priors}
    scores = _scores(experiment, inputs)  # draws × unknowns
    correlation, picks = scores.T @ scores / len(scores), thinned(len(scores), _SOLVES)
    solved = inputs_at(inputs, picks)
    centred = scores[picks] - scores[picks].mean(0)
    for name, times in campaign.covariance.points(index).items():
        whitened: Whitening = partial(campaign.covariance.whitened, index, name, terms)
        if with_surrogate and campaign.errors.has("surrogate"):
            place = np.array(experiment.sensors[name].depth)
            if error := model.error(solved, place, times):
                size = campaign.errors.value("surrogate", terms)
                whitened = _with_further_error(whitened, size * error.typical_errors())
        outputs = experiment.sensors[name].shown(model, solved, times) + np.zeros((len(picks), 1))
        changes = np.nan_to_num(whitened(outputs - np.nanmean(outputs, 0)))  # picks × bins
        yield Response(name, times, whitened, (np.linalg.pinv(centred) @ changes).T @ correlation)


def _with_further_error(whitened: Whitening, rows: np.ndarray) -> Whitening:
    """The whitening once Σ also holds an error whose covariance is rowsᵀ rows.

    With whitened(rows) = U S Vᵀ, what was white has the covariance I + V S² Vᵀ, and

        (I + V S² Vᵀ)^−½ = I + V ((I + S²)^−½ − I) Vᵀ
    """
    _, sizes, axes = np.linalg.svd(np.nan_to_num(whitened(rows)), full_matrices=False)
    changes = 1 / np.hypot(1, sizes) - 1

    def further(differences: np.ndarray) -> np.ndarray:
        white = whitened(differences)
        return white + (white @ axes.T * changes) @ axes

    return further


def _scores(experiment: Experiment, inputs: Mapping[str, Any]) -> np.ndarray:
    columns = np.array([inputs[name] for name in experiment.priors]).T
    if not columns.size:
        return np.zeros((1, 0))
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-300)


class Tally:
    """Adds up one kind of error over traces and experiments."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self.experiments = campaign, 0
        self._squares: list[np.ndarray] = []
        self._relative: list[np.ndarray] = []
        self._shared: dict[str, float] = defaultdict(float)
        self._own = 0.0

    def add_trace(self, squares: np.ndarray, relative_squares: np.ndarray) -> None:
        self._squares.append(squares)
        self._relative.append(relative_squares)

    def add_experiment(self, experiment: Experiment, shifts: np.ndarray) -> None:
        """A model errs alike in every experiment, so the shifts of what they share add up."""
        self.experiments += 1
        own = self._campaign.own(experiment)
        for name, shift in zip(experiment.priors, shifts, strict=True):
            if name in own:
                self._own = max(self._own, abs(shift))
            else:
                self._shared[name] += shift

    def size(self, experiments: int) -> Size:
        """For that many `experiments`, of which those added are a sample.

        An error as large as the others would be taken for them, whatever it does to the mean.
        """
        if not self.experiments:
            return Size(0.0, 0.0, 0.0)
        rms, relative = (np.sqrt(np.mean(np.hstack(v))) for v in (self._squares, self._relative))
        shared = max(map(abs, self._shared.values()), default=0.0) * experiments / self.experiments
        return Size(float(rms), float(relative), float(max(relative, shared, self._own)))
