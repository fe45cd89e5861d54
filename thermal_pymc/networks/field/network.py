"""The calibration model: priors on the parameters, error terms and the likelihood."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.networks.field.error_terms import LIKELIHOODS, ErrorTerms
from thermal_pymc.networks.field.likelihood import GroupLikelihood
from thermal_pymc.networks.field.observations import Group, group_observations
from thermal_pymc.networks.field.sharing import Sharing
from thermal_pymc.networks.field.spectrum import GivenCovariance, Spectrum
from thermal_pymc.networks.nodes import prior_node


def calibration_model(
    surrogate: Emulator,
    observed: Any,
    *,
    settings: Any = None,
    priors: Mapping[str, Any] | None = None,
    likelihood: str = "latent",
    noise: float | Mapping[str, float] | None = None,
    covariance: np.ndarray | None = None,
) -> pm.Model:
    """A PyMC model of the parameters given `observed`. Inputs keep their names.

    `observed` is shaped like one run's outputs, with a leading axis for several experiments, or is
    a DataArray with its own sensors and times. NaN marks a missing reading. `settings` maps the
    inputs that are known to their value in each experiment. `priors` are written as in a study;
    an input with none is uniform over the runs' range. `noise` is a standard deviation, or one for
    each sensor, and is calibrated if not given.

    `likelihood` is "latent" (noise and a correlated discrepancy), "independent" (noise alone),
    "bias" (noise and an offset for each sensor) or "full" (a given `covariance`, its scale
    calibrated). All four carry the surrogate's error. "diagonal", for comparison, does not.
    """
    return FieldNetwork(surrogate, observed, settings, priors, likelihood, noise, covariance).model


class FieldNetwork:
    """The model that `calibration_model` returns, with the pieces that prediction needs."""

    def __init__(
        self,
        emulator: Emulator,
        observed: Any,
        settings: Any = None,
        priors: Mapping[str, Any] | None = None,
        likelihood: str = "latent",
        noise: float | Mapping[str, float] | None = None,
        covariance: np.ndarray | None = None,
    ) -> None:
        if not isinstance(emulator, Emulator):
            raise InputError(
                "give a result of fit_surrogate, or of graph_model for a PyTensor function"
            )
        if likelihood not in LIKELIHOODS:
            raise InputError(
                f"unknown likelihood {likelihood!r}; {suggestion(likelihood, LIKELIHOODS)}"
            )
        if (likelihood == "full") != (covariance is not None):
            raise InputError("likelihood='full' and `covariance` go together; give both or neither")
        if likelihood == "diagonal" and not isinstance(emulator, Surrogate):
            raise InputError("the diagonal likelihood needs a surrogate's latent space")
        self.emulator, self.likelihood = emulator, likelihood
        self.groups, self.unused_readings = group_observations(emulator, observed, settings)
        self.settings = pd.concat([group.settings for group in self.groups])
        self.priors, self.known, self.assumed = self._resolve(parse_priors(priors or {}))
        sensors = dict.fromkeys(sensor for group in self.groups for sensor in group.clocks)
        with pm.Model() as self.model:
            nodes = {name: prior_node(name, prior) for name, prior in self.priors.items()}
            self.errors = ErrorTerms(
                likelihood,
                {sensor: emulator.spreads[sensor] for sensor in sensors},
                noise,
                has_traces=any(len(t) > 1 for group in self.groups for t in group.clocks.values()),
                has_surrogate=isinstance(emulator, Surrogate),
                experiments=max(len(group.values) for group in self.groups),
            )
            self.parts = [self._part(group, nodes, covariance) for group in self.groups]
            term: Callable = GroupLikelihood.log_likelihood
            if likelihood == "diagonal":
                term = GroupLikelihood.plain_latent_log_likelihood
            pm.Potential("error_likelihood", sum(map(term, self.parts)))

    def points(self, parameters: Mapping[str, Any], settings: pd.DataFrame) -> Any:
        """Experiments × inputs. `parameters` are graphs, or arrays with axes to broadcast over."""
        names = self.emulator.input_names
        known = settings.assign(**self.known).reindex(columns=names, fill_value=0.0).to_numpy(float)
        units = np.eye(len(names))
        return known + sum(parameters[name] * units[names.index(name)] for name in self.priors)

    def scaled_settings(self, settings: pd.DataFrame) -> np.ndarray:
        points = self.points({name: prior.mean for name, prior in self.priors.items()}, settings)
        return self.emulator.scaled(points, np)[
            :, np.isin(self.emulator.input_names, settings.columns)
        ]

    def _resolve(
        self, given: dict[str, float | Prior]
    ) -> tuple[dict[str, Prior], dict[str, float], list[str]]:
        """Each parameter's prior, the inputs that are known, and those whose prior is assumed."""
        emulator = self.emulator
        for name, value in given.items():
            if name in emulator.fixed:
                emulator.check_fixed(name, np.nan if isinstance(value, Prior) else value)
            elif name not in emulator.input_names:
                raise InputError(
                    f"the model has no input {name!r}; {suggestion(name, emulator.input_names)}"
                )
            elif name in self.settings:
                raise InputError(f"{name!r} is both a setting and in the priors; keep one")
        given = emulator.priors | given
        free = [name for name in emulator.input_names if name not in self.settings]
        assumed = [name for name in free if name not in given]
        given |= {name: emulator.range_prior(name) for name in assumed}
        priors = {name: value for name in free if isinstance(value := given[name], Prior)}
        if not priors:
            raise InputError("every input is known, so there is nothing to calibrate")
        if clashes := [name for name in priors if name in ("chain", "draw") or "/" in name]:
            raise InputError(
                f"an ArviZ result cannot hold a variable named {clashes[0]!r}; rename it"
            )
        known = {name: value for name in free if not isinstance(value := given[name], Prior)}
        return priors, known, assumed

    def _part(
        self, group: Group, nodes: Mapping[str, Any], covariance: np.ndarray | None
    ) -> GroupLikelihood:
        spectrum = (
            Spectrum(group.spans)
            if covariance is None
            else GivenCovariance(group.spans, covariance)
        )
        sharing = Sharing(self.scaled_settings(group.settings))
        points = pt.as_tensor(self.points(nodes, group.settings.iloc[group.replicates[0]]))
        return GroupLikelihood(self.emulator, group, spectrum, sharing, self.errors, points)
