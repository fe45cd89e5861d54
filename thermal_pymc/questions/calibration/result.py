"""What a calibration found: parameters, predictions, discrepancy, and reasons for doubt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from thermal_pymc.inference.results.convergence import convergence_table, mean_error, scalars
from thermal_pymc.inference.results.stack import Result, groups_of
from thermal_pymc.models.priors import Prior
from thermal_pymc.study.study import Study


@dataclass(frozen=True, repr=False, kw_only=True)
class Calibration(ABC):
    """`model` and `idata` are plain PyMC and ArviZ objects. Bands hold `level` of the readings."""

    idata: Result
    study: Study | None = None
    level: float = 0.95
    assumed: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return self.study.temperature_unit if self.study else ""

    @property
    def time_unit(self) -> str:
        return self.study.time_unit if self.study else ""

    @property
    @abstractmethod
    def model(self) -> pm.Model: ...

    @property
    @abstractmethod
    def priors(self) -> Mapping[str, Prior]:
        """Of each parameter that all experiments share."""

    @abstractmethod
    def discrepancy_sd(self, draws: Mapping[str, np.ndarray], sensor: str, rise: float) -> Any:
        """For each of `draws`, the size of the model's error in a new condition."""

    @abstractmethod
    def _bands(self) -> pd.DataFrame: ...

    @abstractmethod
    def _doubts(self) -> list[str]: ...

    @property
    def has_readings(self) -> bool:
        return self.study is None or bool(self.study.experiments)

    @cached_property
    def discretisation_error(self) -> float:
        """The solver's largest error in any reading, at the posterior mean."""
        if self.study is None or self.study.model.is_closed_form:
            return 0.0
        errors, means = [0.0], self.parameters["mean"]
        for each in self.study.experiments:
            own = (f"{name}[{each.name}]" for name in each.priors)
            inputs = {
                name: self.others["mean"].get(label, means.get(name, each.nominal[name]))
                for name, label in zip(each.priors, own, strict=True)
            }
            errors.append(self.study.model.discretisation_error(each.case(inputs)))
        return float(np.max(errors))

    @cached_property
    def posterior(self) -> xr.Dataset:
        return groups_of(self.idata)["posterior"]

    @cached_property
    def converged(self) -> bool:
        if "converged" in self.posterior.attrs:
            return bool(self.posterior.attrs["converged"])
        return bool(convergence_table(self.posterior, None).converged.all())

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Mean, sd and 90 % interval of each parameter, and whether the data `informed` it.

        They did if its sd fell below 0.85 of the prior's, or its mean moved by 0.3 prior sd.
        """
        table = self._summary(list(self.priors))
        mean, sd = np.reshape([(p.mean, p.sd) for p in self.priors.values()], (-1, 2)).T
        return table.assign(
            sd_over_prior=table.sd / sd,
            informed=(table.sd < 0.85 * sd) | (abs(table["mean"] - mean) > 0.3 * sd),
            unit=[self.units.get(name, "") for name in self.priors],
            prior=[f"{p}{', assumed' * (name in self.assumed)}" for name, p in self.priors.items()],
        )

    @cached_property
    def others(self) -> pd.DataFrame:
        """The same for the error terms and each specimen's own values."""
        return self._summary([rv.name for rv in self.model.free_RVs if rv.name not in self.priors])

    @cached_property
    def bands(self) -> pd.DataFrame:
        """A row for each reading. `simulator` is the calibrated model alone, and `discrepancy` the
        reading less that. `mean`, `lower` and `upper` predict the reading, with every error."""
        table = self._bands().reset_index(drop=True)
        return table.assign(discrepancy=table.observed - table.simulator)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """How well `all` readings, those `fitted` and those `held out` are matched."""
        bands = self.bands
        parts = {"all": bands, "fitted": bands[~bands.held_out], "held out": bands[bands.held_out]}
        rows = {name: score(part) for name, part in parts.items() if len(part)}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("part")

    @cached_property
    def flags(self) -> list[str]:
        """Reasons to doubt the result, in words."""
        flags = [] if self.converged else ["The sampler has not converged, so draw no conclusion."]
        return flags + self._doubts()

    def thinned(self, count: int) -> dict[str, np.ndarray]:
        """`count` draws of each free variable, spread over the chains."""
        flat = self.posterior.stack(sample=("chain", "draw"), create_index=False)
        picks = np.linspace(0, flat.sizes["sample"] - 1, count).astype(int)
        names = (rv.name for rv in self.model.free_RVs)
        return {name: flat[name].transpose("sample", ...).values[picks] for name in names}

    def __repr__(self) -> str:
        table = self.parameters.drop(columns="prior").to_string(float_format="{:.4g}".format)
        return "\n".join([*self.flags, table])

    def _repr_html_(self) -> str:
        flags = pd.DataFrame({"flags": self.flags}).to_html(index=False) if self.flags else ""
        return flags + self.parameters.to_html(float_format="{:.4g}".format)

    def _summary(self, names: list[str]) -> pd.DataFrame:
        rows = {
            label: (draws.mean(), mean_error(draws), draws.std(), *np.quantile(draws, [0.05, 0.95]))
            for label, draws in (scalars(self.posterior, names) if names else ())
        }
        columns = ["mean", "mean_mcse", "sd", "lower_90", "upper_90"]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("parameter")


def score(bands: pd.DataFrame) -> dict[str, float]:
    return {
        "readings": len(bands),
        "rms_model": np.sqrt(np.mean(bands.discrepancy**2)),
        "rms_prediction": np.sqrt(np.mean((bands.observed - bands["mean"]) ** 2)),
        "coverage": bands.observed.between(bands.lower, bands.upper).mean(),
        "half_width": np.mean(bands.upper - bands.lower) / 2,
    }
