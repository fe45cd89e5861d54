"""A fitted surrogate: principal components, a regressor for each, and their errors."""

import json
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from thermal_pymc.data.outputs import Layout
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.surrogates.emulator import Emulator
from thermal_pymc.models.surrogates.regressor import Arrays, Regressor
from thermal_pymc.tensors.graphs import NumpyFunction

_FORMAT = "thermal-pymc surrogate 1"
_KINDS = {
    "gp": "gaussian_process:GaussianProcess",
    "pce": "scikit_regressors:PolynomialChaos",
    "svr": "scikit_regressors:SupportVectors",
    "nn": "scikit_regressors:NeuralNetwork",
}


def regressor_of(kind: str) -> type[Regressor]:
    if kind not in _KINDS:
        raise InputError(f"unknown kind of surrogate {kind!r}; {suggestion(kind, _KINDS)}")
    return resolve_name(f"thermal_pymc.models.surrogates.{_KINDS[kind]}")


@dataclass(frozen=True, repr=False)
class Surrogate(Emulator):
    """Outputs are the runs' mean plus latent responses, each of unit variance, times `basis`.

    `check` describes its error on runs that were held out, and `dropped_runs` counts from one.
    """

    kind: str
    fitted: Arrays
    arrays: Arrays
    check: dict[str, float]
    dropped_runs: list[int]

    @property
    def basis(self) -> np.ndarray:
        return self.arrays["basis"]

    @property
    def components(self) -> int:
        """Those that are predicted. Any further rows of `basis` carry only error."""
        return len(self.arrays["error_scale"])

    def latent(
        self, points: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """The latent responses, their errors' variances, and the truncation's relative variance."""
        x = self.scaled(points)
        trend = self.arrays["error_trend"].reshape(2, -1)
        inside = pt.clip(x, -1.0, 1.0)
        factor = pt.exp(inside @ trend[0] + (inside * inside - 1 / 3) @ trend[1])
        # No run was held out beyond the ranges, so there the error is assumed to grow quickly.
        factor = factor * (1 + 25 * pt.square(x - inside).sum(-1)) ** 2
        own = self._regressor.variance(self.fitted, x) * self.arrays["error_scale"]
        mean = self._regressor.mean(self.fitted, x)
        if self.components < len(self.basis):
            padding = np.eye(self.components, len(self.basis))
            mean, own = mean @ padding, own @ padding + (1 - padding.sum(0))
        return mean, own * factor[:, None] + 1e-20, factor

    def stacked_graph(self, points: TensorVariable) -> TensorVariable:
        return self.envelope[1] + self.latent(points)[0] @ self.basis

    def graph(self, **inputs: Any) -> tuple[TensorVariable, TensorVariable]:
        """The mean and sd of the stacked outputs, as differentiable graphs.

        Inputs are given by name, as graphs or numbers that broadcast together. The results have
        their shape, and one more axis for the outputs.
        """
        if missing := [name for name in self.input_names if name not in inputs]:
            raise InputError(f"input {missing[0]!r} is missing; give it by name")
        columns = pt.broadcast_arrays(*(pt.as_tensor(inputs[name]) for name in self.input_names))
        points = pt.stack([pt.cast(column, "float64").ravel() for column in columns], axis=1)
        shape = (*columns[0].shape, self.basis.shape[1])
        mean, sd = (moment.reshape(shape) for moment in self._moments(points))
        return mean, sd

    def predict(self, inputs: Any) -> xr.Dataset:
        """`mean` and `sd` of the outputs, for points given as the runs' inputs were."""
        mean, sd = self.moments(self.points(inputs))
        return xr.Dataset(
            {"mean": self.layout.unstack(mean, "run"), "sd": self.layout.unstack(sd, "run")}
        )

    def moments(self, points: np.ndarray) -> list[np.ndarray]:
        return self.in_batches(self._predict, points)

    def latent_values(self, points: np.ndarray) -> list[np.ndarray]:
        return self.in_batches(self._latent, points)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file of numbers and text, which `load_surrogate` reads."""
        arrays = {"design": self.design.to_numpy(), "envelope": self.envelope}
        arrays |= self.arrays | {f"fitted_{name}": values for name, values in self.fitted.items()}
        about = {
            "inputs": self.input_names,
            "all_inputs": self.design.attrs["all_inputs"],
            "axes": {dim: labels.tolist() for dim, labels in self.layout.axes.items()},
            "unused_outputs": np.flatnonzero(~self.layout.kept).tolist(),
        } | {name: getattr(self, name) for name in ("fixed", "kind", "check", "dropped_runs")}
        dataset = xr.Dataset(
            {name: ([f"{name}_{i}" for i in range(v.ndim)], v) for name, v in arrays.items()},
            attrs={"format": _FORMAT, "about": json.dumps(about)},
        )
        partial = Path(f"{path}.partial")
        dataset.to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)

    def __repr__(self) -> str:
        return (
            f"<Surrogate {self.kind}: {len(self.design)} runs, {len(self.input_names)} inputs, "
            f"{self.components} components; held-out RMS error {self.check['rms_error']:.3g}>"
        )

    def _moments(self, points: TensorVariable) -> list[TensorVariable]:
        mean, variance, factor = self.latent(points)
        sd = pt.sqrt(variance)
        # Σ_kl sd_k sd_l R_kl B_k B_l, one column of R's factor at a time.
        columns = np.linalg.cholesky(self.arrays["error_correlation"]).T
        total = factor[:, None] * self.arrays["truncation_variance"] + 1e-200
        total += sum(pt.square((sd * column) @ self.basis) for column in columns)
        return [self.envelope[1] + mean @ self.basis, pt.sqrt(total)]

    @cached_property
    def _regressor(self) -> Regressor:
        return regressor_of(self.kind)(
            np.ascontiguousarray(self.scaled(self.design.to_numpy(), np))
        )

    @cached_property
    def _predict(self) -> NumpyFunction:
        return NumpyFunction([points := pt.dmatrix()], self._moments(points))

    @cached_property
    def _latent(self) -> NumpyFunction:
        return NumpyFunction([points := pt.dmatrix()], self.latent(points))


def load_surrogate(path: str | PathLike[str]) -> Surrogate:
    """Read what `Surrogate.save` wrote. It runs no code from the file."""
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as netCDF: {error}") from None
    if dataset.attrs.get("format") != _FORMAT:
        raise InputError(f"{path} is not a surrogate that this version can read; check the path")
    about = json.loads(dataset.attrs["about"])
    arrays = {str(name): variable.values for name, variable in dataset.items()}
    fitted = {name[7:]: arrays.pop(name) for name in list(arrays) if name.startswith("fitted_")}
    axes = {dim: np.array(labels) for dim, labels in about["axes"].items()}
    kept = np.ones(np.prod([len(labels) for labels in axes.values()]), bool)
    kept[about["unused_outputs"]] = False
    design = pd.DataFrame(arrays.pop("design"), columns=about["inputs"])
    design.attrs["all_inputs"] = about["all_inputs"]
    base = design, about["fixed"], Layout(axes, kept), arrays.pop("envelope")
    return Surrogate(*base, about["kind"], fitted, arrays, about["check"], about["dropped_runs"])
