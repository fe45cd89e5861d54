"""Calibration in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thermal_pymc.assessment.calibration import Calibration
from thermal_pymc.networks.field.network import FieldNetwork
from thermal_pymc.results.stack import Result
from thermal_pymc.surrogates.emulator import Emulator
from thermal_pymc.workflow.sampling import sample_until_converged


def calibrate(
    surrogate: Emulator,
    observed: Any,
    *,
    settings: Any = None,
    priors: Mapping[str, Any] | None = None,
    likelihood: str = "latent",
    noise: float | Mapping[str, float] | None = None,
    covariance: np.ndarray | None = None,
    method: str = "iisga",
    idata: Result | None = None,
    **options: Any,
) -> Calibration:
    """Build `calibration_model` from these arguments, sample it, and return what it shows.

    `options` go to `sample`. Pass `idata` if you have sampled that model yourself.
    """
    network = FieldNetwork(surrogate, observed, settings, priors, likelihood, noise, covariance)
    if idata is None:
        if method == "iisga":
            options = {"evidence_se": None} | options
        idata = sample_until_converged(network.model, method, first_draws=1000, **options)
    return Calibration(network, idata)
