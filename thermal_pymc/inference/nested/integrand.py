"""A campaign's posterior over its shared unknowns, with each specimen's own integrated out.

Points are draws × the coordinates of the shared unknowns. `factor` multiplies a stated discrepancy.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from loky import cpu_count

from thermal_pymc.inference.coordinates import coordinate_of
from thermal_pymc.inference.nested.specimens import Shared, Specimens
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized

CHUNK = 128  # the points that one thread takes at a time
MOST_INNER = 64


class Integrand:
    """Prior × likelihood, both as an unbiased estimate and by Laplace's approximation.

    Attributes
    ----------
    size
        The number of shared unknowns.
    centre, widths
        The mean and sd of a normal that resembles the prior of each one's coordinate.
    specimens
        Each block of experiments. A dense field has none.
    inner
        How many draws of each specimen go into an estimate.
    """

    def __init__(self, campaign: Campaign, rng: np.random.Generator) -> None:
        self.campaign, self._rng = campaign, rng
        self.size, self.inner = len(campaign.shared), 4
        self._shared = {
            name: (coordinate_of(prior), dict(prior.parameters))
            for name, prior in campaign.shared.items()
        }
        moments = [coordinate.moments(fixed) for coordinate, fixed in self._shared.values()]
        self.centre, self.widths = np.reshape(moments, (-1, 2)).T
        self.specimens: list[Specimens] = []
        self._of_shared = self._batched(campaign.shared_log_likelihood)
        self._of_field: NumpyFunction | None = None
        if isinstance(covariance := campaign.covariance, Binned):
            start = self.at(self.centre[None], 1.0)
            blocks = (block for block in covariance.blocks if block.series)
            self.specimens = [Specimens(campaign, block, start) for block in blocks]
        else:
            # A dense field has no specimens to integrate out, and its likelihood is quick.
            self._of_field = self._batched(covariance.log_likelihood)

    @property
    def has_own(self) -> bool:
        return any(each.block.own for each in self.specimens)

    @cached_property
    def input_columns(self) -> list[int]:
        """Of the shared inputs that the fitted readings depend on."""
        names = {name for each in self.specimens for name in each.block.priors}
        return [column for column, name in enumerate(self._shared) if name in names]

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each shared unknown in its own unit."""
        pairs = zip(self._shared.items(), points.T, strict=True)
        return {name: coordinate.value(u) for (name, (coordinate, _)), u in pairs}

    def at(self, points: np.ndarray, factor: float) -> Shared:
        return Shared(points, self.values(points), factor)

    def log_prior(self, points: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """With the material tests."""
        pairs = zip(self._shared.values(), points.T, strict=True)
        prior = sum((c.log_prior(u, fixed) for (c, fixed), u in pairs), np.zeros(len(points)))
        return prior + self._of_shared(*values.values())[0]

    def approximate(self, points: np.ndarray, factor: float) -> np.ndarray:
        """The log posterior by Laplace's approximation, which needs no solve of the model."""
        return np.concatenate(self._in_chunks(self._approximated, points, factor))

    def estimate(self, points: np.ndarray, factor: float) -> Weighted:
        """The points, weighted by prior × an unbiased estimate of the likelihood."""
        return Weighted.joined(self._in_chunks(self.estimate_at_once, points, factor))

    def estimate_at_once(
        self, points: np.ndarray, factor: float, rng: np.random.Generator
    ) -> Weighted:
        """`estimate`, in one thread."""
        shared = self.at(points, factor)
        shape = len(points), len(self.campaign.study.experiments)
        logs, variance, failures = np.zeros(shape), np.zeros(len(points)), 0
        own = {name: np.full(shape, np.nan) for name in self.campaign.specimens}
        for each in self.specimens:
            result = each.integrate(shared, self.inner, rng)
            logs[:, each.indices] = result.log
            variance, failures = variance + result.variance.sum(1), failures + int(result.failures)
            for name, values in result.own.items():
                own[name][:, each.indices] = values
        if self._of_field:
            # Its experiments share their errors, so the whole stands in the first one's place.
            logs[:, 0] = self._field_log_likelihood(shared)
            failures = int(np.isnan(logs).sum())
        rest = self.log_prior(points, shared.values)
        return Weighted(points, logs, rest, own, np.nan_to_num(variance), failures)

    def _approximated(
        self, points: np.ndarray, factor: float, rng: np.random.Generator
    ) -> np.ndarray:
        shared = self.at(points, factor)
        logs = sum(each.approximate(shared).sum(1) for each in self.specimens)
        logs = logs + self._field_log_likelihood(shared) + self.log_prior(points, shared.values)
        return np.fmax(logs, -1e300)

    def _field_log_likelihood(self, shared: Shared) -> Any:
        return self._of_field(*shared.values.values())[0] if self._of_field else 0.0

    def _batched(self, graph_of: Callable[[dict], Any]) -> NumpyFunction:
        """A function of draws of the shared unknowns, from a graph of one of each."""
        one = {name: pt.dscalar() for name in self._shared}
        many = {symbol: pt.dvector() for symbol in one.values()}
        return NumpyFunction(list(many.values()), vectorized([graph_of(one)], many))

    def _in_chunks(self, work: Callable, points: np.ndarray, factor: float) -> list:
        """Each chunk has a generator of its own, so the result does not depend on the threads."""

        def quietly(chunk: np.ndarray, rng: np.random.Generator) -> object:
            with np.errstate(all="ignore"):
                return work(chunk, factor, rng)

        size = max(CHUNK * 32 // max(len(self.campaign.study.experiments), 32), 8)
        chunks = [points[start : start + size] for start in range(0, len(points), size)]
        if len(chunks) == 1:
            return [quietly(points, self._rng)]
        with ThreadPoolExecutor(cpu_count()) as pool:
            return list(pool.map(quietly, chunks, self._rng.spawn(len(chunks))))
