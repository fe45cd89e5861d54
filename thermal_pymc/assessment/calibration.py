"""What a calibration found: parameters, predictions, discrepancy, and reasons for doubt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from thermal_pymc.assessment.field_prediction import predict_experiment
from thermal_pymc.errors import InputError
from thermal_pymc.networks.field.network import FieldNetwork
from thermal_pymc.networks.field.observations import settings_table
from thermal_pymc.results.convergence import convergence_table, mean_error
from thermal_pymc.results.stack import Result, groups_of
from thermal_pymc.surrogates.surrogate import Surrogate
from thermal_pymc.threads import one_blas_thread

_PRIOR_SCORES = np.linspace(-4, 4, 161)


@dataclass(frozen=True, repr=False)
class Calibration:
    """`model` and `idata` are plain PyMC and ArviZ objects."""

    network: FieldNetwork
    idata: Result

    @property
    def model(self) -> pm.Model:
        return self.network.model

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
        rows = {}
        for name, prior in self.network.priors.items():
            draws = self.posterior[name].values
            spread = np.sqrt(
                np.average(
                    (prior.at_scores(_PRIOR_SCORES) - prior.mean) ** 2,
                    weights=np.exp(-(_PRIOR_SCORES**2) / 2),
                )
            )
            rows[name] = {
                "mean": draws.mean(),
                "mean_mcse": mean_error(draws),
                "sd": draws.std(),
                "lower_90": np.quantile(draws, 0.05),
                "upper_90": np.quantile(draws, 0.95),
                "sd_over_prior": draws.std() / spread,
                "informed": draws.std() < 0.85 * spread
                or abs(draws.mean() - prior.mean) > 0.3 * spread,
                "prior": f"{prior}, assumed" if name in self.network.assumed else str(prior),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameter")

    def predict(
        self, settings: Any = None, *, level: float = 0.9, draws: int = 500, random_seed: int = 0
    ) -> xr.Dataset:
        """A new experiment at each row of `settings`; by default, a repeat of each one observed.

        `mean`, `sd`, `lower` and `upper` describe its readings. `simulator` is the calibrated
        model alone, and `discrepancy` the Kennedy–O'Hagan correction to it.
        """
        network = self.network
        table = network.settings if settings is None else settings_table(network.emulator, settings)
        if set(table.columns) != set(network.settings.columns):
            raise InputError(f"give exactly the settings {list(network.settings.columns)}")
        if not 0 < level < 1:
            raise InputError(f"level is a probability between 0 and 1, not {level}")
        rng, thinned = np.random.default_rng(random_seed), self._thinned(draws)
        with one_blas_thread():
            each = [
                predict_experiment(network, thinned, table.iloc[[i]], level, rng)
                for i in range(len(table))
            ]
        labels = {f"setting_{name}": ("experiment", table[name].to_numpy()) for name in table}
        result = xr.concat(each, "experiment").assign_coords(
            experiment=table.index.to_numpy(), **labels
        )
        return result.assign_attrs(level=level, converged=int(self.converged))

    @cached_property
    def discrepancy(self) -> pd.DataFrame:
        """Each reading less the calibrated model: a row per experiment, sensor and time.

        `discrepancy_sd` is the model's spread over the posterior. Noise is part of the difference.
        """
        network, tables = self.network, []
        parameters = {
            name: values[:, None, None]
            for name, values in self._thinned(200).items()
            if name in network.priors
        }
        for group in network.groups:
            sensors = np.repeat(list(group.clocks), [len(times) for times in group.clocks.values()])
            points = network.points(parameters, group.settings)
            for index, (name, observed) in enumerate(
                zip(group.settings.index, group.values, strict=True)
            ):
                simulated = group.read(network.emulator.stacked(points[:, index]))
                columns = {
                    "experiment": name,
                    "sensor": sensors,
                    "time": np.concatenate(list(group.clocks.values())),
                    "observed": observed,
                    "simulator": simulated.mean(0),
                    "discrepancy": observed - simulated.mean(0),
                    "discrepancy_sd": simulated.std(0),
                } | {f"setting_{key}": value for key, value in group.settings.iloc[index].items()}
                tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def flags(self) -> list[str]:
        """Reasons to doubt the result, in words."""
        flags = [] if self.converged else ["The sampler has not converged, so draw no conclusion."]
        if self.network.unused_readings:
            flags.append(
                f"{self.network.unused_readings} readings lie outside the runs' times and were not used."
            )
        return flags + self._beyond_the_runs() + self._beyond_the_design()

    def __repr__(self) -> str:
        return "\n".join([*self.flags, repr(self.parameters.drop(columns="prior"))])

    def _repr_html_(self) -> str:
        flags = pd.DataFrame({"flags": self.flags}).to_html(index=False) if self.flags else ""
        return flags + self.parameters.to_html(float_format="{:.4g}".format)

    def _thinned(self, count: int) -> dict[str, np.ndarray]:
        flat = self.posterior.stack(sample=("chain", "draw"), create_index=False).transpose(
            "sample", ...
        )
        picks = np.linspace(0, flat.sizes["sample"] - 1, count).astype(int)
        return {rv.name: flat[rv.name].values[picks] for rv in self.model.free_RVs}

    def _beyond_the_runs(self) -> list[str]:
        emulator, outside = self.network.emulator, []
        for group in self.network.groups:
            least, _, most, _ = group.read(emulator.envelope)
            excess = np.maximum(least - group.values, group.values - most)
            for sensor, span in group.spans.items():
                # Scatter from one reading to the next is noise, which the runs need not produce.
                steps = np.diff(group.values[:, span], 2)
                noise = np.median(np.abs(steps)) / 1.65 if steps.size > 5 else 0.0
                if (excess[:, span] > 3 * noise + 0.02 * emulator.spreads[sensor]).mean(
                    1
                ).max() > 0.05:
                    outside.append(sensor)
        names = ", ".join(dict.fromkeys(outside))
        return (
            [f"Readings of {names} lie outside what any run produced; check units and ranges."]
            if names
            else []
        )

    def _beyond_the_design(self) -> list[str]:
        network, flags = self.network, []
        if not isinstance(network.emulator, Surrogate):
            return flags
        allowed = 0.02 + 2 / len(network.emulator.design)
        for name, (lower, upper) in network.emulator.ranges.iterrows():
            span = f"the runs' range, {lower:.4g} to {upper:.4g}, where the surrogate is unchecked"
            if prior := network.priors.get(name):
                within = prior.share_within(max(lower, prior.lower), min(upper, prior.upper))
                if (
                    share := 1 - max(within, 0) / prior.share_within(prior.lower, prior.upper)
                ) > allowed:
                    flags.append(f"{share:.0%} of the prior of {name} lies outside {span}.")
            else:
                values = np.asarray(
                    network.known[name] if name in network.known else network.settings[name]
                )
                if np.abs(values - (lower + upper) / 2).max() > (0.5 + allowed) * (upper - lower):
                    flags.append(f"A value of {name} lies outside {span}.")
        return flags
