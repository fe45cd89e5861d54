"""Forward sampling: everything that a model gives without conditioning on its data."""

from functools import cached_property

import numpy as np
import pymc as pm

from thermal_pymc.tensors.forward_draws import ForwardDraws


class ForwardSampler:
    """Draws of one model's prior, deterministics and observations, each built on first use."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model

    @cached_property
    def prior(self) -> ForwardDraws | None:
        """None where a prior is improper, or has no way to be drawn from."""
        draws = ForwardDraws(self.model.free_RVs)
        try:
            draws(1, np.random.default_rng(0))
        except NotImplementedError:
            return None
        return draws

    @cached_property
    def deterministics(self) -> ForwardDraws:
        return ForwardDraws(self.model.deterministics, given=self.model.free_RVs)

    @cached_property
    def predictive(self) -> ForwardDraws | None:
        """None where nothing is observed, or the likelihood is a density alone."""
        given = [*self.model.free_RVs, *self.model.deterministics]
        return ForwardDraws(self.model.observed_RVs, given) if self.model.observed_RVs else None
