"""The component-wise schedule as step methods for `pm.sample`."""

import sys
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.arraystep import BlockedStep

from thermal_pymc.inference.metropolis import LONGEST_PILOT, Chain, redrawn_columns
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.target import target_of
from thermal_pymc.tensors.forward_draws import ForwardDraws


def metropolis_steps(
    model: pm.Model | None = None, *, update_biases: bool = True, random_seed: Seed = 0
) -> list[BlockedStep]:
    """One `pm.Metropolis` step per node, tuned to accept half its moves, for `pm.sample(step=)`.

    A short compiled pilot run sets the scales, and they then stay fixed. `sample` runs the same
    schedule far more quickly; use these steps to mix it with PyMC's own.

    Parameters
    ----------
    model : pm.Model, optional
        By default, the model of the enclosing `with` block.
    update_biases : bool, default True
        If false, variables named `bias_…` are redrawn from their priors before each sweep, as in
        SAND2005-5980. That chain does not sample the posterior.
    random_seed : int or numpy.random.Generator, default 0
        The seed of the pilot run. `pm.sample` seeds the steps themselves.

    Returns
    -------
    list of PyMC step methods
        One for each free variable, with any that are redrawn first.

    Examples
    --------
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     flux = pm.Normal("flux", 0, 3)
    ...     reading = pm.Normal("reading", flux, 4, observed=5.0)
    ...     steps = tp.metropolis_steps()
    >>> [variable.name for step in steps for variable in step.vars]
    ['flux']
    >>> idata = pm.sample(
    ...     200, tune=0, chains=1, step=steps, model=model, random_seed=1, quiet=True
    ... )
    >>> idata.posterior["flux"].shape
    (1, 200)
    """
    model = pm.modelcontext(model)
    target = target_of(model)
    redrawn = redrawn_columns(target, update_biases)
    pilot = Chain(target, np.random.default_rng(random_seed), redrawn)
    pilot.tune(LONGEST_PILOT)
    redraws, walks = [], []
    for rv in model.free_RVs:
        columns = target.columns[rv.name]
        if redrawn[columns].any():
            redraws.append(PriorRedraw([model.rvs_to_values[rv]], model=model))
        else:
            step = TunedMetropolis(
                [rv],
                S=pilot.scales[columns],
                tune_interval=sys.maxsize,
                model=model,
                compile_kwargs={"mode": "NUMBA"},
            )
            walks.append(step)
    return redraws + walks


class TunedMetropolis(pm.Metropolis):
    """A stock step whose scale is given."""

    def astep(self, point: Any) -> Any:
        # PyMC 5 exponentiates the log acceptance ratio unclipped, for its statistics.
        with np.errstate(over="ignore"):
            return super().astep(point)


class PriorRedraw(BlockedStep):
    """Replaces a variable by a draw from its prior, whatever the data say."""

    name = "prior_redraw"
    stats_dtypes_shapes: ClassVar[dict] = {"redrawn": (bool, [])}

    def __init__(self, vars: list, *, model: pm.Model, **_: Any) -> None:
        self.vars = vars
        self.rng = np.random.default_rng()
        rv = model.values_to_rvs[vars[0]]
        transform = model.rvs_to_transforms[rv]
        unconstrained = transform.forward(rv, *rv.owner.inputs) if transform else rv
        self._draw = ForwardDraws([unconstrained.copy(vars[0].name)])

    def step(self, point: dict) -> tuple[dict, list[dict]]:
        drawn = {name: values[0, ...] for name, values in self._draw(1, self.rng).items()}
        return point | drawn, [{"redrawn": True}]
