"""A PyTensor function as the model, with no surrogate in between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from thermal_pymc.data.outputs import stack
from thermal_pymc.errors import InputError
from thermal_pymc.models.design import make_design
from thermal_pymc.models.inputs import parse_priors
from thermal_pymc.models.priors import Prior
from thermal_pymc.models.surrogates.emulator import Emulator, envelope_of
from thermal_pymc.tensors.graphs import NumpyFunction, vectorized


@dataclass(frozen=True, repr=False)
class GraphModel(Emulator):
    """An exact model. Its `design` serves only to show how far the outputs range."""

    point: TensorVariable  # the inputs that vary, as one vector
    output: TensorVariable  # the user's function of `point`
    stated: dict[str, Prior]  # the priors of those inputs

    @property
    def priors(self) -> dict[str, Prior]:
        return self.stated

    def stacked_graph(self, points: TensorVariable) -> TensorVariable:
        return vectorized([self.output.ravel()], {self.point: points})[0]


def graph_model(
    function: Callable[..., TensorVariable],
    priors: Mapping[str, Any],
    *,
    time: Sequence[float] | np.ndarray | None = None,
    sensors: Sequence[str] | None = None,
) -> GraphModel:
    """Wrap `function(**inputs)`, a graph of times or of sensors × times, for calibration.

    Parameters
    ----------
    function : callable
        Takes each input by name, as a PyTensor scalar or a number, and returns a graph.
    priors : mapping
        For every input: a number, `(lower, upper)` or a prior's keys. Give a test setting its
        range.
    time : sequence of float, optional
        The times along the graph's last axis.
    sensors : sequence of str, optional
        The names along its first axis.

    Returns
    -------
    GraphModel
        To pass to `calibrate` in place of a surrogate.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> import thermal_pymc as tp
    >>> times = np.linspace(5, 100, 20)
    >>> def cooling(rate, start):
    ...     return start * pt.exp(-rate * times)
    >>> model = tp.graph_model(cooling, {"rate": (0.01, 0.04), "start": 150}, time=times)
    >>> model.input_names, model.fixed
    (['rate'], {'start': 150.0})
    """
    parsed = parse_priors(priors)
    stated = {name: value for name, value in parsed.items() if isinstance(value, Prior)}
    fixed = {name: value for name, value in parsed.items() if not isinstance(value, Prior)}
    design = make_design(stated, 256)
    design.attrs["all_inputs"] = list(parsed)

    point, points = pt.tensor(shape=(len(stated),), dtype="float64"), pt.dmatrix()
    output = pt.as_tensor(function(**fixed, **{name: point[i] for i, name in enumerate(stated)}))
    [values] = NumpyFunction([points], vectorized([output], {point: points}))(design.to_numpy())

    labels = {dim: axis for dim, axis in (("sensor", sensors), ("time", time)) if axis is not None}
    if labels and values.shape[1:] != tuple(map(len, labels.values())):
        raise InputError(
            f"the function gives shape {values.shape[1:]}, which `sensors` and `time` must match"
        )
    matrix, layout = stack(xr.DataArray(values, labels, ["run", *labels]) if labels else values)
    finite = matrix[np.isfinite(matrix).all(1)]
    if len(finite) < 16:
        raise InputError("the function is constant or NaN over most of the priors; check them")
    return GraphModel(design, fixed, layout, envelope_of(finite), point, output, stated)
