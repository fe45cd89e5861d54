"""One network over all of a study's experiments, sensors, times and material tests."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from thermal_pymc.errors import InputError
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.networks.binned.covariance import Binned
from thermal_pymc.networks.covariance import Covariance, Fitted
from thermal_pymc.networks.materials import materials_log_likelihood
from thermal_pymc.networks.nodes import log_density, prior_node, specimen_nodes
from thermal_pymc.networks.spectral.covariance import Spectral
from thermal_pymc.networks.unknowns import Unknowns
from thermal_pymc.study.errors import ErrorModel, uniform
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.observed import study_of_observed
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

_ALGORITHMS: dict[str, type[Covariance]] = {"binned": Binned, "spectral": Spectral}


def joint_network(study: Study | PreparedStudy, *, discrepancy: bool = True) -> pm.Model:
    """One PyMC model of every experiment, sensor, time and material test.

    Parameters
    ----------
    study : Study
    discrepancy : bool
        True gives the model that `calibrate` samples. False gives the model as it stands, with no
        error of its own and no reading held out.

    Returns
    -------
    pymc.Model
        It has a variable for each shared input, a vector for each specimen's own, `NAME_mu` and
        `NAME_sigma` for an unknown population, and the `error_…` terms. Biases and the discrepancy
        are integrated out.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> [variable.name for variable in tp.joint_network(study).free_RVs][:2]
    ['k_mu', 'k_sigma']
    """
    prepared = prepare(study)
    return (calibration_campaign(prepared) if discrepancy else verdict_campaign(prepared)).model


def calibration_model(
    surrogate: Emulator,
    observed: Any,
    *,
    settings: Any = None,
    priors: Mapping[str, Any] | None = None,
    likelihood: str = "latent",
    noise: float | Mapping[str, float] | None = None,
    covariance: np.ndarray | None = None,
    errors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """A PyMC model of a surrogate's inputs given some readings. Inputs keep their names.

    Parameters
    ----------
    surrogate : Surrogate
        From `fit_surrogate`, `load_surrogate` or `graph_model`.
    observed : array, DataFrame or DataArray
        Shaped like one run's outputs, with a leading axis for several experiments; or a DataArray
        with its own sensors and times. NaN marks a missing reading.
    settings : mapping, optional
        Each known input's value, or a list with one for each experiment.
    priors : mapping, optional
        As in a study. An input with none is assumed uniform over the runs' range.
    likelihood : {"latent", "independent", "bias", "full", "diagonal"}
        Readings differ from the model by noise and a correlated discrepancy; by noise alone; by
        noise and an offset for each sensor; or by `covariance`, whose scale is learnt. All four
        carry the surrogate's error. "diagonal", for comparison, does not.
    noise : float or mapping, optional
        A standard deviation, or one for each sensor. It is learnt if it is not given.
    covariance : array, optional
        Readings × readings, for the "full" likelihood.
    errors : mapping, optional
        The keys of a study's `[errors]`. Here sizes are shares of how much the runs differ.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> runs = tp.make_design({"q": (1, 2)}, 16)
    >>> surrogate = tp.fit_surrogate(runs, runs.to_numpy() * [10, 20, 30])
    >>> tp.calibration_model(surrogate, [15.1, 29.9, 45.0], noise=0.1).free_RVs[0].name
    'q'
    """
    arguments = settings, priors, likelihood, noise, covariance, errors
    return calibration_campaign(study_of_observed(surrogate, observed, *arguments)).model


def calibration_campaign(prepared: PreparedStudy) -> "Campaign":
    errors = prepared.study.errors.for_calibration(bool(prepared.surrogates))
    return Campaign(prepared, errors, with_hold_out=True)


def verdict_campaign(
    prepared: PreparedStudy, discrepancy: Size | None = None, hidden: int | None = None
) -> "Campaign":
    """The model as it stands or, with a `discrepancy`, its rival."""
    prepared.study.require_noise_for(["joint"])
    errors = prepared.study.errors.for_verdict(bool(prepared.surrogates), discrepancy)
    return Campaign(prepared, errors, hidden=hidden)


class Campaign(Unknowns):
    """A study's unknowns and the likelihood of its readings. Every sampler samples this.

    The readings of the experiment at position `hidden` are left out, as is what it measured.

    Attributes
    ----------
    stated
        The stated priors of the shared unknowns, without the error terms.
    shared
        The priors that the sampler starts from. One that a surrogate bounds is uniform there, and
        the likelihood makes up the difference.
    is_about_inputs
        Whether its answer is the inputs' posterior, which a solver's error must then not move.
    """

    is_about_inputs = True

    def __init__(
        self,
        prepared: PreparedStudy,
        errors: ErrorModel,
        with_hold_out: bool = False,
        hidden: int | None = None,
    ) -> None:
        super().__init__(prepared.study)
        self.prepared, self.errors, self.stated = prepared, errors, dict(self.shared)
        names = [*self.stated, *self.specimens]
        if clashes := [n for n in names if n in ("chain", "draw", *errors.terms) or "/" in n]:
            raise InputError(f"a result cannot hold an input named {clashes[0]!r}; rename it")
        self.shared |= {name: uniform(*ends) for name, ends in prepared.bounds.items()}
        self.shared |= errors.priors
        fitted = [
            Fitted(index, each, self._fitted_rows(each, with_hold_out))
            if index != hidden
            else Fitted(index, replace(each, measured={}), {})
            for index, each in enumerate(self.study.experiments)
        ]
        self.covariance = _ALGORITHMS[errors.algorithm](prepared, errors, self, fitted)

    @cached_property
    def model(self) -> pm.Model:
        with pm.Model() as model:
            shared = {name: prior_node(name, prior) for name, prior in self.shared.items()}
            variables = shared | specimen_nodes(self, shared)
            total = self.shared_log_likelihood(shared) + self.covariance.log_likelihood(variables)
            pm.Potential("error_likelihood", total)
        return model

    def shared_log_likelihood(self, shared: Mapping[str, Any]) -> Any:
        """Of the material tests, with each bounded input's stated prior over its uniform one."""
        total = pt.constant(0.0, dtype="float64")
        for name, (lower, upper) in self.prepared.bounds.items():
            total += log_density(self.stated[name], shared[name]) + np.log(upper - lower)
        model = self.prepared.model_of(self.study.conditions[0])
        return total + materials_log_likelihood(self, model, shared)

    def _fitted_rows(self, experiment: Experiment, with_hold_out: bool) -> dict[str, Any]:
        traces = {name: self.prepared.rows(experiment, name) for name in experiment.traces}
        if with_hold_out:
            traces = {name: rows[~rows.held_out] for name, rows in traces.items()}
        return {name: rows for name, rows in traces.items() if len(rows)}
