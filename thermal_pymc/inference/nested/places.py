"""The true posterior at places that least squares has found, against what the draws made of it."""

from dataclasses import dataclass

import numpy as np

from thermal_pymc.inference.nested.coverage import Place
from thermal_pymc.inference.nested.fits import SharedFit
from thermal_pymc.inference.nested.integrand import MOST_INNER, Integrand
from thermal_pymc.inference.nested.proposals import Proposals
from thermal_pymc.inference.nested.specimens import Specimens
from thermal_pymc.inference.nested.starts import curvatures
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.inference.population.mixture import Normal

_INNER = MOST_INNER // 4  # draws of each specimen at each place


@dataclass(frozen=True)
class Survey:
    """Weighs places against the `drawn` that `proposals` made. `factor` is the integrand's."""

    integrand: Integrand
    factor: float
    fit: SharedFit
    proposals: Proposals
    drawn: Weighted
    rng: np.random.Generator

    def places_at(self, scores: np.ndarray) -> list[Place]:
        """One for each of the fit's `scores`."""
        if not len(scores):
            return []
        integrand, fit, drawn = self.integrand, self.fit, self.drawn
        points, spread = fit.points(scores), Normal.of(drawn.points.T, drawn.weights)
        covariances = np.linalg.inv(curvatures(fit.residuals, scores)[:, 0])
        normals = fit.normals(scores, covariances, spread)
        shared = integrand.at(points, self.factor)
        heights = integrand.log_prior(points, shared.values) - drawn.evidence.log
        unseen = np.zeros(len(points))
        for each, centres in zip(integrand.specimens, fit.centres(scores), strict=True):
            seen = true = each.integrate(shared, _INNER, self.rng).log.sum(1)
            if each.block.own:
                # Far from where they were linearised, the specimens' draws may miss their own
                # posterior. Such a place is as good as never drawn.
                true = np.fmax(seen, self._integrated_about(each, points, centres))
                unseen += true - seen
            heights += true
        log_weights = heights - self.proposals.log_density(points.T) + unseen
        return [
            Place(normal, height + normal.log_volume, log_weight)
            for normal, height, log_weight in zip(normals, heights, log_weights, strict=True)
        ]

    def _integrated_about(
        self, specimens: Specimens, points: np.ndarray, centres: np.ndarray
    ) -> np.ndarray:
        """A block's log likelihood at each point, linearised afresh about that and its centre."""
        logs = []
        for point, centre in zip(points, centres, strict=True):
            at = self.integrand.at(point[None], self.factor)
            moved = specimens.about(at, centre, self.integrand.widths)
            logs.append(moved.integrate(at, _INNER, self.rng).log.sum())
        return np.array(logs)
