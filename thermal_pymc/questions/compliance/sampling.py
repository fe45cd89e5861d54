"""The failure probability in each state of knowledge, and what its errors leave of the verdict."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from thermal_pymc.inference.lines.exceedance import CaseMargin, chances
from thermal_pymc.inference.lines.modes import REACH, Modes, distinct, unit
from thermal_pymc.inference.lines.tail import Tail
from thermal_pymc.inference.results.convergence import mean_error
from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.questions.compliance.result import SURE
from thermal_pymc.questions.compliance.states import States
from thermal_pymc.questions.compliance.survey import Deciding, Survey, mean_probability

_STANDARD_ERRORS = 2  # by which an estimate must clear its threshold
_RESOLVED = 0.1  # the relative error up to which the posterior's own draws give the mean
_MOST_DIRECTIONS, _MORE_LINES = 6, 8
# An error that could not be refined away is known only roughly, so it is taken this many times.
_SAFETY = 3


@dataclass(frozen=True, eq=False)
class Sampled:
    """What one model says of the requirement.

    Attributes
    ----------
    which, draws, draws_mcse
        The states that were tried, the probability in each, and its standard error.
    probability, probability_mcse
        The mean over the states.
    shift
        By how many scores the solver's remaining error could move the boundary of failure.
    reasons, notes
        Why there can be no verdict, and what else qualifies the answer.
    """

    survey: Survey
    which: np.ndarray
    draws: np.ndarray
    draws_mcse: np.ndarray
    probability: float
    probability_mcse: float
    shift: float = 0.0
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def states(self) -> States:
        return self.survey.states

    @property
    def confidence(self) -> tuple[float, float]:
        """That the probability is under the requirement, and the standard error of that."""
        states, allowed = self.states, self.states.requirement.probability or 0.0
        if states.is_all_known:
            return float(self.probability < allowed), 0.0
        if not states.varying:
            # In each state every specimen passes, or every one fails.
            return 1 - self.probability, self.probability_mcse
        is_met = 1.0 * (self.draws < allowed)
        # States from the priors are a Sobol' set, which errs by less than independent draws do.
        error = (
            mean_error(is_met[None]) if states.calibration else is_met.std() / len(is_met) ** 0.5
        )
        return float(is_met.mean()), float(error)

    @property
    def verdict(self) -> str | None:
        """It must hold at both ends of every numerical error, or else it is undecided."""
        states, allowed = self.states, self.states.requirement.probability
        if allowed is None:
            return None
        least, most = _ends(self.probability, self.probability_mcse, self.shift)
        if states.is_all_known:
            surest, least_sure = float(least < allowed), float(most < allowed)
        elif not states.varying:
            surest, least_sure = 1 - least, 1 - most
        else:
            # Within one state, the same degrees are more scores.
            own_share = np.linalg.norm(self.survey.modes.directions[0, states.is_varying])
            ends = _ends(self.draws, self.draws_mcse, self.shift / max(own_share, 0.05))
            slack = _STANDARD_ERRORS * self.confidence[1]
            surest, least_sure = (
                np.mean(ends[0] < allowed) + slack,
                np.mean(ends[1] < allowed) - slack,
            )
        if least_sure >= SURE and most < allowed:
            return "meets"
        return "fails" if surest <= 1 - SURE else "undecided"

    def with_error(
        self, errors: np.ndarray, words: str, remedy: str, deciding: Deciding | None = None
    ) -> "Sampled":
        """With `errors` in degrees at the survey's deciding points, which `words` describe.

        An error that is within its tolerance is carried. One that is not, and could change the
        verdict, withholds it.
        """
        deciding = deciding or self.survey.deciding
        if not (is_large := abs(errors) > deciding.allowed).any():
            return replace(self, shift=self.shift + deciding.shift(errors))
        error = f"{words} by about {abs(errors[is_large]).max():.2g} at the likeliest failures"
        shifted = replace(self, shift=self.shift + deciding.shift(_SAFETY * errors))
        if shifted.verdict != self.verdict:
            return self.withheld(f"{error}, which could change the answer; {remedy}")
        return shifted.noting(f"The probability is rough, since {error}; {remedy}.")

    def withheld(self, *reasons: str) -> "Sampled":
        return replace(self, reasons=(*self.reasons, *reasons))

    def noting(self, *notes: str) -> "Sampled":
        return replace(self, notes=(*self.notes, *notes))


def sampled(survey: Survey) -> Sampled:
    """Where the model fails, the specimen counts as beyond the limit.

    If that decides the verdict, there is none.
    """
    tail, allowed = survey.tail, survey.states.requirement.probability
    found = _by_state(survey, tail, failure_exceeds=True)
    # Half of what is allowed is left for the model's own mesh.
    errors = 0.5 * survey.misfit * survey.deciding.allowed
    found = found.with_error(
        errors, "the search for the peak errs", "shorten the window, or name the places"
    )
    if tail.unsolved <= max(0.01 * min(tail.probability, allowed or 1), 1e-12):
        return found
    lower = mean_probability(survey.margins, survey.modes, failure_exceeds=False)
    failure = (
        f"the model fails for a share {tail.unsolved:.2g} of specimens, which may be over the limit"
    )
    if _by_state(survey, lower, failure_exceeds=False).verdict != found.verdict:
        return found.withheld(f"{failure}; make it work there")
    return found.noting(f"The probability is an upper bound, since {failure}.")


def _by_state(survey: Survey, tail: Tail, failure_exceeds: bool) -> Sampled:
    states = survey.states
    if states.is_all_known:
        only = np.zeros(1, int), np.array([tail.probability]), np.array([tail.mcse])
        return Sampled(survey, *only, tail.probability, tail.mcse)

    def margin(index: np.ndarray, own_scores: np.ndarray) -> np.ndarray:
        values = survey.margins.in_states(index, own_scores)
        return np.where(np.isnan(values), np.inf if failure_exceeds else -np.inf, values)

    def among(which: np.ndarray) -> Sampled:
        draws, errors = _chances_in(survey, margin, which, rng)
        return Sampled(survey, which, draws, errors, *_mean(survey, tail, draws))

    rng = np.random.default_rng([states.seed, 9])
    if _is_costly(survey):
        # A quarter of the states will do, unless the confidence is near to either threshold.
        found = among(np.sort(rng.permutation(states.count)[: states.count // 4]))
        doubt = 0.5 - abs(found.confidence[0] - 0.5)
        if not 0.1 * (1 - SURE) < doubt < 3 * (1 - SURE):
            return found
    return among(np.arange(states.count))


def _is_costly(survey: Survey) -> bool:
    """Whether every sample is a solve."""
    return isinstance(survey.grid.model, Conduction) and not survey.margins.polynomial


def _chances_in(
    survey: Survey, margin: CaseMargin, which: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The probability in each of those states, and its standard error."""
    states = survey.states
    if not states.varying:
        return 1.0 * (margin(which, np.zeros((len(which), 0))) > 0), np.zeros(len(which))
    modes = _within_a_state(survey)
    lines = 16 if survey.margins.polynomial or states.prepared.study.is_closed_form else 8
    draws, errors = chances(margin, which, lines, modes, rng)
    # The states that the confidence turns on get more lines, as many as can be afforded.
    if allowed := states.requirement.probability:
        doubts = np.maximum(errors - abs(draws - allowed) / (2 * _STANDARD_ERRORS), 0)
        count = min(np.count_nonzero(doubts), 32 if _is_costly(survey) else 128)
        if len(close := np.argsort(-doubts)[:count]):
            more = _MORE_LINES * lines
            draws[close], errors[close] = chances(margin, which[close], more, modes, rng)
    return draws, errors


def _within_a_state(survey: Survey) -> Modes:
    """The modes among the varying inputs alone, each in the state of its likeliest failure."""
    own = survey.modes.directions[:, survey.states.is_varying]
    lengths = np.linalg.norm(own, axis=1)
    # A mode that no varying input moves fails whole lines, whichever way they run.
    if not len(order := np.flatnonzero(lengths > 1e-3)):
        return Modes(np.eye(own.shape[1])[:1], np.zeros(1))
    distances = (survey.modes.distances * lengths).clip(-REACH, REACH)
    return Modes(unit(own), distances).select(distinct(unit(own), order, 0.95, _MOST_DIRECTIONS))


def _mean(survey: Survey, tail: Tail, draws: np.ndarray) -> tuple[float, float]:
    """The posterior's own draws give the mean if they resolve it. If not, its smooth tail does."""
    states = survey.states
    if not states.posterior.names:
        return tail.probability, tail.mcse
    mean, error = float(draws.mean()), mean_error(draws[None])
    if 0 < error < _RESOLVED * mean and not tail.unsolved > error:
        return mean, error
    # From n draws, a posterior's centre is known to 1/√n of its sd, and its sd to 1/√(2n) of
    # itself. The failure lies at the score β, of which the posterior has the share a:
    #     δβ = a √((1 + (a β)² / 2) / n)
    score = float(np.clip(-ndtri(tail.probability), -REACH, REACH))
    share = np.linalg.norm(survey.modes.directions[0, states.is_learnt])
    blur = share * np.sqrt((1 + (share * score) ** 2 / 2) / states.posterior.effective_draws)
    of_fit = (ndtr(blur - score) - ndtr(-blur - score)) / 2 * (0 < tail.probability < 1)
    # Draws that failed are never explained away.
    least = mean - _STANDARD_ERRORS * error
    return max(tail.probability, least), float(np.hypot(tail.mcse, of_fit))


def _ends(probability: np.ndarray | float, mcse: np.ndarray | float, shift: float) -> np.ndarray:
    """The least and the most that a probability could be, given its error and a shift in scores."""
    slack = _STANDARD_ERRORS * np.asarray(mcse)
    ends = np.clip([probability - slack, probability + slack], ndtr(-REACH - 0.5), 1 - 1e-16)
    return ndtr(np.array([ndtri(ends[0]) - shift, ndtri(ends[1]) + shift]))
