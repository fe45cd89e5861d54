"""The RMS of the model's error over one trace, at each draw of the posterior.

The likelihood sees a few statistics b = A y of the readings y, mostly the means of bins, with the
discrepancy δ integrated out. Given a draw, δ's statistics are normal, and are drawn here. With W
for the readings' shares of the trace, the mean square of δ is

    δᵀ W δ = (A δ)ᵀ G (A δ) + fine²,    G = (A W⁻¹ Aᵀ)⁻¹,

where `fine` is the part that those statistics cannot see, which the readings themselves give.

Two things cannot be settled by readings, so the error is worked out both ways. A *lenient* view
takes it that whatever an input or a stated bias could imitate is theirs, and that scatter from one
reading to the next is noise, however little was stated. A *strict* one allows the model both.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thermal_pymc.networks.binned.trace import Trace
from thermal_pymc.questions.adequacy import fine
from thermal_pymc.questions.adequacy.posterior import rms_rise, time_weights

_IMITATED = 3.0  # standard deviations of the inputs' effect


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
    inputs : (draws, unknowns)
        Those that the model depends on.
    fitted : (readings,)
        The posterior mean of the model.
    """

    trace: Trace
    weights: np.ndarray
    shown: np.ndarray
    inputs: np.ndarray
    fitted: np.ndarray
    rng: np.random.Generator

    @cached_property
    def rise(self) -> float:
        return rms_rise(self.trace.times, self.trace.values, self.trace.baseline)

    def posterior(self, size: float) -> Views:
        """In degrees, as is the `size` that matters."""
        discrepancy, _ = self._drawn
        return self._rms(discrepancy, self._fine(size))

    def prior(self, size: float, weights: np.ndarray) -> Views:
        """The same before any reading, with the `weights` of draws of the error terms' priors."""
        discrepancy = self.trace.random_errors(weights * self._is_discrepancy, self.rng)
        unseen = fine.from_prior(size, len(weights), self.rng) * self._has_fine_part
        return self._rms(discrepancy, (unseen, unseen))

    def _rms(self, discrepancy: np.ndarray, unseen: tuple[np.ndarray, np.ndarray]) -> Views:
        coarse = discrepancy @ self._root  # draws × statistics, whose norm is an RMS
        directions, reach = self._imitable
        least = coarse - np.clip(coarse @ directions.T, -reach, reach) @ directions
        pairs = zip((least, coarse), unseen, strict=True)
        return Views(*(np.hypot(np.linalg.norm(seen, axis=1), rest) for seen, rest in pairs))

    @property
    def _is_discrepancy(self) -> np.ndarray:
        return self.trace.terms.mask("smooth", "ripple")

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws × statistics of the discrepancy and of the stated bias, by Matheron's rule.

        With a fresh draw of each error, and the covariance C of one of them in the total Σ,

            error = its fresh draw + C Σ⁻¹ (residual − all the fresh draws)
        """
        trace, masks = self.trace, [self._is_discrepancy, self.trace.terms.mask("bias")]
        masks.append(1 - sum(masks))
        fresh = [trace.random_errors(self.weights * mask, self.rng) for mask in masks]
        left = trace.observed - self.shown - sum(fresh)
        pull = np.linalg.solve(np.tensordot(self.weights, trace.parts, 1), left[..., None])
        by_part = np.tensordot(pull[..., 0], trace.parts, (1, 2))  # draws × parts × statistics
        discrepancy, bias, _ = (
            own + np.einsum("dp,dps->ds", self.weights * mask, by_part)
            for own, mask in zip(fresh, masks, strict=True)
        )
        return discrepancy, bias

    @cached_property
    def _imitable(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal rows along which the inputs and the bias move the trace, and how far."""
        centred = self.inputs - self.inputs.mean(0)
        scores = centred / (centred.std(0) + 1e-300)
        linear = scores @ np.linalg.lstsq(scores, self.shown - self.shown.mean(0), rcond=1e-8)[0]
        _, bias = self._drawn
        effects = (linear + bias - bias.mean(0)) @ self._root
        _, sizes, directions = np.linalg.svd(effects, full_matrices=False)
        return directions, _IMITATED * sizes / np.sqrt(len(effects))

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

    def _fine(self, size: float) -> tuple[np.ndarray, np.ndarray]:
        trace, terms, shares = self.trace, self.trace.terms, self._shares
        if not self._has_fine_part:
            return (np.zeros(len(self.weights)),) * 2
        gram, residuals = self._root @ self._root.T, trace.values - self.fitted
        rest = residuals - trace.summary.T @ (gram @ (trace.summary @ residuals)) / shares
        noises = self.weights * terms.mask("white", "correlated")  # draws × parts
        variance = noises.sum(1) * (shares @ trace.noise**2)
        in_statistics = noises @ np.tensordot(trace.parts, gram, 2)
        # Noise that lasts for several readings averages out more slowly, up to a third of a bin.
        lasting = np.minimum(terms.noise_times, 1 / (3 * len(trace.observed))) * len(shares)
        slow = (noises / noises.sum(1, keepdims=True)) @ terms.slots["correlated"].T
        noise = fine.Noise(
            variance, np.maximum(variance - in_statistics, 0), 1 + slow.sum(1) * (slow @ lasting)
        )
        freedom = len(shares) - len(trace.observed)
        return fine.Scatter(rest, shares, trace.noise, freedom).errors(noise, size, self.rng)
