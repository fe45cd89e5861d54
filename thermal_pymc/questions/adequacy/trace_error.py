"""The RMS of the model's error over one trace, at each draw of the posterior.

The likelihood sees a few statistics b = A y of the readings y, mostly the means of bins, with the
discrepancy δ integrated out. Given a draw, δ's statistics are normal, and are drawn here. With W
for the readings' shares of the trace, the mean square of δ is

    δᵀ W δ = (A δ)ᵀ G (A δ) + fine²,    G = (A W⁻¹ Aᵀ)⁻¹,

where `fine` is the part that those statistics cannot see, which the readings themselves give.

Readings cannot settle everything, so the error is worked out in two views. The *lenient* one takes
it that whatever the inputs or a stated bias could imitate is theirs, and that scatter from one
reading to the next is noise, however little was stated. The *strict* one allows the model both.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

from thermal_pymc.networks.binned.trace import Trace
from thermal_pymc.questions.adequacy import fine
from thermal_pymc.questions.adequacy.posterior import rms_rise, time_weights

REACH = 3.0  # posterior standard deviations by which an input may move to imitate an error
# A sum over n readings miscounts a mean square by about one reading's share, and so its root by
# about this much over n.
_BETWEEN = 0.5
# Factors on the size of the discrepancy that the traces share, and the prior chance of each.
_OWN_SIZES, _THEIR_CHANCES = np.array([1, 0.15, 0.02]), np.array([0.96, 0.02, 0.02])


class Views(NamedTuple):
    """Draws of an error, as each view has it."""

    lenient: np.ndarray
    strict: np.ndarray


@dataclass(frozen=True)
class TraceError:
    """One trace, and the posterior's draws for it.

    Attributes
    ----------
    weights : (draws, parts)
        Of the parts of its covariance.
    shown : (draws, statistics)
        What the model makes of `trace.observed`.
    inputs
        Draws of each unknown that the model depends on, under a key that is the same in all the
        traces that share it.
    fitted : (readings,)
        The posterior mean of the model.
    luck : (draws,)
        A normal score for what a sparse trace misses between its readings.

    Vectors over the statistics are scaled so that their norm is an RMS.
    """

    trace: Trace
    weights: np.ndarray
    shown: np.ndarray
    inputs: Mapping[Hashable, np.ndarray]
    fitted: np.ndarray
    luck: np.ndarray
    rng: np.random.Generator

    @cached_property
    def rise(self) -> float:
        return rms_rise(self.trace.times, self.trace.values, self.trace.baseline)

    @cached_property
    def mean(self) -> np.ndarray:
        """The posterior mean of the discrepancy."""
        discrepancy, _ = self._drawn
        return discrepancy.mean(0) @ self._root

    @cached_property
    def effects(self) -> dict[Hashable, np.ndarray]:
        """How the trace moves with one posterior sd of each unknown, and of its bias."""
        slopes = np.linalg.lstsq(self._scores, self.shown - self.shown.mean(0), rcond=1e-8)[0]
        effects = dict(zip(self.inputs, slopes @ self._root, strict=True))
        if self.trace.bias.any():
            effects[object()] = self._bias_scores.std() * self.trace.bias @ self._root
        return effects

    def posterior(self, size: float, imitated: np.ndarray) -> Views:
        """In degrees, as is the `size` that matters. The inputs could take `imitated` of `mean`."""
        discrepancy, _ = self._drawn
        drawn = discrepancy @ self._root
        hidden = imitated + self._imitable(drawn - self.mean)
        if not self._has_fine_part:
            return self._views(drawn, hidden, (0.0, 0.0))
        views = self._views(drawn, hidden, self._scatter.errors(self._noise, size, self.rng))
        return views._replace(lenient=np.sqrt(np.maximum(views.lenient**2 - self._excess, 0)))

    @property
    def excess_scatter(self) -> float:
        """The sd of the readings' own scatter if it is surely over their noise, or else zero."""
        if self._has_fine_part and np.mean(self._excess > 0) > 0.5:
            return float(np.sqrt(self._scatter.white))
        return 0.0

    def prior(self, size: float, weights: np.ndarray) -> Views:
        """The same before any reading, with the `weights` of draws of the error terms' priors."""
        drawn = self.trace.random_errors(weights * self._is_discrepancy, self.rng) @ self._root
        unseen = fine.from_prior(size, len(weights), self.rng) * self._has_fine_part
        return self._views(drawn, self._imitable(drawn), (unseen, unseen))

    def _views(self, drawn: np.ndarray, hidden: np.ndarray, unseen: tuple[Any, Any]) -> Views:
        """From draws × statistics of the discrepancy, and of the part that inputs could imitate.

        How large that part is comes from the prior alone, and a smooth prior puts most of the error
        there. The strict view keeps the share that suits so many directions among so many seen.
        """
        directions, _ = self._axes
        seen = len(self.trace.observed) - len(directions)
        kept = min(np.sqrt(len(directions) / seen), 1.0) if seen else 1.0
        coarse = np.linalg.norm([drawn - hidden, drawn - (1 - kept) * hidden], axis=-1)
        count = 1 / (self._shares @ self._shares)  # of even readings that would be worth as much
        between = np.exp(_BETWEEN * self.luck / count)
        return Views(*(between * np.hypot(*parts) for parts in zip(coarse, unseen, strict=True)))

    def _imitable(self, errors: np.ndarray) -> np.ndarray:
        directions, reach = self._axes
        return np.clip(errors @ directions.T, -reach, reach) @ directions

    @property
    def _is_discrepancy(self) -> np.ndarray:
        return self.trace.terms.mask("smooth", "ripple")

    @cached_property
    def _own_weights(self) -> np.ndarray:
        """`weights`, with a smaller discrepancy where this trace plainly has one.

        Under the size that a far worse trace calls for, this one's noise would pass for error.
        """
        residuals = (self.trace.observed - self.shown)[..., None]
        options, logs = list[np.ndarray](), list[np.ndarray]()
        for size, chance in zip(_OWN_SIZES, _THEIR_CHANCES, strict=True):
            options.append(np.where(self._is_discrepancy, size**2 * self.weights, self.weights))
            covariance = np.tensordot(options[-1], self.trace.parts, 1)
            squares = (residuals * np.linalg.solve(covariance, residuals)).sum((1, 2))
            logs.append(np.log(chance) - (squares + np.linalg.slogdet(covariance)[1]) / 2)
        picks = (np.array(logs) + self.rng.gumbel(size=np.shape(logs))).argmax(0)
        return np.array(options)[picks, np.arange(len(picks))]

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws × statistics of the discrepancy and of the stated bias, by Matheron's rule.

        With a fresh draw of each error, and the covariance C of one of them in the total Σ,

            error = its fresh draw + C Σ⁻¹ (residual − all the fresh draws)
        """
        trace, weights = self.trace, self._own_weights
        masks = [self._is_discrepancy, trace.terms.mask("bias")]
        masks.append(1 - np.add(*masks))
        fresh = [trace.random_errors(weights * mask, self.rng) for mask in masks]
        left = trace.observed - self.shown - sum(fresh)
        pull = np.linalg.solve(np.tensordot(weights, trace.parts, 1), left[..., None])
        by_part = np.tensordot(pull[..., 0], trace.parts, (1, 2))  # draws × parts × statistics
        discrepancy, bias, _ = (
            own + np.einsum("dp,dps->ds", weights * mask, by_part)
            for own, mask in zip(fresh, masks, strict=True)
        )
        return discrepancy, bias

    @cached_property
    def _scores(self) -> np.ndarray:
        """Draws × unknowns."""
        values = np.reshape(list(self.inputs.values()), (-1, len(self.weights))).T
        return (values - values.mean(0)) / (values.std(0) + 1e-300)

    @cached_property
    def _bias_scores(self) -> np.ndarray:
        _, drawn = self._drawn
        return drawn @ self.trace.bias / (self.trace.bias @ self.trace.bias)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal rows along which the inputs and the bias move the trace, and how far."""
        scores = self._scores
        if self.trace.bias.any():
            scores = np.column_stack([scores, stats.zscore(self._bias_scores)])
        effects = np.reshape(list(self.effects.values()), (-1, len(self.mean)))
        _, sizes, directions = np.linalg.svd(scores @ effects, full_matrices=False)
        matters = sizes > 1e-3 * sizes.max()
        return directions[matters], REACH * sizes[matters] / np.sqrt(len(scores))

    @cached_property
    def _shares(self) -> np.ndarray:
        return time_weights(self.trace.times)

    @cached_property
    def _root(self) -> np.ndarray:
        """Statistics × statistics, with root @ root.T = G."""
        summary = self.trace.summary
        inverse = (summary @ sparse.diags_array(1 / self._shares) @ summary.T).toarray()
        return np.linalg.inv(np.linalg.cholesky(inverse)).T

    @property
    def _has_fine_part(self) -> bool:
        return len(self.trace.times) > len(self.trace.observed)

    @cached_property
    def _scatter(self) -> fine.Scatter:
        trace, shares = self.trace, self._shares
        residuals = trace.values - self.fitted
        explained = trace.summary.T @ (self._root @ (self._root.T @ (trace.summary @ residuals)))
        freedom = len(shares) - len(trace.observed)
        return fine.Scatter(residuals, residuals - explained / shares, shares, trace.noise, freedom)

    @cached_property
    def _excess(self) -> np.ndarray:
        return self._scatter.excess(self._noise, self.rng)

    @cached_property
    def _noise(self) -> fine.Noise:
        trace, terms = self.trace, self.trace.terms
        weights = self.weights * terms.mask("white", "correlated")  # draws × parts
        variance = weights.sum(1) * (self._shares @ trace.noise**2)
        in_statistics = weights @ np.tensordot(trace.parts, self._root @ self._root.T, 2)
        # Noise that lasts for several readings averages out more slowly, up to a third of a bin.
        lasting = np.minimum(terms.noise_times, 1 / (3 * trace.bins)) * len(trace.times)
        slow = (weights / weights.sum(1, keepdims=True)) @ terms.slots["correlated"].T
        redundancy = 1 + slow.sum(1) * (slow @ lasting)
        return fine.Noise(variance, np.maximum(variance - in_statistics, 0), redundancy)
