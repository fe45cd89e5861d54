"""Each experiment's likelihood, with its specimen's own inputs integrated out.

About a point, the residuals are linear in the own coordinates x and the shared ones s:

    r(x, s) = r₀ − Jₓ (x − x₀) − Jₛ (s − s₀)

With errors of covariance Σ and a normal prior N(μ, D) on x, the integral over x is then Gaussian,
with the precision H = Jₓᵀ Σ⁻¹ Jₓ + D⁻¹. That is Laplace's approximation. It needs no solve, and
guides importance draws of x, which use the true model and the true prior and so are exact. D is
S C S, where S is diagonal with each coordinate's sd, and C has the inputs' correlations.

Axes are named: draws of the shared unknowns, members of the block, own inputs, and bins, which are
all of a member's series end to end.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.networks.binned.block import Block, Precisions
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.copula import Copula

_WIDENING = 1.02
_STEP = 1e-3  # of a prior's width; a smaller one would see the rounding in a user's own solver


class Shared(NamedTuple):
    """Draws of the shared unknowns. `factor` multiplies a stated discrepancy."""

    points: np.ndarray  # draws × coordinates
    values: Mapping[str, np.ndarray]  # each one's draws
    factor: float = 1.0

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Each one's draws × 1, which broadcasts over the members of a block."""
        return {name: draws[:, None] for name, draws in self.values.items()}


@dataclass(frozen=True)
class Integral:
    """Draws × members of the log likelihood, its variance, and one draw of each own input."""

    log: np.ndarray
    variance: np.ndarray
    failures: int
    own: dict[str, np.ndarray] = field(default_factory=dict)


class _Laplace(NamedTuple):
    log: np.ndarray  # draws × members
    best: np.ndarray  # draws × members × own
    precision: np.ndarray  # H, as draws × members × own × own
    pulls: np.ndarray  # Σ⁻¹ Jₓ, as draws × members × bins × own


class Specimens:
    """One block, linearised about `centre`, which is members × own coordinates."""

    def __init__(self, campaign: Campaign, block: Block, start: Shared) -> None:
        self._campaign, self.block, self.indices = campaign, block, block.indices
        self._own = {name: coordinate_of(prior) for name, prior in block.own.items()}
        self._inputs = [name for name in block.priors if name not in block.own]
        self._columns = [list(campaign.shared).index(name) for name in self._inputs]
        self._is_correlated = bool(self._copula(start))
        [mean], _ = self.prior(start)
        self.centre = mean + np.zeros((len(block.members), 1))

    def linearise(self, at: Shared, widths: np.ndarray) -> bool:
        """By forward differences, or backward ones where the model fails just ahead.

        False, and nothing changes, if it fails at the point itself or on both sides.
        """
        point = at.points[0, self._columns]
        steps = _STEP * np.r_[self.prior(at)[1][0, 0], widths[self._columns]]
        residuals = self._residuals_near(point, steps)
        is_solved = np.isfinite(residuals).all((1, 2))
        if is_solved[0] and not is_solved.all():
            steps = np.where(is_solved[1:], steps, -steps)
            residuals = self._residuals_near(point, steps)
        if not np.isfinite(residuals).all():
            return False
        slopes = (residuals[0] - residuals[1:]) / steps[:, None, None]
        self._point, self._about = point, self.centre
        # [Jₓ, Jₛ, r₀], as members × bins × (own + shared + 1).
        self._linear = np.concatenate([slopes, residuals[:1]]).transpose(1, 2, 0)
        return True

    def about(self, at: Shared, centre: np.ndarray, widths: np.ndarray) -> "Specimens":
        """The same block linearised elsewhere, or itself if the model fails there."""
        moved = copy(self)
        moved.centre = centre
        return moved if moved.linearise(at, widths) else self

    def recentre(self, at: Shared, rate: float) -> float:
        """Step towards each specimen's best inputs. Gives the step in posterior deviations."""
        laplace = self._laplace(at, self.precisions(at))
        step = laplace.best[0] - self._about
        reach = np.abs(step / np.maximum(self.prior(at)[1][0], 0.3)).max(1, initial=1.0)
        self.centre = self._about + rate * step / reach[:, None]
        return float(np.sqrt(np.einsum("ei,eij,ej->e", step, laplace.precision[0], step).max()))

    def approximate(self, shared: Shared) -> np.ndarray:
        """Draws × members of the log likelihood, by Laplace's approximation."""
        return self._laplace(shared, self.precisions(shared)).log

    def integrate(self, shared: Shared, count: int, rng: np.random.Generator) -> Integral:
        """An unbiased estimate, from `count` antithetic draws for each specimen."""
        precisions, size = self.precisions(shared), len(self._own)
        if not size:
            residuals = self.residuals(shared.values, np.zeros((len(shared.points), 1, 0)))
            logs = precisions.log_density(residuals[..., None])[..., 0]
            return Integral(np.fmax(logs, -np.inf), np.zeros_like(logs), int(np.isnan(logs).sum()))
        best, precision = self._corrected(shared, self._laplace(shared, precisions))
        factor = _WIDENING * np.linalg.inv(np.linalg.cholesky(precision))
        scores = rng.standard_normal((*best.shape[:2], count // 2, size))
        scores = np.concatenate([scores, -scores], axis=2)  # draws × members × count × own
        own = np.moveaxis(best[:, :, None] + scores @ factor, 2, 0)  # count first
        logs = self._log_densities(shared, own, precisions)  # draws × members × count
        priors = np.moveaxis(self._log_joint_prior(own, shared), 0, -1)
        failures = int((np.isnan(logs) & np.isfinite(priors)).sum())
        proposal = -0.5 * (scores**2).sum(-1) - size / 2 * np.log(2 * np.pi)
        proposal -= np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(-1, keepdims=True)
        logs = np.fmax(logs + priors - proposal, -1e300)
        total = logsumexp(logs, axis=-1)
        # Each antithetic pair is one independent estimate, here over the mean of them all.
        pairs = np.exp(logs - total[..., None]).reshape(*total.shape, 2, -1).sum(2) * count / 2
        # Adding Gumbel noise and taking the largest picks one draw in proportion to its weight.
        picks = (logs + rng.gumbel(size=logs.shape)).argmax(-1)[None, ..., None]
        chosen = self._own_values(np.take_along_axis(own, picks, 0)[0])
        return Integral(
            total - np.log(count), pairs.var(-1, ddof=1) / (count / 2), failures, chosen
        )

    def precisions(self, shared: Shared, own: np.ndarray | None = None) -> Precisions:
        """Of the errors. Where those depend on the own inputs, by default at their centre."""
        values = shared.columns | self._own_values(self.centre if own is None else own)
        weights = self.block.weights(values, np, shared.factor)
        return self.block.precisions(weights + np.zeros((len(shared.points), 1, 1, 1)))

    def residuals(self, shared: Mapping[str, np.ndarray], own: np.ndarray) -> np.ndarray:
        """(..., draws, members, bins) of the true model, from own coordinates of that shape."""
        values = {name: shared[name][:, None] for name in self._inputs} | self._own_values(own)
        return self.block.observed - self.block.outputs(values, np) + np.zeros((*own.shape[:-1], 1))

    def _residuals_near(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """At the centre and `point`, and then after a step in each own and shared coordinate."""
        size, offsets = len(self._own), np.r_[np.zeros((1, len(steps))), np.diag(steps)]
        values = {
            name: coordinate_of(self._campaign.shared[name]).value(column)
            for name, column in zip(self._inputs, (point + offsets[:, size:]).T, strict=True)
        }
        return self.residuals(values, self.centre + offsets[:, None, :size])

    def _laplace(self, shared: Shared, errors: Precisions) -> _Laplace:
        """With v = [x₀ − μ, s₀ − s, 1], the residuals at the prior's mean are r = linear · v.

        log L = normaliser − ½ (rᵀ Σ⁻¹ r − bᵀ H⁻¹ b) − ½ log |H D|,    b = Jₓᵀ Σ⁻¹ r
        """
        size, linear = len(self._own), self._linear
        by_series = linear.reshape(*errors.matrices.shape[1:4], -1)
        pulls = (errors.matrices @ by_series).reshape(len(shared.points), *linear.shape)
        gram = linear.swapaxes(1, 2) @ pulls
        mean, sd = self.prior(shared)
        v = np.ones(gram.shape[:-1])
        v[..., :size] = self._about - mean
        v[..., size:-1] = (self._point - shared.points[:, self._columns])[:, None]
        pull = (gram @ v[..., None])[..., 0]
        inverse, log_volume = self._inverse_correlations(shared)
        precision = gram[..., :size, :size] + inverse / (sd[..., None] * sd[..., None, :])
        step = np.linalg.solve(precision, pull[..., :size, None])[..., 0]
        squares = (v * pull).sum(-1) - (step * pull[..., :size]).sum(-1)
        volume = np.linalg.slogdet(precision)[1] / 2 + np.log(sd).sum(-1) + log_volume
        log = errors.normalisers - squares / 2 - volume
        return _Laplace(log, mean + step, precision, pulls[..., :size])

    def _corrected(self, shared: Shared, laplace: _Laplace) -> tuple[np.ndarray, np.ndarray]:
        """The best own coordinates and their precision, after a step on the true model."""
        best, (mean, sd) = laplace.best, self.prior(shared)
        behind, here, ahead = (self._log_priors(best + k * sd, shared) for k in (-0.2, 0, 0.2))
        is_smooth = np.isfinite(behind + ahead)
        slope = np.where(is_smooth, (ahead - behind) / 0.4, (mean - best) / sd) / sd
        residuals = np.nan_to_num(self.residuals(shared.values, best))
        slope += (residuals[..., None, :] @ laplace.pulls)[..., 0, :]
        bend = np.where(is_smooth, np.clip((2 * here - ahead - behind) / 0.04, 0.3, 4), 1)
        precision = laplace.precision + np.eye(len(self._own)) * ((bend - 1) / sd**2)[..., None]
        if self._is_correlated:
            pull, stiffening = self._coupling(shared, best, is_smooth, bend)
            slope, precision = slope + pull, precision + stiffening
        return best + np.linalg.solve(precision, slope[..., None])[..., 0], precision

    def _coupling(
        self, shared: Shared, best: np.ndarray, is_smooth: np.ndarray, bend: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What correlations add to the slope and the precision that `_corrected` has so far.

        With z the true scores and G diagonal with S dz/dx, the copula has the slope
        −S⁻¹ G (C⁻¹ − I) z. The prior's precision becomes Gauss–Newton's, S⁻¹ G C⁻¹ G S⁻¹, which is
        positive definite however strong the correlation is.
        """
        (mean, sd), (inverse, _) = self.prior(shared), self._inverse_correlations(shared)
        behind, here, ahead = (self._scores(best + k * sd, shared) for k in (-0.2, 0, 0.2))
        scores = np.where(is_smooth, here, (best - mean) / sd)
        gains = np.where(is_smooth, np.clip((ahead - behind) / 0.4, 0.3, 3), 1)
        pull = -gains / sd * ((inverse @ scores[..., None])[..., 0] - scores)
        so_far = inverse + np.eye(len(self._own)) * (bend - 1)[..., None]
        wanted = gains[..., None] * inverse * gains[..., None, :]
        return pull, (wanted - so_far) / (sd[..., None] * sd[..., None, :])

    def _log_densities(self, shared: Shared, own: np.ndarray, errors: Precisions) -> np.ndarray:
        """Draws × members × count, from own coordinates as count × draws × members × own."""
        residuals = self.residuals(shared.values, own)
        if not self.block.weights_vary_by_specimen:
            return errors.log_density(np.moveaxis(residuals, 0, -1))
        pairs = zip(own, residuals, strict=True)
        each = [self.precisions(shared, x).log_density(r[..., None]) for x, r in pairs]
        return np.concatenate(each, axis=-1)

    def prior(self, shared: Shared) -> tuple[np.ndarray, np.ndarray]:
        """μ and the diagonal of S, each as draws × 1 × own."""
        mean, sd = np.empty((2, len(shared.points), 1, len(self._own)))
        for i, (name, coordinate) in enumerate(self._own.items()):
            mean[..., i], sd[..., i] = coordinate.moments(self._parameters(name, shared))
        return mean, np.maximum(sd, 1e-12)

    def correlation_factor(self, shared: Shared) -> np.ndarray:
        """L, with L Lᵀ = C. It broadcasts to draws × 1 × own × own."""
        return self._copula(shared).factor(list(self._own))

    def _inverse_correlations(self, shared: Shared) -> tuple[np.ndarray, np.ndarray | float]:
        """C⁻¹ and ½ log |C|."""
        if not self._is_correlated:
            return np.eye(len(self._own)), 0.0
        inverse = np.linalg.inv(self.correlation_factor(shared))
        log_volume = -np.log(np.diagonal(inverse, axis1=-2, axis2=-1)).sum(-1)
        return inverse.swapaxes(-1, -2) @ inverse, log_volume

    def _copula(self, shared: Shared) -> Copula:
        return self._campaign.copula(self.block.own, shared.columns)

    def _log_joint_prior(self, own: np.ndarray, shared: Shared) -> np.ndarray:
        apart = self._log_priors(own, shared).sum(-1)
        if not self._is_correlated:
            return apart
        scores = dict(zip(self._own, np.moveaxis(self._scores(own, shared), -1, 0), strict=True))
        return apart + self._copula(shared).log_density(scores)

    def _scores(self, own: np.ndarray, shared: Shared) -> np.ndarray:
        scores = [
            coordinate.score(own[..., i], self._parameters(name, shared))
            for i, (name, coordinate) in enumerate(self._own.items())
        ]
        return np.stack(scores, axis=-1)

    def _log_priors(self, own: np.ndarray, shared: Shared) -> np.ndarray:
        logs = [
            coordinate.log_prior(own[..., i], self._parameters(name, shared))
            for i, (name, coordinate) in enumerate(self._own.items())
        ]
        return np.stack(logs, axis=-1)

    def _parameters(self, name: str, shared: Shared) -> dict:
        return self._campaign.parameters(name, self.block.own[name], shared.columns)

    def _own_values(self, own: np.ndarray) -> dict[str, np.ndarray]:
        return {name: c.value(own[..., i]) for i, (name, c) in enumerate(self._own.items())}
