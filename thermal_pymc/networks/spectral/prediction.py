"""A group's errors given its readings, for one draw at a time.

The likelihood integrated the errors out. Here they are drawn again, to carry them to a new setting
or to leave a reading out.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thermal_pymc.networks.covariance import Draws, left_out_log_density
from thermal_pymc.networks.spectral.group import Group, Variances

_DRAWS_AT_ONCE = 32


class Errors(NamedTuple):
    """One draw of each error, with a first axis of rotated experiments."""

    components: np.ndarray  # the surrogate's, in units of their sd
    remainder: np.ndarray  # cosine coefficients
    discrepancy: np.ndarray  # cosine coefficients


class Given:
    """The group at one draw. `outputs` are the model's, as members × readings."""

    def __init__(
        self, group: Group, terms: Mapping[str, Any], outputs: np.ndarray, variances: Variances
    ) -> None:
        self.group, self.terms, self.outputs, self.variances = group, terms, outputs, variances
        spectrum = group.spectrum
        self._residuals = group.sharing.rotation @ spectrum.transform(group.values - outputs)
        self._by_band = variances.by_band + np.zeros((len(outputs), 1))

    def errors(self, rng: np.random.Generator) -> Errors:
        """A draw of each in turn, given what the earlier ones leave of the residuals."""
        band, variances, left = self.group.spectrum.band, self.variances, self._residuals
        components = np.zeros((len(left), 0))
        if variances.components is not None:
            rows = []
            for residual, (scaled, root), total in zip(
                left, self._roots, self._by_band, strict=True
            ):
                mean = root @ (scaled @ (residual / total[band]))
                rows.append(root.T @ (mean + rng.standard_normal(len(root))))
            components = np.array(rows)
            left = left - (components * np.sqrt(variances.components)) @ self.group.basis
        rest = variances.noise + variances.discrepancy
        remainder = _share_of(left, (variances.remainder + 0 * rest)[:, band], rest[:, band], rng)
        own, noise = variances.discrepancy[:, band], variances.noise[band]
        return Errors(components, remainder, _share_of(left - remainder, own, noise, rng))

    def left_out(self) -> np.ndarray:
        """Members × readings of each one's log density given all the others.

        For each rotated experiment Σ⁻¹ = P − P Sᵀ A⁻¹ S P, with P the bands' precisions.
        """
        spectrum, rotation = self.group.spectrum, self.group.sharing.rotation
        precisions = 1 / self._by_band
        pulls = self._residuals * precisions[:, spectrum.band]
        diagonals = precisions @ spectrum.profiles
        for row, (scaled, root) in enumerate(self._roots):
            correction = root @ (scaled * precisions[row, spectrum.band])
            pulls[row] -= (correction @ self._residuals[row]) @ correction
            diagonals[row] -= np.square(spectrum.transposed(correction)).sum(0)
        pull = rotation.T @ spectrum.transposed(pulls)
        return left_out_log_density(pull, np.square(rotation.T) @ diagonals)

    def replicate(self, rng: np.random.Generator) -> np.ndarray:
        """Members × readings, with every error drawn afresh."""
        group = self.group
        errors = rng.normal(0, np.sqrt(self._by_band[:, group.spectrum.band]))
        if (variances := self.variances.components) is not None:
            assert group.typical_error
            factor = np.linalg.cholesky(group.typical_error.correlation)
            scores = rng.standard_normal(variances.shape) @ factor.T
            errors += (scores * np.sqrt(variances)) @ group.basis
        return self.outputs + group.sharing.rotation.T @ group.spectrum.inverse(errors)

    @cached_property
    def _roots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each rotated experiment, S, the basis times its components' sds, and a root of A⁻¹.

        A = R⁻¹ + S P Sᵀ is the precision of the components' scores, and A⁻¹ = rootᵀ root.
        """
        if self.variances.components is None:
            return []
        assert self.group.typical_error
        inverse, roots = np.linalg.inv(self.group.typical_error.correlation), []
        for variance, total in zip(self.variances.components, self._by_band, strict=True):
            scaled = np.sqrt(variance)[:, None] * self.group.basis
            values, axes = np.linalg.eigh(
                inverse + scaled / total[self.group.spectrum.band] @ scaled.T
            )
            # R⁻¹ alone has no smaller eigenvalue, so anything less is rounding.
            roots.append((scaled, axes.T / np.sqrt(np.maximum(values, 1 / len(values)))[:, None]))
        return roots


def at_each_draw(group: Group, draws: Draws) -> Iterator[Given]:
    count = len(next(iter(draws.values())))
    for first in range(0, count, _DRAWS_AT_ONCE):
        batch = {name: values[first : first + _DRAWS_AT_ONCE] for name, values in draws.items()}
        columns = {name: values[:, None] for name, values in batch.items()}
        error = group.error(columns)
        for draw, outputs in enumerate(group.outputs(columns, np)):
            terms = {name: np.asarray(values[draw]) for name, values in batch.items()}
            sizes = (error.variances[draw], error.remainder_scale[draw]) if error else None
            yield Given(group, terms, outputs, group.variances(terms, sizes, np))


def _share_of(
    total: np.ndarray, own: np.ndarray, others: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A draw of one of two independent normal terms, given their variances and their sum."""
    share = own / (own + others)
    return rng.normal(share * total, np.sqrt(share * others))
