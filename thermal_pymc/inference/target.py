"""A model as samplers see it: one flat vector of unconstrained values."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Variable, clone_replace, vectorize_graph

from thermal_pymc.errors import InputError
from thermal_pymc.inference.fingerprint import fingerprint
from thermal_pymc.inference.results.forward import ForwardSampler
from thermal_pymc.tensors.graphs import NumpyFunction, frozen

Built = TypeVar("Built")

_KEPT_MODELS = 8
_recent: OrderedDict[Hashable, "Target"] = OrderedDict()


class Outline(NamedTuple):
    """A rough centre and width for each element of the flat vector."""

    centre: np.ndarray
    width: np.ndarray


class Target:
    """Everything derived from one model's graphs. Get it from `target_of`, which reuses it.

    Attributes
    ----------
    names, shapes, columns
        The free variables in order, each one's unconstrained shape, and its part of the vector.
    initial
        PyMC's initial point, as a flat vector.
    transforms
        Each free variable's map to its unconstrained scale, or None.
    forward
        Draws of the prior, the deterministics and the observations.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.transforms = dict(model.rvs_to_transforms)
        self.forward = ForwardSampler(model)
        self._built: dict[Callable, Any] = {}
        point = make_initial_point_fn(model=model, return_transformed=True)(0)
        values = [point[value.name] for value in model.value_vars]
        self.initial = np.concatenate([value.ravel() for value in values]).astype(float)
        ends = np.cumsum([value.size for value in values])
        self.names = [rv.name for rv in model.free_RVs]
        self.shapes = dict(zip(self.names, (value.shape for value in values), strict=True))
        self.columns = {
            name: slice(int(end) - value.size, int(end))
            for name, value, end in zip(self.names, values, ends, strict=True)
        }

    @property
    def labels(self) -> list[str]:
        """A name for each element of the flat vector."""
        return [
            f"{name}{list(index)}" if index else name
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]

    def built(self, build: Callable[["Target"], Built]) -> Built:
        """`build(self)`, made once."""
        if build not in self._built:
            self._built[build] = build(self)
        return self._built[build]

    def with_transforms(self, transforms: dict) -> "Target":
        """The same model on other unconstrained scales of the same shapes."""
        other = Target.__new__(Target)
        kept = ("model", "forward", "initial", "names", "shapes", "columns")
        vars(other).update({name: vars(self)[name] for name in kept})
        other.transforms, other._built = transforms, {}
        return other

    def in_values(self, graphs: Sequence[Variable]) -> list[Variable]:
        """`graphs` as functions of the value variables in place of the random ones."""
        values = self.model.rvs_to_values
        return replace_rvs_by_values(
            graphs, rvs_to_values=values, rvs_to_transforms=self.transforms
        )

    def flattened(self, outputs: Sequence[Variable]) -> tuple[Variable, list[Variable]]:
        """A flat vector, and `outputs` as functions of it in place of the value variables."""
        flat = pt.tensor("flat", shape=self.initial.shape, dtype="float64")
        replacements = {}
        for name, value in zip(self.names, self.model.value_vars, strict=True):
            columns, shape = self.columns[name], self.shapes[name]
            piece = flat[columns].reshape(shape) if shape else flat[columns.start]
            replacements[value] = piece.astype(value.dtype)
        return flat, clone_replace(frozen(outputs), replacements, rebuild_strict=False)

    def constrain(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The free variables in their own units, from flat points with any leading axes."""
        values = self._constrain(points.reshape(-1, points.shape[-1]))
        return {
            name: value.reshape(*points.shape[:-1], *value.shape[1:])
            for name, value in zip(self.names, values, strict=True)
        }

    def unconstrain(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `constrain`: flat points, shape (draws, elements)."""
        values = self._unconstrain(*(draws[name] for name in self.names))
        return np.hstack([value.reshape(len(value), -1) for value in values], dtype=float)

    def prior_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the prior as flat points, shape (count, elements)."""
        if self.forward.prior is None:
            raise InputError(
                "this method starts from draws of the prior, and the model has an improper prior "
                "(such as Flat) or one with no random method; give every variable a proper prior"
            )
        return self.unconstrain(self.forward.prior(count, rng))

    @cached_property
    def prior_outline(self) -> Outline:
        """The prior's outline, from its quartiles if it can be drawn, or else from `initial`."""
        if self.forward.prior is None:
            return Outline(self.initial, np.maximum(np.abs(self.initial) / 10, 1.0))
        points = np.nan_to_num(self.prior_points(200, np.random.default_rng(0)))
        low, median, high = np.percentile(points, [25, 50, 75], axis=0)
        width = (high - low) / 1.35  # the standard deviation, were it normal
        return Outline(median, np.where((width > 0) & (width < 1e100), width, 1.0))

    @cached_property
    def _constrain(self) -> NumpyFunction:
        flat, values = self.flattened(self.in_values(self.model.free_RVs))
        batch = pt.tensor(shape=(None, *flat.type.shape), dtype="float64")
        return NumpyFunction([batch], vectorize_graph(values, {flat: batch}))

    @cached_property
    def _unconstrain(self) -> NumpyFunction:
        free = self.model.free_RVs
        values = [
            transform.forward(rv, *rv.owner.inputs) if transform else rv
            for rv, transform in ((rv, self.transforms[rv]) for rv in free)
        ]
        batches = {rv: pt.tensor(dtype=rv.dtype, shape=(None, *rv.type.shape)) for rv in free}
        return NumpyFunction(list(batches.values()), vectorize_graph(values, batches))


def target_of(model: pm.Model) -> Target:
    """The model's `Target`. A model with the same graphs and data as a recent one shares it."""
    if not model.free_RVs:
        raise InputError("the model has no free variables; give one a prior")
    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        raise InputError(
            f"{', '.join(discrete)}: discrete variables cannot be sampled here; "
            "marginalise them, or use pm.sample"
        )
    key = fingerprint(model)
    # The earlier model may have been added to or given new data since.
    if key not in _recent or (_recent[key].model is not model and _changed(key)):
        _recent[key] = Target(model)
    _recent.move_to_end(key)
    if len(_recent) > _KEPT_MODELS:
        _recent.popitem(last=False)
    return _recent[key]


def _changed(key: Hashable) -> bool:
    return fingerprint(_recent[key].model) != key
