"""Equally weighted draws from the nested sampler, as an ArviZ result."""

import time
import warnings

import numpy as np
import xarray as xr

from thermal_pymc.errors import ConvergenceWarning
from thermal_pymc.inference.coordinates import specimen_at
from thermal_pymc.inference.nested.sampler import LEAST_ESS, Nested
from thermal_pymc.inference.nested.weighted import Weighted
from thermal_pymc.inference.population.weights import normalised
from thermal_pymc.inference.results.assemble import Run, assemble
from thermal_pymc.inference.results.provenance import provenance
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.networks.campaign import Campaign

_KEPT_PER_ESS = 4  # more would add little but repeats, and each costs a solve in later steps


def sample_nested(
    campaign: Campaign, seed: int, chains: int, draws: int | None, with_prior: bool
) -> Result:
    """Each chain is resampled from its own share of the importance draws, so R-hat and ESS mean
    what they usually do. `draws` is the ESS sought in each chain."""
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    nested = Nested(campaign, rng)
    targets = [chains * draws] if draws else [times * LEAST_ESS for times in (3, 6, 12)]
    drawn, shortfall = nested.checked_sample(targets[0])
    for ess in targets:
        if ess > targets[0]:
            drawn = nested.sample(ess, drawn)
        if not shortfall and drawn.ess < LEAST_ESS:  # a later draw has outweighed the rest
            shortfall = f"the weights are worth {drawn.ess:.0f} draws"
        run = _as_run(nested, drawn, chains, rng)
        run.failure = shortfall and f"{shortfall}; use iisga"
        run.attrs |= provenance(seed) | {"sampling_time": time.perf_counter() - started}
        checks: dict = {
            "predictive": with_prior and not campaign.specimens,
            "check_convergence": True,
            "cores": 1,
        }
        result = assemble(run, campaign.model, rng, **checks)
        attrs = groups_of(result)["posterior"].attrs
        if attrs["converged"] or shortfall or drawn.ess < ess:
            break
    if not attrs["converged"]:
        warnings.warn(f"nested has {attrs['convergence']}", ConvergenceWarning, stacklevel=3)
    return result


def _resampled(drawn: Weighted, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Chains × draws of indices, in which each draw is repeated in proportion to its weight.

    Repeats stay together, so the chains' autocorrelation shows what the weights cost. The counts
    are rounded systematically. An independence sampler would repeat each draw a geometric number
    of times, which doubles the variance that heavy weights cause.
    """
    count = len(drawn.points) // chains
    length = min(count, int(_KEPT_PER_ESS * max(drawn.ess, LEAST_ESS)) // chains + 1)
    picks = []
    for share in rng.permutation(len(drawn.points))[: count * chains].reshape(chains, count):
        ends = np.cumsum(normalised(drawn.log_weights[share])[0])
        marks = ends[-1] * (rng.random() + np.arange(length)) / length
        picks.append(share[np.searchsorted(ends, marks)])
    return np.array(picks)


def _as_run(nested: Nested, drawn: Weighted, chains: int, rng: np.random.Generator) -> Run:
    campaign, picks = nested.campaign, _resampled(drawn, chains, rng)
    shared = nested.values(drawn.points[picks.ravel()])
    own = {name: values[picks.ravel()] for name, values in drawn.own.items()}
    for fitted in campaign.covariance.fitted:
        if not (fitted.rows or fitted.experiment.measured):  # held out, so it is a new specimen
            priors = campaign.own(fitted.experiment)
            scores = dict(zip(priors, rng.normal(size=(len(priors), picks.size)), strict=True))
            for name, values in specimen_at(campaign, priors, shared, scores).items():
                own[name][:, fitted.index] = values
    draws = shared | {
        campaign.variable_of(name): own[name][:, indices]
        for name, indices in campaign.specimens.items()
    }
    attrs = {"log_evidence": drawn.evidence.log, "log_evidence_se": drawn.evidence.relative_error}
    return Run(
        {name: v.reshape(*picks.shape, *v.shape[1:]) for name, v in draws.items()},
        xr.Dataset({"log_weight": (("chain", "draw"), drawn.log_weights[picks])}),
        attrs | {"method": "nested", "nan_calls": drawn.failures},
    )
