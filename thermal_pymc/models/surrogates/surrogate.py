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
# Named and not imported, so that only the kind in use is loaded.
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
    """A fast stand-in for a simulator, which knows its own error. `fit_surrogate` makes one.

    The outputs of one new run are

        the runs' mean + (latent responses + their errors) @ basis + truncation.

    Each predicted latent response has unit variance over the runs. The errors include any scatter
    of the simulator's own.

    Attributes
    ----------
    kind : str
        The kind of regressor.
    check : dict
        On runs that were held out: `rms_error` in the outputs' units, `relative_error` as a share
        of the runs' spread, `coverage_90` of the latent responses' 90 % bands, and the number of
        `held_out_runs`. `scatter` is the sd between replicates, or 0 if there are none.
    dropped_runs : list of int
        The runs that had NaN outputs, counted from one.
    fitted : dict of arrays
        The regressors' numbers, with the components along the first axis.
    arrays : dict of arrays
        ====================  ==============================================================
        basis                 latent responses × outputs
        error_scale           for each component, the multiplier of its regressor's variance
        error_trend           how the log of every variance changes with the inputs
        error_correlation     of the latent responses' errors
        truncation_variance   for each output, where `latent` gives a factor of one
        truncation_examples   held-out runs × outputs, at that same factor
        reconstruction_curve  the relative error of runs rebuilt from 0, 1, 2, … components
        prediction_curve      the same, when the components are predicted
        ====================  ==============================================================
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
        """The latent responses, their errors' variances, and the truncation's relative variance.

        `points` is points × inputs. The first two results are points × rows of `basis`, and the
        third has a value for each point.
        """
        x = self.scaled(points)
        factor = self._error_factor(x)
        mean = self._regressor.mean(self.fitted, x)
        variance = self._regressor.variance(self.fitted, x) * self.arrays["error_scale"]
        if self.components < len(self.basis):
            # The rows of `basis` that are not predicted have a mean of 0 and a variance of 1.
            padding = np.eye(self.components, len(self.basis))
            is_unpredicted = 1 - padding.sum(0)
            mean, variance = mean @ padding, variance @ padding + is_unpredicted
        return mean, variance * factor[:, None] + 1e-20, factor

    def stacked_graph(self, points: TensorVariable) -> TensorVariable:
        return self.envelope[1] + self.latent(points)[0] @ self.basis

    def graph(self, **inputs: Any) -> tuple[TensorVariable, TensorVariable]:
        """The mean and sd of the stacked outputs, as differentiable graphs.

        Parameters
        ----------
        **inputs : TensorVariable, array or float
            Every input that varies, by name. They must broadcast together.

        Returns
        -------
        mean, sd : TensorVariable
            With the inputs' shape, and one more axis for the outputs.

        Examples
        --------
        >>> import numpy as np
        >>> import thermal_pymc as tp
        >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
        >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
        >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
        >>> import pytensor.tensor as pt
        >>> mean, sd = surrogate.graph(rate=pt.dvector("rate"))
        >>> mean.ndim
        2
        """
        if missing := [name for name in self.input_names if name not in inputs]:
            raise InputError(f"input {missing[0]!r} is missing; give it by name")
        columns = pt.broadcast_arrays(*(pt.as_tensor(inputs[name]) for name in self.input_names))
        points = pt.stack([pt.cast(column, "float64").ravel() for column in columns], axis=1)
        shape = (*columns[0].shape, self.basis.shape[1])
        mean, sd = (moment.reshape(shape) for moment in self._moments(points))
        return mean, sd

    def predict(self, inputs: Any) -> xr.Dataset:
        """What the simulator would give in one new run at each point.

        Parameters
        ----------
        inputs : DataFrame, mapping or array
            Values by name, or points × inputs in the order of the runs' columns.

        Returns
        -------
        xarray.Dataset
            `mean` and `sd`, over `run` and the outputs' own labels. The sd grows quickly beyond
            `ranges`.

        Examples
        --------
        >>> import numpy as np
        >>> import thermal_pymc as tp
        >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
        >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
        >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
        >>> predicted = surrogate.predict({"rate": [0.02, 0.03]})
        >>> predicted["mean"].values[:, 0].round(1).tolist()
        [90.5, 86.1]
        """
        mean, sd = self.moments(self.points(inputs))
        return xr.Dataset(
            {"mean": self.layout.unstack(mean, "run"), "sd": self.layout.unstack(sd, "run")}
        )

    def moments(self, points: np.ndarray) -> list[np.ndarray]:
        """The mean and sd of the outputs, each points × kept outputs."""
        return self.in_batches(self._predict, points)

    def latent_values(self, points: np.ndarray) -> list[np.ndarray]:
        """The values of `latent`."""
        return self.in_batches(self._latent, points)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file of numbers and text, which `load_surrogate` reads.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced, once the new one is whole.

        Returns
        -------
        None

        Examples
        --------
        >>> import numpy as np
        >>> import thermal_pymc as tp
        >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
        >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
        >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
        >>> surrogate.save("cooling.nc")
        >>> tp.load_surrogate("cooling.nc").check == surrogate.check
        True
        """
        arrays = {"design": self.design.to_numpy(), "envelope": self.envelope}
        arrays |= self.arrays | {f"fitted_{name}": values for name, values in self.fitted.items()}
        about = {
            "inputs": self.input_names,
            "all_inputs": self.design.attrs["all_inputs"],
            "axes": {dim: labels.tolist() for dim, labels in self.layout.axes.items()},
            "unused_outputs": np.flatnonzero(~self.layout.kept).tolist(),
            "fixed": self.fixed,
            "kind": self.kind,
            "check": self.check,
            "dropped_runs": self.dropped_runs,
        }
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

    def _error_factor(self, x: TensorVariable) -> TensorVariable:
        """`ErrorModel.factor` as a graph, continued beyond the box. `x` is scaled points."""
        linear, quadratic = self.arrays["error_trend"].reshape(2, -1)
        inside = pt.clip(x, -1.0, 1.0)
        factor = pt.exp(inside @ linear + (inside * inside - 1 / 3) @ quadratic)
        # No run was held out beyond the ranges, so there the error is assumed to grow quickly.
        return factor * (1 + 25 * pt.square(x - inside).sum(-1)) ** 2

    def _moments(self, points: TensorVariable) -> list[TensorVariable]:
        mean, variance, factor = self.latent(points)
        sd = pt.sqrt(variance)
        # With correlation R = L Lᵀ and basis B, an output's variance is
        # Σ_kl sd_k sd_l R_kl B_k B_l = Σ_c (Σ_k sd_k L_kc B_k)². Taking one column of L at a time
        # avoids an array of points × components × outputs.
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
    """Read what `Surrogate.save` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or path
        The netCDF file.

    Returns
    -------
    Surrogate
        It predicts the same numbers as the one that was saved.

    Examples
    --------
    >>> import numpy as np
    >>> import thermal_pymc as tp
    >>> inputs = tp.make_design({"rate": (0.01, 0.04)}, 16)
    >>> outputs = 100 * np.exp(-np.outer(inputs.rate, np.arange(5, 55, 5)))
    >>> surrogate = tp.fit_surrogate(inputs, outputs, progressbar=False)
    >>> surrogate.save("cooling.nc")
    >>> tp.load_surrogate("cooling.nc").input_names
    ['rate']
    """
    try:
        dataset = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as netCDF: {error}") from None
    if dataset.attrs.get("format") != _FORMAT:
        raise InputError(f"{path} is not a surrogate that this version can read; check the path")
    about = json.loads(dataset.attrs["about"])
    arrays = {str(name): variable.values for name, variable in dataset.items()}
    of_regressors = [name for name in arrays if name.startswith("fitted_")]
    fitted = {name.removeprefix("fitted_"): arrays.pop(name) for name in of_regressors}
    axes = {dim: np.array(labels) for dim, labels in about["axes"].items()}
    kept = np.ones(np.prod([len(labels) for labels in axes.values()]), bool)
    kept[about["unused_outputs"]] = False
    design = pd.DataFrame(arrays.pop("design"), columns=about["inputs"])
    design.attrs["all_inputs"] = about["all_inputs"]
    envelope = arrays.pop("envelope")
    return Surrogate(
        design=design,
        fixed=about["fixed"],
        layout=Layout(axes, kept),
        envelope=envelope,
        kind=about["kind"],
        fitted=fitted,
        arrays=arrays,
        # Some files of this format were written before scatter was measured.
        check={"scatter": 0.0} | about["check"],
        dropped_runs=about["dropped_runs"],
    )
