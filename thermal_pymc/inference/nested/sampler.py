"""The posterior and evidence of a campaign, by importance sampling at two levels.

Given the shared unknowns the specimens are independent, so each is integrated alone and the cost
is linear in their number. The estimate of the evidence is unbiased (Tran, Scharth, Pitt and Kohn,
"Importance sampling squared", arXiv:1309.3339).
"""

import warnings
from dataclasses import replace

import numpy as np

from thermal_pymc.inference.nested import coverage
from thermal_pymc.inference.nested.fits import OwnFit, SharedFit
from thermal_pymc.inference.nested.integrand import CHUNK, MOST_INNER, Integrand
from thermal_pymc.inference.nested.modes import Modes
from thermal_pymc.inference.nested.places import Survey
from thermal_pymc.inference.nested.proposals import FREEDOM, Proposals
from thermal_pymc.inference.nested.ridges import beads
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.inference.population.mixture import Mixture, Normal
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.tensors.threads import one_blas_thread

LEAST_ESS = 400
_BATCH = 768
_FREEDOM_OF_BEADS = 4.0  # a ridge thickens as the error terms grow, which needs heavier tails
_MOST_DRAWS_PER_ESS, _HOPELESS_ESS = 30, 50


class Nested:
    """`factor` multiplies the campaign's stated discrepancy, and may be changed between samples."""

    _proposals: Proposals  # those behind the latest draws

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.campaign, self._rng, self.factor = campaign, rng, 1.0
        self._integrand = Integrand(campaign, rng)
        self._modes = Modes(self._integrand, rng)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each shared unknown in its own unit, from draws × coordinates."""
        return self._integrand.values(points)

    def sample(self, ess: float = LEAST_ESS, earlier: Weighted | None = None) -> Weighted:
        """Draws worth `ess` independent ones, if that can be had, added to any `earlier` ones."""
        with one_blas_thread(), np.errstate(all="ignore"):
            parts = [earlier or self._with_other_modes(self._adapted())]
            while (drawn := self._pooled(parts)).ess < ess:
                count = len(drawn.points)
                if count > _MOST_DRAWS_PER_ESS * max(drawn.ess, LEAST_ESS):
                    break
                wanted = count * (1.05 * ess / max(drawn.ess, 1) - 1)
                is_poor = 0 < drawn.ess < 0.2 * count
                if is_poor and self._integrand.size and not self._proposals.is_pieced:
                    self._proposals.refit(drawn.points.T, drawn.log_weights)
                parts.append(self._drawn(int(np.clip(wanted, CHUNK, max(count, 1500)))))
        if drawn.failures:
            message = f"the model failed on {drawn.failures} draws, which count as impossible"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return drawn

    def checked_sample(self, ess: float = LEAST_ESS) -> tuple[Weighted, str]:
        """`sample`, and why its draws do not describe the posterior, or nothing if they do.

        Draws that fall short are replaced by those of a proposal that follows a ridge, if it can.
        """
        drawn = self.sample(ess)
        if 0 < drawn.ess < _HOPELESS_ESS and self._integrand.size:
            # The climb may have stopped on a lesser mode, so it goes on from the heaviest draw.
            self._modes.best = drawn.points[drawn.log_weights.argmax()]
            drawn = self.sample(ess)
        if not (why := self._shortfall(drawn)):
            return drawn, ""
        if self._integrand.has_own or not self._integrand.input_columns or drawn.ess < 2:
            return drawn, why
        with one_blas_thread(), np.errstate(all="ignore"):
            traced = self._traced(drawn)
        if traced is None:
            return drawn, why
        drawn = self.sample(ess, traced)
        return drawn, self._shortfall(drawn)

    def likelihoods(self, points: np.ndarray, factor: float) -> np.ndarray:
        """Draws × experiments of the log likelihood under another size of discrepancy."""
        with one_blas_thread():
            return self._integrand.estimate(points, factor).logs

    def _adapted(self) -> Weighted:
        """The first draws, from a proposal that is tuned on the approximate posterior."""
        integrand, laplace = self._integrand, self._modes.laplace(self.factor)
        self._proposals = proposals = Proposals(Mixture([laplace], np.ones(1), FREEDOM), self._rng)
        for _ in range(8 if integrand.size else 0):
            points = proposals.latest.draw(2 * _BATCH, self._rng)
            heights = integrand.approximate(points.T, self.factor)
            if proposals.refit(points, heights - proposals.latest.log_density(points)):
                break
        for attempt in range(6):
            proposals.forget_draws()
            drawn = self._drawn(_BATCH)
            if drawn.ess > 0.15 * _BATCH or not drawn.ess or attempt == 5:
                break
            if drawn.weights @ drawn.inner_variance > 0.8 and integrand.inner < MOST_INNER:
                integrand.inner *= 2
            elif integrand.size:
                proposals.refit(drawn.points.T, drawn.log_weights)
        return drawn

    def _drawn(self, count: int) -> Weighted:
        """New draws, weighted against the latest proposal alone."""
        if not self._integrand.size:
            return self._integrand.estimate(np.zeros((count, 0)), self.factor)
        points = self._proposals.draw(count)
        drawn = self._integrand.estimate(points.T, self.factor)
        return replace(drawn, log_rest=drawn.log_rest - self._proposals.latest.log_density(points))

    def _pooled(self, parts: list[Weighted]) -> Weighted:
        """Weighted against all their proposals together."""
        drawn = Weighted.joined(parts)
        if not self._integrand.size:
            return drawn
        prior = self._integrand.log_prior(drawn.points, self.values(drawn.points))
        return replace(drawn, log_rest=prior - self._proposals.log_density(drawn.points.T))

    def _shortfall(self, drawn: Weighted) -> str:
        if drawn.ess < LEAST_ESS:
            return f"the weights are worth {drawn.ess:.0f} draws"
        with one_blas_thread(), np.errstate(all="ignore"):
            # Specimens are linearised about the mode, so that is where they are checked.
            at = self._integrand.at(self._modes.best[None], self.factor)
            for each in self._integrand.specimens:
                if each.block.own and (why := coverage.own_shortfall(OwnFit(each, at), self._rng)):
                    return why
            if not self._integrand.input_columns:
                return ""
            survey = self._survey(drawn)
            optima = self._modes.optima_of(survey.fit)
            return coverage.shared_shortfall(survey.fit, optima, survey.places_at)

    def _with_other_modes(self, drawn: Weighted) -> Weighted:
        """`drawn`, or new draws from a proposal with a component at each mode that it missed.

        Specimens are linearised about one mode, so with those another can only be reported.
        """
        if self._integrand.has_own or not self._modes.are_several or drawn.ess < 0.05 * _BATCH:
            return drawn
        survey, before = self._survey(drawn), self._proposals.latest
        places = survey.places_at(self._modes.optima_of(survey.fit))
        if not (missed := [each for each in places if each.is_missed(coverage.LEAST_OF_A_MODE)]):
            return drawn
        # Even a slight mode gets enough draws to weigh it.
        shares = normalised(np.array([0.0, *(each.log_share for each in missed)]))[0] + 0.1
        shares /= shares.sum()
        components = [*before.components, *(each.normal for each in missed)]
        weights = np.r_[shares[0] * before.weights, shares[1:]]
        self._start_afresh(Mixture(components, weights, FREEDOM))
        return self._drawn(_BATCH)

    def _traced(self, drawn: Weighted) -> Weighted | None:
        """Draws from beads along the posterior, or None if the model fails at all their starts."""
        fit = self._fit_to(drawn)
        centres, covariances = beads(fit.residuals, fit.size, self._rng)
        if not len(centres):
            return None
        # The second pass takes the error terms from draws of the whole ridge.
        for _ in range(2):
            fit = self._fit_to(drawn)
            spread = Normal.of(drawn.points.T, drawn.weights)
            others = Normal(spread.mean, 1.1 * spread.factor)
            normals, points = fit.normals(centres, covariances, others), fit.points(centres)
            even = np.full(len(normals), 1 / len(normals))
            # A bead's share is the posterior's density there over that of the beads, so a crowd
            # of them counts as one. An even part keeps the ends drawn.
            heights = self._integrand.estimate_at_once(points, self.factor, self._rng).log_weights
            crowding = Mixture(normals, even, FREEDOM).log_density(points.T)
            shares = 0.85 * normalised(heights - crowding)[0] + 0.15 * even
            self._start_afresh(Mixture(normals, shares, _FREEDOM_OF_BEADS))
            if not (drawn := self._drawn(2 * _BATCH)).ess > 2:
                break
        return drawn

    def _start_afresh(self, pieced: Mixture) -> None:
        self._proposals = Proposals(pieced, self._rng, is_pieced=True)

    def _fit_to(self, drawn: Weighted) -> SharedFit:
        return self._modes.fit_at(drawn.weights @ drawn.points, self.factor)

    def _survey(self, drawn: Weighted) -> Survey:
        fit = self._fit_to(drawn)
        return Survey(self._integrand, self.factor, fit, self._proposals, drawn, self._rng)
