"""Each experiment's likelihood with its specimen's own inputs integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.networks.campaign.block import Block
from thermal_pymc.networks.campaign.network import Campaign

_WIDENING = 1.02
Shared = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Integral:
    """Draws × members of the log likelihood, its variance, and one draw of each input."""

    log: np.ndarray
    variance: np.ndarray
    own: dict[str, np.ndarray]
    failures: int


class Specimens:
    """One block, linearised about `centre` in its own coordinates and a point in the shared ones.

    Laplace's approximation to that is cheap, and guides the importance draws that are exact.
    Shared coordinates come as draws × those in `inputs`, with all shared values beside them.
    """

    def __init__(self, campaign: Campaign, block: Block, shared: Shared) -> None:
        self._campaign, self.block = campaign, block
        self._own = {name: coordinate_of(prior) for name, prior in block.own.items()}
        self.inputs = [name for name in block.priors if name not in block.own]
        self._columns = [list(campaign.shared).index(name) for name in self.inputs]
        self.centre = self._prior(shared)[0][0] + np.zeros((len(block.members), 1))

    def linearise(self, point: np.ndarray, widths: np.ndarray, shared: Shared) -> bool:
        """By forward differences. False, and nothing changes, if the model fails there."""
        size = len(self._own)
        steps = 1e-4 * np.r_[self._prior(shared)[1][0, 0], widths[self._columns]]
        offsets = np.r_[np.zeros((1, len(steps))), np.diag(steps)]
        moved = point[self._columns] + offsets[:, size:]
        values = {
            name: coordinate_of(self._campaign.shared[name]).value(column)
            for name, column in zip(self.inputs, moved.T, strict=True)
        }
        residuals = self._residuals(values, self.centre + offsets[:, None, :size])
        if not np.isfinite(residuals).all():
            return False
        slopes = (residuals[0] - residuals[1:]) / steps[:, None, None]
        self._point, self._about = point[self._columns], self.centre
        self._linear = np.concatenate([slopes, residuals[:1]]).transpose(1, 2, 0)
        return True

    def recentre(
        self, point: np.ndarray, shared: Shared, weights: np.ndarray, rate: float
    ) -> float:
        """Step towards each specimen's best inputs. Gives the step in posterior deviations."""
        _, best, matrix, _ = self._laplace(point[None], shared, self.block.precisions(weights))
        step = best[0] - self._about
        reach = np.abs(step / np.maximum(self._prior(shared)[1][0], 0.3)).max(1, initial=1.0)
        self.centre = self._about + rate * step / reach[:, None]
        return float(np.sqrt(np.einsum("ei,eij,ej->e", step, matrix[0], step).max()))

    def approximate(self, points: np.ndarray, shared: Shared, weights: np.ndarray) -> np.ndarray:
        return self._laplace(points, shared, self.block.precisions(weights))[0]

    def integrate(
        self,
        points: np.ndarray,
        shared: Shared,
        weights: np.ndarray,
        count: int,
        rng: np.random.Generator,
    ) -> Integral:
        """An unbiased estimate, from `count` antithetic draws for each specimen."""
        precisions, normalisers = errors = self.block.precisions(weights)
        _, best, matrix, pulls = self._laplace(points, shared, errors)
        residuals, size = self._residuals(shared, best), len(self._own)
        if not size:
            logs = normalisers - 0.5 * self._squares(precisions, residuals[..., None])[..., 0]
            return Integral(np.fmax(logs, -np.inf), np.zeros_like(logs), {}, np.isnan(logs).sum())
        # One more step, with the true model and the true prior.
        mean, sd = self._prior(shared)
        behind, here, ahead = (
            self._log_priors(best + step * sd, shared) for step in (-0.2, 0, 0.2)
        )
        is_smooth = np.isfinite(behind + ahead)
        slope = np.where(is_smooth, (ahead - behind) / 0.4, (mean - best) / sd) / sd
        slope += (np.nan_to_num(residuals)[..., None, :] @ pulls)[..., 0, :]
        bend = np.where(is_smooth, np.clip((2 * here - ahead - behind) / 0.04, 0.3, 4), 1)
        matrix = matrix + np.eye(size) * ((bend - 1) / sd**2)[..., None]
        best = best + np.linalg.solve(matrix, slope[..., None])[..., 0]
        factor = _WIDENING * np.linalg.inv(np.linalg.cholesky(matrix))
        normal = rng.standard_normal((*best.shape[:2], count // 2, size))
        normal = np.concatenate([normal, -normal], axis=2)
        draws = np.moveaxis(best[:, :, None] + normal @ factor, 2, 0)
        residuals = np.moveaxis(self._residuals(shared, draws), 0, -1)
        logs = normalisers[..., None] - 0.5 * self._squares(precisions, residuals)
        logs += 0.5 * (normal**2).sum(-1) + size / 2 * np.log(2 * np.pi)
        logs += np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(-1, keepdims=True)
        priors = np.moveaxis(self._log_priors(draws, shared).sum(-1), 0, -1)
        failures = (np.isnan(logs) & np.isfinite(priors)).sum()
        logs = np.fmax(logs + priors, -1e300)
        total = logsumexp(logs, axis=-1)
        pairs = np.exp(logs - total[..., None]).reshape(*total.shape, 2, -1).sum(2) * count / 2
        picks = (logs + rng.gumbel(size=logs.shape)).argmax(-1)[None, ..., None]
        chosen = np.take_along_axis(draws, picks, 0)[0]
        own = {name: self._own[name].value(chosen[..., i]) for i, name in enumerate(self._own)}
        return Integral(total - np.log(count), pairs.var(-1, ddof=1) / (count / 2), own, failures)

    def _laplace(
        self, points: np.ndarray, shared: Shared, errors: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The log likelihood, the best own coordinates, their precision, and Σ⁻¹ × their slopes."""
        precisions, normalisers = errors
        size, linear = len(self._own), self._linear
        shaped = linear.reshape(*precisions.shape[1:4], -1)
        pulls = (precisions @ shaped).reshape(len(points), *linear.shape)
        gram = linear.swapaxes(1, 2) @ pulls
        mean, sd = self._prior(shared)
        offsets = np.ones(gram.shape[:-1])
        offsets[..., :size] = self._about - mean
        offsets[..., size:-1] = (self._point - points[:, self._columns])[:, None]
        pull = (gram @ offsets[..., None])[..., 0]
        matrix = gram[..., :size, :size] + np.eye(size) / sd[..., None] ** 2
        step = np.linalg.solve(matrix, pull[..., :size, None])[..., 0]
        squares = (offsets * pull).sum(-1) - (step * pull[..., :size]).sum(-1)
        volume = np.linalg.slogdet(matrix)[1] / 2 + np.log(sd).sum(-1)
        return normalisers - squares / 2 - volume, mean + step, matrix, pulls[..., :size]

    def _prior(self, shared: Shared) -> np.ndarray:
        """Means and deviations, each as draws × 1 × own inputs."""
        moments = np.empty((2, max(map(len, shared.values()), default=1), 1, len(self._own)))
        for i, (name, coordinate) in enumerate(self._own.items()):
            moments[0, ..., i], moments[1, ..., i] = coordinate.moments(
                self._parameters(name, shared)
            )
        return np.array([moments[0], np.maximum(moments[1], 1e-12)])

    def _log_priors(self, own: np.ndarray, shared: Shared) -> np.ndarray:
        logs = [
            coordinate.log_prior(own[..., i], self._parameters(name, shared))
            for i, (name, coordinate) in enumerate(self._own.items())
        ]
        return np.stack(logs, axis=-1)

    def _parameters(self, name: str, shared: Shared) -> dict:
        columns = {key: values[:, None] for key, values in shared.items()}
        return self._campaign.parameters(name, self.block.own[name], columns)

    def _residuals(self, shared: Shared, own: np.ndarray) -> np.ndarray:
        values = {name: shared[name][:, None] for name in self.inputs}
        values |= {name: c.value(own[..., i]) for i, (name, c) in enumerate(self._own.items())}
        return self.block.observed - self.block.outputs(values, np) + np.zeros((*own.shape[:-1], 1))

    @staticmethod
    def _squares(precisions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        shaped = residuals.reshape(*precisions.shape[:4], residuals.shape[-1])
        return (shaped * (precisions @ shaped)).sum((2, 3))
