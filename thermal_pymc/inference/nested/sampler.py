"""The posterior and evidence of a campaign, by importance sampling at two levels.

Given the shared unknowns the specimens are independent, so each is integrated alone and the cost
is linear in their number. The estimate of the evidence is unbiased (Tran, Scharth, Pitt and Kohn,
"Importance sampling squared", arXiv:1309.3339).
"""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from loky import cpu_count
from scipy.special import logsumexp

from thermal_pymc.errors import InputError
from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.inference.nested import coverage
from thermal_pymc.inference.nested.fits import OwnFit, SharedFit
from thermal_pymc.inference.nested.ridges import beads
from thermal_pymc.inference.nested.specimens import Shared, Specimens
from thermal_pymc.inference.nested.starts import (
    curvatures,
    distinct_optima,
    local_optima,
    promising_starts,
)
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.inference.population.mixture import Mixture, Normal, fit_mixture
from thermal_pymc.inference.population.weights import largest_step, normalised
from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized
from thermal_pymc.tensors.threads import one_blas_thread

LEAST_ESS = 400
_BATCH, _CHUNK = 768, 128
_FREEDOM = 12.0
_FREEDOM_OF_BEADS = 4.0  # a ridge thickens as the error terms grow, which needs heavier tails
_MOST_INNER, _MOST_DRAWS_PER_ESS = 64, 30
_SCREENED, _STARTS = 512, 16


class Nested:
    """`factor` multiplies the campaign's stated discrepancy, and may be changed between samples."""

    _proposal: Mixture
    _used: list[tuple[Mixture, int]]  # each proposal behind the latest draws, and how many it made

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.campaign, self._rng, self.factor, self._inner = campaign, rng, 1.0, 4
        self._shared = {
            n: (coordinate_of(p), dict(p.parameters)) for n, p in campaign.shared.items()
        }
        moments = [coordinate.moments(fixed) for coordinate, fixed in self._shared.values()]
        self._centre, self._widths = np.reshape(moments, (-1, 2)).T
        self._mode = self._centre
        self._is_pieced = False  # whether the proposal has parts that a refit would lose
        self._specimens: list[Specimens] = []
        self._optima: np.ndarray | None = None  # as the scores of a `SharedFit`
        self._of_shared = self._batched(campaign.shared_log_likelihood)
        self._of_field: NumpyFunction | None = None
        if isinstance(covariance := campaign.covariance, Binned):
            start = self._at(self._mode[None], 1.0)
            blocks = (block for block in covariance.blocks if block.series)
            self._specimens = [Specimens(campaign, block, start) for block in blocks]
        else:
            # A dense field has no specimens to integrate out, and its likelihood is quick.
            self._of_field = self._batched(covariance.log_likelihood)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(self._shared.items(), points.T, strict=True)
        return {name: coordinate.value(u) for (name, (coordinate, _)), u in pairs}

    def sample(self, ess: float = LEAST_ESS, earlier: Weighted | None = None) -> Weighted:
        """Draws worth `ess` independent ones, if that can be had, added to any `earlier` ones."""
        with one_blas_thread(), np.errstate(all="ignore"):
            parts = [earlier or self._with_other_modes(self._adapted())]
            while (drawn := self._pooled(parts)).ess < ess:
                if len(drawn.points) > _MOST_DRAWS_PER_ESS * max(drawn.ess, LEAST_ESS):
                    break
                wanted = len(drawn.points) * (1.05 * ess / max(drawn.ess, 1) - 1)
                is_poor = 0 < drawn.ess < 0.2 * len(drawn.points)
                if is_poor and self._shared and not self._is_pieced:
                    self._refit(drawn.points.T, drawn.log_weights)
                parts.append(
                    self._drawn(int(np.clip(wanted, _CHUNK, max(len(drawn.points), 1500))))
                )
        if drawn.failures:
            message = f"the model failed on {drawn.failures} draws, which count as impossible"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return drawn

    def checked_sample(self, ess: float = LEAST_ESS) -> tuple[Weighted, str]:
        """`sample`, and why its draws do not describe the posterior, or nothing if they do.

        Draws that fall short are replaced by those of a proposal that follows a ridge, if it can.
        """
        drawn = self.sample(ess)
        if not (why := self._shortfall(drawn)):
            return drawn, ""
        if self._has_own or not self._input_columns or drawn.ess < 2:
            return drawn, why
        with one_blas_thread(), np.errstate(all="ignore"):
            traced = self._traced(drawn)
        if traced is None:
            return drawn, why
        drawn = self.sample(ess, traced)
        return drawn, self._shortfall(drawn)

    def _shortfall(self, drawn: Weighted) -> str:
        if drawn.ess < LEAST_ESS:
            return f"the weights are worth {drawn.ess:.0f} draws"
        with one_blas_thread(), np.errstate(all="ignore"):
            # Specimens are linearised about the mode, so that is where they are checked.
            at = self._at(self._mode[None], self.factor)
            for each in self._specimens:
                if each.block.own and (why := coverage.own_shortfall(OwnFit(each, at), self._rng)):
                    return why
            if not self._input_columns:
                return ""
            fit = self._fit_at(drawn.weights @ drawn.points)
            places_at = partial(self._places, fit, drawn)
            return coverage.shared_shortfall(fit, self._optima_of(fit), places_at)

    def likelihoods(self, points: np.ndarray, factor: float) -> np.ndarray:
        """Draws × experiments of the log likelihood under another size of discrepancy."""
        with one_blas_thread():
            return Weighted.joined(self._in_chunks(self._integrate, points, factor)).logs

    def _pooled(self, parts: list[Weighted]) -> Weighted:
        """Weighted against all their proposals together, so a later one can tame an earlier
        outlier (Cornuet, Marin, Mira and Robert, Scand. J. Stat. 39, 2012)."""
        drawn = Weighted.joined(parts)
        if not self._shared:
            return drawn
        prior = self._log_prior(drawn.points, self.values(drawn.points))
        return replace(drawn, log_rest=prior - self._log_proposal(drawn.points))

    def _log_proposal(self, points: np.ndarray) -> np.ndarray:
        logs = [np.log(count) + each.log_density(points.T) for each, count in self._used]
        return logsumexp(logs, axis=0) - np.log(sum(count for _, count in self._used))

    def _with_other_modes(self, drawn: Weighted) -> Weighted:
        """`drawn`, or new draws from a proposal with a component at each mode that it missed.

        Specimens are linearised about one mode, so with those another can only be reported.
        """
        self._is_pieced = False
        has_several = self._optima is not None and len(self._optima) > 1
        if self._has_own or not has_several or drawn.ess < 0.05 * _BATCH:
            return drawn
        fit = self._fit_at(drawn.weights @ drawn.points)
        places = self._places(fit, drawn, self._optima_of(fit))
        if not (missed := [each for each in places if each.is_missed(coverage.LEAST_OF_A_MODE)]):
            return drawn
        # Even a slight mode gets enough draws to weigh it.
        shares = normalised(np.array([0.0, *(each.log_share for each in missed)]))[0] + 0.1
        shares /= shares.sum()
        components = [*self._proposal.components, *(each.normal for each in missed)]
        weights = np.r_[shares[0] * self._proposal.weights, shares[1:]]
        self._proposal, self._used = Mixture(components, weights, _FREEDOM), []
        self._is_pieced = True
        return self._drawn(_BATCH)

    def _traced(self, drawn: Weighted) -> Weighted | None:
        """Draws from beads along the posterior, or None if the model fails at all their starts."""
        fit = self._fit_at(drawn.weights @ drawn.points)
        centres, covariances = beads(fit.residuals, fit.size, self._rng)
        if not len(centres):
            return None
        # The second pass takes the error terms from draws of the whole ridge.
        for _ in range(2):
            fit = self._fit_at(drawn.weights @ drawn.points)
            spread = Normal.of(drawn.points.T, drawn.weights)
            others = Normal(spread.mean, 1.1 * spread.factor)
            normals, points = fit.normals(centres, covariances, others), fit.points(centres)
            even = np.full(len(normals), 1 / len(normals))
            # A bead's share is the posterior's density there over that of the beads, so a crowd
            # of them counts as one. An even part keeps the ends drawn.
            heights = self._integrate(points, self.factor, self._rng).log_weights
            crowding = Mixture(normals, even, _FREEDOM).log_density(points.T)
            shares = 0.85 * normalised(heights - crowding)[0] + 0.15 * even
            self._proposal, self._used = Mixture(normals, shares, _FREEDOM_OF_BEADS), []
            self._is_pieced = True
            if not (drawn := self._drawn(2 * _BATCH)).ess > 2:
                break
        return drawn

    def _places(self, fit: SharedFit, drawn: Weighted, scores: np.ndarray) -> list[coverage.Place]:
        """The true posterior at each of `scores`, against the evidence and the proposal."""
        if not len(scores):
            return []
        points, spread = fit.points(scores), Normal.of(drawn.points.T, drawn.weights)
        covariances = np.linalg.inv(curvatures(fit.residuals, scores)[:, 0])
        normals = fit.normals(scores, covariances, spread)
        shared = self._at(points, self.factor)
        heights = self._log_prior(points, shared.values) - drawn.evidence.log
        unseen = np.zeros(len(points))
        for each, centres in zip(self._specimens, fit.centres(scores), strict=True):
            seen = true = each.integrate(shared, _MOST_INNER // 4, self._rng).log.sum(1)
            if each.block.own:
                # Far from where they were linearised, the specimens' draws may miss their own
                # posterior. Such a place is as good as never drawn.
                true = np.fmax(seen, self._integrated_about(each, points, centres))
                unseen += true - seen
            heights += true
        log_weights = heights - self._log_proposal(points) + unseen
        return [
            coverage.Place(normal, height + normal.log_volume, log_weight)
            for normal, height, log_weight in zip(normals, heights, log_weights, strict=True)
        ]

    def _integrated_about(
        self, specimens: Specimens, points: np.ndarray, centres: np.ndarray
    ) -> np.ndarray:
        """A block's log likelihood at each point, linearised afresh about that and its centre."""
        logs = []
        for point, centre in zip(points, centres, strict=True):
            at = self._at(point[None], self.factor)
            moved = specimens.about(at, centre, self._widths)
            logs.append(moved.integrate(at, _MOST_INNER // 4, self._rng).log.sum())
        return np.array(logs)

    def _adapted(self) -> Weighted:
        self._proposal = Mixture([self._laplace()], np.ones(1), _FREEDOM)
        for _ in range(8 if self._shared else 0):
            points = self._proposal.draw(2 * _BATCH, self._rng)
            logs = self._approximate(points.T) - self._proposal.log_density(points)
            if self._refit(points, logs):
                break
        for attempt in range(6):
            self._used = []
            drawn = self._drawn(_BATCH)
            is_noisy = drawn.weights @ drawn.inner_variance > 0.8 and self._inner < _MOST_INNER
            if drawn.ess > 0.15 * _BATCH or not drawn.ess or attempt == 5:
                break
            if is_noisy:
                self._inner *= 2
            elif self._shared:
                self._refit(drawn.points.T, drawn.log_weights)
        return drawn

    def _refit(self, points: np.ndarray, logs: np.ndarray) -> bool:
        """To the weights, flattened if few would carry them. Says whether they needed none."""
        logs = np.maximum(logs - logs.max(), -1e4)
        power = largest_step(logs, 1.0, max(len(logs) / (12.0 * len(points) + 60), 2))
        weights = normalised(power * logs)[0]
        normal = Normal.of(points, weights)
        components, shares = [normal], np.ones(1)
        if power > 0.5 and 1 / (weights @ weights) < 0.6 * len(logs):
            halves = (np.arange(first, len(logs), 2) for first in (0, 1))
            picks = (self._rng.choice(half, 1000, p=normalised(logs[half])[0]) for half in halves)
            mixture = fit_mixture(*(points[:, pick] for pick in picks))
            components, shares = [*mixture.components, normal], np.r_[0.7 * mixture.weights, 0.3]
        # A wide component keeps the weights bounded where the others fall short.
        wide = Normal(normal.mean, 1.6 * normal.factor)
        self._proposal = Mixture([*components, wide], np.r_[0.88 * shares, 0.12], _FREEDOM)
        return power == 1 and 1 / (weights @ weights) > 0.3 * len(logs)

    def _laplace(self) -> Normal:
        """Gauss–Newton on the model's inputs, with Newton's method on all that is shared."""
        self._start_at_best_fit()
        factor, before = np.diag(self._widths) / 10, self._mode
        for attempt in range(60):
            here, rate = self._at(self._mode[None], self.factor), 1.0 if attempt < 12 else 0.5
            is_solved = [each.linearise(here, self._widths) for each in self._specimens]
            if not all(is_solved):
                if not attempt:
                    raise InputError(f"the model fails {self._where_it_started}; check the priors")
                self._mode, rate = (before + self._mode) / 2, 0.1
            before, moved = self._mode, 0.0
            if self._shared:
                factor, moved = self._climb(factor, rate)
            here = self._at(self._mode[None], self.factor)
            steps = [each.recentre(here, rate) for each in self._specimens]
            if attempt and max([moved, *steps]) < 0.3:
                break
        return Normal(self._mode[:, None], factor)

    @property
    def _where_it_started(self) -> str:
        if self._optima is None:
            return "at or just beside the priors' centre"
        if len(self._optima):
            return "on both sides of its best fit"
        return f"at the priors' centre and at all {_SCREENED - 1} other points tried"

    @property
    def _has_own(self) -> bool:
        return any(each.block.own for each in self._specimens)

    @cached_property
    def _input_columns(self) -> list[int]:
        """Of the shared inputs that the fitted readings depend on."""
        names = {name for each in self._specimens for name in each.block.priors}
        return [column for column, name in enumerate(self._shared) if name in names]

    def _start_at_best_fit(self) -> None:
        """Least squares from draws of the priors, unless specimens differ and would absorb the fit.

        Wide priors may put their centre far from any mode, and there may be several.
        """
        have_own = self.campaign.specimens.keys() & self.campaign.study.model.inputs.keys()
        if self._optima is not None or not self._input_columns or have_own:
            return
        fit = self._fit_at(self._mode)
        if len(optima := self._optima_of(fit)):
            self._mode = fit.points(optima)[0]
            for each, centres in zip(self._specimens, fit.centres(optima), strict=True):
                each.centre = centres[0]

    def _fit_at(self, point: np.ndarray) -> SharedFit:
        shared_at, prior = partial(self._at, factor=self.factor), (self._centre, self._widths)
        return SharedFit(self._specimens, shared_at, point, self._input_columns, prior)

    def _optima_of(self, fit: SharedFit) -> np.ndarray:
        """The best first. The priors are searched once, and later fits start from those found."""
        starts = self._optima
        if starts is None:
            starts = promising_starts(fit.residuals, (1, fit.size), _SCREENED, _STARTS, self._rng)
        starts = np.concatenate([fit.scores(self._mode), starts])
        self._optima = distinct_optima(fit.residuals, local_optima(fit.residuals, starts))
        return self._optima

    def _climb(self, factor: np.ndarray, rate: float) -> tuple[np.ndarray, float]:
        """One step, by differences along the columns of `factor`, which it improves."""
        size, units = len(factor), np.eye(len(factor))
        first, second = np.triu_indices(size, 1)
        offsets = 0.2 * np.r_[np.zeros((1, size)), units, -units, units[first] + units[second]]
        heights = np.maximum(self._approximate(self._mode + offsets @ factor.T), -1e12)
        here, ahead, behind, corners = np.split(heights, [1, 1 + size, 1 + 2 * size])
        hessian = np.diag(2 * here - ahead - behind)
        hessian[second, first] = ahead[first] + ahead[second] - here - corners
        curvatures, axes = np.linalg.eigh(hessian / 0.04)
        scales = np.clip(np.abs(curvatures), 0.05, None) ** -0.5
        factor = factor @ axes * scales
        factor /= np.maximum(np.abs(factor / self._widths[:, None]).max(0) / 1.5, 1)
        newton = scales * (axes.T @ (ahead - behind)) / 0.4
        step = factor @ newton
        step *= rate / max(np.abs(step / self._widths).max(), 1)
        trials = self._mode + np.outer([1, 0.5, 0.2, 0.05, 0], step)
        self._mode = trials[self._approximate(trials).argmax()]
        return factor, float(np.linalg.norm(newton))

    def _approximate(self, points: np.ndarray) -> np.ndarray:
        def chunk(points: np.ndarray, factor: float, rng: np.random.Generator) -> np.ndarray:
            shared = self._at(points, factor)
            logs = sum(each.approximate(shared).sum(1) for each in self._specimens)
            logs = (
                logs + self._field_log_likelihood(shared) + self._log_prior(points, shared.values)
            )
            return np.fmax(logs, -1e300)

        return np.concatenate(self._in_chunks(chunk, points, self.factor))

    def _drawn(self, count: int) -> Weighted:
        points, densities = np.zeros((0, count)), np.zeros(count)
        if self._shared:
            points = self._proposal.draw(count, self._rng)
            densities = self._proposal.log_density(points)
            # A proposal is listed once, since its density is needed at every draw.
            is_same = self._used and self._used[-1][0] is self._proposal
            self._used.append((self._proposal, count + (self._used.pop()[1] if is_same else 0)))
        drawn = Weighted.joined(self._in_chunks(self._integrate, points.T, self.factor))
        drawn.log_rest[:] -= densities
        return drawn

    def _integrate(self, points: np.ndarray, factor: float, rng: np.random.Generator) -> Weighted:
        shared, shape = (
            self._at(points, factor),
            (len(points), len(self.campaign.study.experiments)),
        )
        logs, variance, failures = np.zeros(shape), np.zeros(len(points)), 0
        own = {name: np.full(shape, np.nan) for name in self.campaign.specimens}
        for each in self._specimens:
            result = each.integrate(shared, self._inner, rng)
            logs[:, each.indices] = result.log
            variance, failures = variance + result.variance.sum(1), failures + int(result.failures)
            for name, values in result.own.items():
                own[name][:, each.indices] = values
        if self._of_field:
            # Its experiments share their errors, so the whole stands in the first one's place.
            logs[:, 0] = self._field_log_likelihood(shared)
            failures = int(np.isnan(logs).sum())
        rest = self._log_prior(points, shared.values)
        return Weighted(points, logs, rest, own, np.nan_to_num(variance), failures)

    def _at(self, points: np.ndarray, factor: float) -> Shared:
        return Shared(points, self.values(points), factor)

    def _field_log_likelihood(self, shared: Shared) -> Any:
        return self._of_field(*shared.values.values())[0] if self._of_field else 0.0

    def _log_prior(self, points: np.ndarray, shared: Mapping[str, np.ndarray]) -> np.ndarray:
        """With the material tests."""
        pairs = zip(self._shared.values(), points.T, strict=True)
        prior = sum((c.log_prior(u, fixed) for (c, fixed), u in pairs), np.zeros(len(points)))
        return prior + self._of_shared(*shared.values())[0]

    def _batched(self, graph_of: Callable[[dict], Any]) -> NumpyFunction:
        """A function of draws of the shared unknowns, from a graph of one of each."""
        one = {name: pt.dscalar() for name in self._shared}
        many = {symbol: pt.dvector() for symbol in one.values()}
        return NumpyFunction(list(many.values()), vectorized([graph_of(one)], many))

    def _in_chunks(self, work: Callable, points: np.ndarray, factor: float) -> list:
        def quietly(chunk: np.ndarray, rng: np.random.Generator) -> object:
            with np.errstate(all="ignore"):
                return work(chunk, factor, rng)

        size = max(_CHUNK * 32 // max(len(self.campaign.study.experiments), 32), 8)
        chunks = [points[start : start + size] for start in range(0, len(points), size)]
        if len(chunks) == 1:
            return [quietly(points, self._rng)]
        with ThreadPoolExecutor(cpu_count()) as pool:
            return list(pool.map(quietly, chunks, self._rng.spawn(len(chunks))))
