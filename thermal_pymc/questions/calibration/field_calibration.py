"""A calibration in a surrogate's latent space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from thermal_pymc.errors import InputError
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.networks.field.network import FieldNetwork
from thermal_pymc.networks.field.observations import settings_table
from thermal_pymc.questions.calibration.field_prediction import predict_experiment
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.tensors.threads import one_blas_thread

_PREDICTED = ("simulator", "simulator_sd", "mean", "lower", "upper")


@dataclass(frozen=True, repr=False, kw_only=True)
class FieldCalibration(Calibration):
    """`held_out` has readings that the network has not seen, with a column for each setting."""

    network: FieldNetwork
    held_out: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def model(self) -> pm.Model:
        return self.network.model

    @property
    def priors(self) -> Mapping[str, Prior]:
        return self.network.priors

    def discrepancy_sd(self, draws: Mapping[str, np.ndarray], sensor: str, rise: float) -> Any:
        emulator, missed = self.network.emulator, 0.0
        if isinstance(emulator, Surrogate):
            _, sd = emulator.moments(emulator.design.to_numpy()[:64])
            missed = np.sqrt(np.mean(sd[:, emulator.layout.traces[sensor]] ** 2))
        return np.hypot(draws.get("error_discrepancy", 0.0) * emulator.spreads[sensor], missed)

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
        rng, thinned = np.random.default_rng(random_seed), self.thinned(draws)
        with one_blas_thread():
            each = [
                predict_experiment(network, thinned, table.iloc[[i]], level, rng)
                for i in range(len(table))
            ]
        labels = {f"setting_{name}": ("experiment", table[name].to_numpy()) for name in table}
        result = xr.concat(each, "experiment").assign_coords(
            {"experiment": table.index.to_numpy(), **labels}
        )
        return result.assign_attrs(level=level, converged=int(self.converged))

    def _bands(self) -> pd.DataFrame:
        layout, tables = self.network.emulator.layout, []
        names = [f"setting_{name}" for name in self.network.settings]
        readings = pd.concat([self._fitted, self.held_out], ignore_index=True)
        for _, same in readings.groupby(names or np.zeros(len(readings)), sort=False):
            setting = {name[8:]: same[name].iloc[0] for name in names}
            predicted = self.predict(setting, level=self.level)
            for sensor, rows in same.groupby("sensor", sort=False):
                times = layout.times(sensor)
                rows = rows[
                    rows.time.between(*times[[0, -1]] + 1e-9 * np.ptp(times) * np.r_[-1, 1])
                ]
                reader = layout.interpolation(sensor, rows.time.to_numpy())
                stacked = {name: predicted[name].values.ravel()[layout.kept] for name in _PREDICTED}
                tables.append(rows.assign(**{name: reader @ v for name, v in stacked.items()}))
        return pd.concat(tables).sort_index()

    @cached_property
    def _fitted(self) -> pd.DataFrame:
        tables = []
        for group in self.network.groups:
            sensors = np.repeat(list(group.clocks), [len(times) for times in group.clocks.values()])
            times = np.concatenate(list(group.clocks.values()))
            for (name, setting), values in zip(
                group.settings.iterrows(), group.values, strict=True
            ):
                columns = {"experiment": name, "sensor": sensors, "time": times, "observed": values}
                columns |= {"held_out": False, **setting.add_prefix("setting_")}
                tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def _doubts(self) -> list[str]:
        unused = self.network.unused_readings
        flags = [f"{unused} readings lie outside the runs' times and were not used."] * (unused > 0)
        return flags + self._beyond_the_runs() + self._beyond_the_design()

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
        network = self.network
        flags: list[str] = []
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
