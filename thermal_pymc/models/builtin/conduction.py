"""What the numerical models share: solving, and choosing a mesh and steps for a tolerance.

The solver in `physics/kernel.py` is second order in both space and time. A solution u(h) with
spacings h is therefore about u + C h², and comparing it with u(h/2) gives Richardson's estimates

    u        ≈ u(h/2) + (u(h/2) − u(h)) / 3
    u(h) − u ≈ 4/3 (u(h) − u(h/2))

`Conduction.resolved` starts coarse, and refines the steps and the mesh in turn until the estimated
error of every reading is small enough. They then stay fixed, so that the temperatures do not jump
as a sampler moves the inputs.
"""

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

# Refining stops at this many nodes × steps. An error that is still too large is then reported.
_MOST_WORK = 400_000
# A second-order error is this many times the change that halving every spacing makes.
RICHARDSON = 4 / 3
# A rise of fewer degrees counts as this many, so that a case with no heating has a tolerance too.
_LEAST_RISE = 0.1
# How many times to halve every step in the hope that a failing solver then succeeds.
_MOST_FAILURES = 4


@dataclass(frozen=True, kw_only=True)
class Conduction(ForwardModel):
    """A model that is solved on a mesh. A subclass supplies the mesh and the ways to refine it.

    Attributes
    ----------
    scale
        The unit of the temperatures that go in and come out. The solver itself works in kelvin.
    tolerance
        The error allowed in any reading, as a share of the largest rise.
    steps
        The times (s) at which steps begin and end. They are empty until `resolved` chooses them.
    """

    scale: Scale
    tolerance: float
    steps: tuple[float, ...] = ()
    # This holds the solver's `Network` once it is built. A list can be filled in a frozen class.
    _constants: list = field(default_factory=list, init=False, compare=False, repr=False)

    @property
    @abstractmethod
    def parts(self) -> tuple[Sequence[Material], Sequence[Face]]:
        """Every material, and every face."""

    @property
    @abstractmethod
    def nodes(self) -> int:
        """How many nodes the mesh has."""

    @abstractmethod
    def lay_out(self, assembly: Assembly, place: Any) -> tuple[Any, np.ndarray, np.ndarray]:
        """Add the mesh's materials, contacts and faces to `assembly`.

        Returns the position of each reading at `place`, then the `positions` and the `stencils` of
        the nodes, as `layout.Network` describes them.
        """

    @abstractmethod
    def on_finer_mesh(self) -> Self:
        """The same model with every spacing of its mesh halved."""

    @abstractmethod
    def meshes_to_try(self) -> Iterator[Self]:
        """The same model with each small change to its mesh that might lower the error."""

    def with_finer_steps(self) -> Self:
        """The same model with every step halved."""
        return self._with_steps(_halved(np.array(self.steps), np.arange(len(self.steps) - 1)))

    def halved(self) -> Self:
        """The same model with every spacing and every step halved."""
        return self.on_finer_mesh().with_finer_steps()

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.physics import kernel
        from thermal_pymc.tensors.ops import SolverOp

        rows, net = self._rows(inputs, place, time, pt)
        return self.scale.from_kelvin(SolverOp(kernel.temperatures, kernel.adjoint)(rows, *net))

    def resolved(self, cases: Sequence[Case]) -> Self:
        """The model with steps and a mesh that each use half of the tolerance on `cases`."""
        end = max(max(case.time.max() for case in cases), 1e-9)
        model = self._with_steps(self._first_steps(end))
        # The steps that are needed depend on the mesh, and the reverse. So a loose first pass finds
        # roughly the right ones cheaply, and a second pass meets the tolerance.
        for share in (5.0, 0.5):
            model = model._with_enough_steps(cases, share)._with_enough_nodes(cases, share)
        return model

    def fine_times(self, place: float, end: float) -> np.ndarray:
        """Each step in six parts, which leaves 1/36 of what a chord across it would miss."""
        steps = np.array(self.steps)
        sixths = np.arange(6 * (len(steps) - 1) + 1) / 6
        return np.interp(sixths, np.arange(len(steps)), steps)

    def discretisation_error(self, case: Case) -> float:
        """Richardson's estimate of the largest error in any reading, in degrees."""
        finer = self.halved()
        solved = [model.evaluate(case.inputs, case.place, case.time) for model in (self, finer)]
        return RICHARDSON * float(np.abs(solved[0] - solved[1]).max())

    def relative_error(self, cases: Sequence[Case]) -> float:
        """The same over several `cases`, as a share of each one's largest rise."""
        return RICHARDSON * self.tolerance * self._gap(cases, self.halved()._solved(cases))

    def states(self, inputs: Mapping[str, float]) -> np.ndarray:
        """Temperatures (K) as states × nodes, or an empty array if the solver fails.

        The first state is the start. Each step adds two: that of its first stage, and its end.
        """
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
        """The kernel's arguments: a `layout.Row` for each solve, and the `layout.Network`.

        `library` is NumPy for numbers, or `pytensor.tensor` for a graph.
        """
        if not self.steps:
            raise InputError("this model has no mesh yet; take it from tp.forward_model(study)")
        values = Values({name: inputs[name] for name in self.inputs}, library, [place, time])
        assembly = Assembly(values, self.scale, self.steps, order_for(*self.parts), self.nodes)
        positions, *mesh = self.lay_out(assembly, place)
        if not self._constants:
            self._constants.append(assembly.constants(*mesh))
        pieces, net = assembly.pieces(values("initial")), self._constants[0]
        # Adding zeros gives every reading both a position and a time, where several share one.
        zeros = library.zeros_like(place + time, dtype="float64")
        return values.joined([*pieces, positions + zeros, time + zeros]), net

    def _with_steps(self, steps: np.ndarray) -> Self:
        return replace(self, steps=tuple(steps.tolist()))

    def _first_steps(self, end: float) -> np.ndarray:
        """A few steps that crowd the start, since a heated face rises as √t, and meet each jump."""
        materials, faces = self.parts
        steps = end * np.linspace(0, 1, 7) ** 2
        for history in histories_of(*materials, *faces):
            times = np.array(history.times)
            jumps = times[1:][np.diff(times) == 0]  # A history jumps where it repeats a time.
            steps = np.union1d(steps, jumps[(jumps > 0) & (jumps < end)])
        # Two times that differ only by rounding would make a step of almost no length.
        is_distinct = np.diff(steps, prepend=-end) > 1e-9 * end
        return _balanced(steps[is_distinct])

    def _solved(self, cases: Sequence[Case]) -> list[np.ndarray]:
        """For each case, a vector with the temperature at each of its readings."""
        return [self.evaluate(case.inputs, case.place, case.time)[0] for case in cases]

    def _gap(self, cases: Sequence[Case], better: list[np.ndarray]) -> float:
        """The worst difference from the `better` solutions, in tolerances.

            gap = the largest over the cases of  max |T − T_better| / (tolerance × largest rise)

        It is infinite if any solve has failed.
        """
        gaps = []
        for case, own, best in zip(cases, self._solved(cases), better, strict=True):
            rise = max(np.abs(best - case.inputs["initial"]).max(), _LEAST_RISE)
            gaps.append(np.abs(own - best).max() / rise)
        return float(np.nan_to_num(np.max(gaps), nan=np.inf)) / self.tolerance

    def _with_enough_steps(self, cases: Sequence[Case], share: float) -> Self:
        """Halves the worst fifth of the steps until their error is `share` of the tolerance."""
        model, failures = self, 0
        while len(model.steps) * max(model.nodes, 100) < _MOST_WORK:
            finer = model.with_finer_steps()
            # Quartered steps keep 1/16 of the error, so the gap is 15/16 of it. Hence the 0.9.
            gap = model._gap(cases, finer.with_finer_steps()._solved(cases))
            if gap < 0.9 * share:
                break
            if gap == np.inf:
                failures += 1
                if failures > _MOST_FAILURES:
                    raise InputError(
                        "the solver fails at the nominal inputs; check that k and the heat "
                        "capacity stay positive at every temperature reached, and the flux's sign"
                    )
                model = finer
                continue
            worst_first = np.argsort(-model._blame_by_step(cases))
            worst_fifth = worst_first[: len(worst_first) // 5 + 1]
            model = model._with_steps(_balanced(_halved(np.array(model.steps), worst_fifth)))
        return model

    def _blame_by_step(self, cases: Sequence[Case]) -> np.ndarray:
        """For each step, a rough measure of the error that it leaves in the readings.

            blame = bend × √(length / (length + wait))

        A step errs where the temperatures bend. Like a pulse of heat, that error then fades as 1/√t
        during the wait from the end of the step to the next reading.
        """
        steps = np.array(self.steps)
        starts, ends, lengths = steps[:-1], steps[1:], np.diff(steps)
        bends = np.max([_bends(self.states(case.inputs)) for case in cases], axis=0)
        # With infinity as the last of these, a step that no reading follows gets no blame.
        readings = np.unique(np.concatenate([[np.inf], *(case.time for case in cases)]))
        next_readings = readings[np.searchsorted(readings, starts, "right")]
        waits = np.maximum(next_readings - ends, 0)
        return bends * np.sqrt(lengths / (lengths + waits))

    def _with_enough_nodes(self, cases: Sequence[Case], share: float) -> Self:
        """Changes the mesh a little at a time until its error is `share` of the tolerance."""
        model, seen = self, {self}
        while model.nodes * max(len(self.steps), 100) < _MOST_WORK:
            limit = model._mesh_limit(cases)
            gap = model._gap(cases, limit)
            # An infinite gap is a failed solve, which gives nothing to compare meshes by.
            if gap <= share or gap == np.inf:
                break
            # No mesh is taken twice, so that the search cannot go round in circles.
            untried = [other for other in model.meshes_to_try() if other not in seen]
            model = model._next_mesh(gap, {other: other._gap(cases, limit) for other in untried})
            seen.add(model)
        return model

    def _mesh_limit(self, cases: Sequence[Case]) -> list[np.ndarray]:
        """Richardson's estimate of what `_solved` would give on an infinitely fine mesh."""
        pairs = zip(self.on_finer_mesh()._solved(cases), self._solved(cases), strict=True)
        return [fine + (fine - coarse) / 3 for fine, coarse in pairs]

    def _next_mesh(self, gap: float, gaps: Mapping[Self, float]) -> Self:
        """Which of the meshes in `gaps` to move to, from this one with its `gap`.

        The choice is the one that removes the most error for its cost:

            worth = log(gap / its gap) / (the share of nodes that it adds, taken as at least 5 %)
        """

        def worth(other: Self) -> float:
            added = max(other.nodes / self.nodes, 1.05) - 1
            return np.log(gap / gaps[other]) / added

        if gaps:
            best = max(gaps, key=worth)
            # A mesh that only moves nodes must gain more, or the search would dwell on such moves.
            needed = 0.95 if best.nodes > self.nodes else 0.8
            if gaps[best] < needed * gap:
                return best
        # No one change helps enough. More nodes always do in the end.
        larger = [other for other in gaps if other.nodes > self.nodes]
        return min(larger, key=gaps.__getitem__) if larger else self.on_finer_mesh()


def _bends(states: np.ndarray) -> np.ndarray:
    """For each step, how far its first stage lies off its chord, over the range of temperatures.

    The first stage is a share γ of the way through the step, so at the node where it is largest

        bend = |T_stage − (1 − γ) T_start − γ T_end|
    """
    starts, stages, ends = states[:-1:2], states[1::2], states[2::2]  # Each is steps × nodes.
    off_chord = stages - (1 - GAMMA) * starts - GAMMA * ends
    return np.abs(off_chord).max(1) / max(np.ptp(states), _LEAST_RISE)


def _halved(steps: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The times `steps`, with the middle of each step whose number is in `which`."""
    return np.union1d(steps, (steps[which] + steps[which + 1]) / 2)


def _balanced(steps: np.ndarray) -> np.ndarray:
    """Halves any step over three times its neighbour, which would upset interpolation in time."""
    while True:
        lengths = np.diff(steps)
        before, after = np.r_[np.inf, lengths[:-1]], np.r_[lengths[1:], np.inf]
        # The extra 0.01 keeps rounding from splitting a step of exactly three times.
        too_long = np.flatnonzero(lengths > 3.01 * np.minimum(before, after))
        if not too_long.size:
            return steps
        steps = _halved(steps, too_long)
