"""What the numerical models share: solving, and choosing a mesh and steps for a tolerance."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.models.interface import Case, ForwardModel
from thermal_pymc.physics.assembly import Assembly, order_for
from thermal_pymc.physics.curves import GAMMA, Values
from thermal_pymc.physics.description import Face, Material, Scale, histories_of

_MOST_WORK = 400_000  # nodes × steps; beyond it the error is reported and not met
_RICHARDSON = 4 / 3  # a second-order error, over what halving every spacing changes


@dataclass(frozen=True, kw_only=True)
class Conduction(ForwardModel):
    """`tolerance` is a share of the largest rise. `resolved` chooses `steps` and the mesh."""

    scale: Scale
    tolerance: float
    steps: tuple[float, ...] = ()
    _constants: list = field(default_factory=list, init=False, compare=False, repr=False)

    @property
    @abstractmethod
    def parts(self) -> tuple[Sequence[Material], Sequence[Face]]: ...

    @property
    @abstractmethod
    def nodes(self) -> int: ...

    @abstractmethod
    def lay_out(self, assembly: Assembly, place: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Fill `assembly`. Gives the readings' positions, then the nodes' and their stencils."""

    @abstractmethod
    def on_finer_mesh(self) -> Self:
        """With every spacing halved."""

    @abstractmethod
    def meshes_to_try(self) -> Iterator[Self]:
        """Small changes to the mesh."""

    def with_finer_steps(self) -> Self:
        return self._with_steps(_halved(np.array(self.steps), np.arange(len(self.steps) - 1)))

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.physics import kernel
        from thermal_pymc.tensors.ops import SolverOp

        rows, net = self._rows(inputs, place, time, pt)
        return self.scale.from_kelvin(SolverOp(kernel.temperatures, kernel.adjoint)(rows, *net))

    def resolved(self, cases: Sequence[Case]) -> Self:
        """Half the tolerance goes to the steps, and half to the mesh."""
        end = max(max(case.time.max() for case in cases), 1e-9)
        materials, faces = self.parts
        knots = [np.array(history.times) for history in histories_of(*materials, *faces)]
        jumps = np.concatenate([[0.0], *(times[1:][np.diff(times) == 0] for times in knots)])
        steps = np.union1d(end * np.linspace(0, 1, 7) ** 2, jumps[(jumps > 0) & (jumps < end)])
        model = self._with_steps(_balanced(steps[np.diff(steps, prepend=-end) > 1e-9 * end]))
        # The first pass only has to be good enough to choose a mesh on.
        for share in (5.0, 0.5):
            model = model._with_enough_steps(cases, share)._with_enough_nodes(cases, share)
        return model

    def fine_times(self, place: float, end: float) -> np.ndarray:
        """Each step in six parts, which leaves 1/36 of what a chord across it would miss."""
        steps = np.array(self.steps)
        return np.interp(np.arange(6 * len(steps) - 5) / 6, np.arange(len(steps)), steps)

    def discretisation_error(self, case: Case) -> float:
        finer = self.on_finer_mesh().with_finer_steps()
        solved = [model.evaluate(case.inputs, case.place, case.time) for model in (self, finer)]
        return _RICHARDSON * float(np.abs(solved[0] - solved[1]).max())

    def states(self, inputs: Mapping[str, float]) -> np.ndarray:
        """Every node (K) at the start and after each stage. Empty if the solver fails."""
        from thermal_pymc.physics import kernel

        row, net = self._rows(inputs, np.zeros(1), np.zeros(1), np)
        return kernel.march(row, self.steps[-1], net)

    def _rows_at_once(self, readings: int) -> int:
        return int(np.clip(2**20 // readings, 1, 256))

    def _evaluate(self, *arrays: np.ndarray) -> np.ndarray:
        from thermal_pymc.physics import kernel

        *inputs, place, time = arrays
        with np.errstate(all="ignore"):
            rows, net = self._rows(dict(zip(self.inputs, inputs, strict=True)), place, time, np)
        return self.scale.from_kelvin(kernel.temperatures(np.ascontiguousarray(rows), *net))

    def _rows(
        self, inputs: Mapping[str, Any], place: Any, time: Any, library: Any
    ) -> tuple[Any, tuple]:
        if not self.steps:
            raise InputError("this model has no mesh yet; take it from tp.forward_model(study)")
        values = Values({name: inputs[name] for name in self.inputs}, library, [place, time])
        assembly = Assembly(values, self.scale, self.steps, order_for(*self.parts), self.nodes)
        positions, *mesh = self.lay_out(assembly, place)
        if not self._constants:
            self._constants.append(assembly.constants(*mesh))
        pieces, net = assembly.pieces(values("initial")), self._constants[0]
        blank = library.zeros_like(place + time, dtype="float64")
        return values.joined([*pieces, positions + blank, time + blank]), net

    def _with_steps(self, steps: np.ndarray) -> Self:
        return replace(self, steps=tuple(steps.tolist()))

    def _solved(self, cases: Sequence[Case]) -> list[np.ndarray]:
        return [self.evaluate(case.inputs, case.place, case.time)[0] for case in cases]

    def _gap(self, cases: Sequence[Case], better: list[np.ndarray]) -> float:
        """The worst difference from `better`, in tolerances."""
        gaps = [
            np.abs(own - best).max() / max(np.abs(best - case.inputs["initial"]).max(), 0.1)
            for case, own, best in zip(cases, self._solved(cases), better, strict=True)
        ]
        return float(np.nan_to_num(np.max(gaps), nan=np.inf)) / self.tolerance

    def _with_enough_steps(self, cases: Sequence[Case], share: float) -> Self:
        model, failures = self, 0
        readings = np.unique(np.concatenate([[np.inf], *(case.time for case in cases)]))
        while len(steps := np.array(model.steps)) * max(self.nodes, 100) < _MOST_WORK:
            finer = model.with_finer_steps()
            gap = model._gap(cases, finer.with_finer_steps()._solved(cases))
            if gap < 0.9 * share:
                break
            if gap == np.inf:
                if (failures := failures + 1) > 4:
                    raise InputError(
                        "the solver fails at the nominal inputs; check that k and the heat "
                        "capacity stay positive at every temperature reached, and the flux's sign"
                    )
                model = finer
                continue
            # How far each step's first stage lies off its chord. That fades before a late reading.
            bends = np.max([_bends(model.states(case.inputs)) for case in cases], axis=0)
            lengths = np.diff(steps)
            wait = np.maximum(
                readings[np.searchsorted(readings, steps[:-1], "right")] - steps[1:], 0
            )
            worst = np.argsort(-bends * np.sqrt(lengths / (lengths + wait)))
            model = model._with_steps(_balanced(_halved(steps, worst[: len(worst) // 5 + 1])))
        return model

    def _with_enough_nodes(self, cases: Sequence[Case], share: float) -> Self:
        model, seen = self, {self}
        while model.nodes * max(len(self.steps), 100) < _MOST_WORK:
            finer = model.on_finer_mesh()._solved(cases)
            limit = [f + (f - own) / 3 for f, own in zip(finer, model._solved(cases), strict=True)]
            if not share < (gap := model._gap(cases, limit)) < np.inf:
                break
            tried = {
                other: other._gap(cases, limit)
                for other in model.meshes_to_try()
                if other not in seen
            }
            worth = {
                m: np.log(gap / g) / (max(m.nodes / model.nodes, 1.05) - 1)
                for m, g in tried.items()
            }
            best = max(worth, key=worth.__getitem__, default=model)
            is_better = tried.get(best, gap) < (0.95 if best.nodes > model.nodes else 0.8) * gap
            larger = [other for other in tried if other.nodes > model.nodes]
            model = (
                best
                if is_better
                else min(larger, key=tried.__getitem__, default=model.on_finer_mesh())
            )
            seen.add(model)
        return model


def _bends(states: np.ndarray) -> np.ndarray:
    off_chord = states[1::2] - (1 - GAMMA) * states[:-1:2] - GAMMA * states[2::2]
    return np.abs(off_chord).max(1) / max(np.ptp(states), 0.1)


def _halved(steps: np.ndarray, which: np.ndarray) -> np.ndarray:
    return np.union1d(steps, (steps[which] + steps[which + 1]) / 2)


def _balanced(steps: np.ndarray) -> np.ndarray:
    """No step over three times its neighbour, which would upset interpolation between them."""
    while True:
        lengths = np.diff(steps)
        neighbour = np.minimum(np.r_[np.inf, lengths[:-1]], np.r_[lengths[1:], np.inf])
        if not (long := np.flatnonzero(lengths > 3.01 * neighbour)).size:
            return steps
        steps = _halved(steps, long)
