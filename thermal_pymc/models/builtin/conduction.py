"""What the numerical models share: solving, and choosing a mesh and steps for a tolerance.

The solver in `physics/kernel.py` is second order in both space and time. A solution u(h) with
spacings h is therefore about u + C h², and comparing it with u(h/2) gives Richardson's estimates

    u        ≈ u(h/2) + (u(h/2) − u(h)) / 3
    u(h) − u ≈ 4/3 (u(h) − u(h/2))

That holds only once both solutions see all that happens. Two sets of steps that stride over the
same spike agree with each other, and so do two meshes that are both too coarse to feel it. The
solution that a model is checked against, its `reference`, therefore also ends a step at every
corner of every history, and has very thin volumes wherever a pulse can enter a layer.

`Conduction.resolved` starts coarse, and refines the steps and the mesh in turn until the estimated
error is small enough, at the readings and between them. They then stay fixed, so that the
temperatures do not jump as a sampler moves the inputs.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thermal_pymc.errors import InputError
from thermal_pymc.models.builtin.blame import steps_to_cut
from thermal_pymc.models.builtin.checks import Checks, Target
from thermal_pymc.models.interface import Case, ForwardModel
from thermal_pymc.physics import steps as stepping
from thermal_pymc.physics.assembly import Assembly, order_for
from thermal_pymc.physics.curves import Values
from thermal_pymc.physics.description import Face, History, Material, Scale, histories_of
from thermal_pymc.physics.features import Features, features_of

# Refining stops at this many nodes × steps, and more for each corner of a history, up to a limit.
# An error that is still too large is then reported.
_USUAL_WORK, _WORK_FOR_A_CORNER, _MOST_WORK = 400_000, 4000, 4_000_000
# A second-order error is this many times the change that halving every spacing makes.
RICHARDSON = 4 / 3
# The shares of the tolerance that the steps, and the mesh, may each use in successive attempts.
_SHARES = (0.5, 0.45, 0.4, 0.3)
# The estimate of an error is not exact itself, so it must be under this share of the tolerance.
_SAFE_SHARE = 0.9
# Beyond this many nodes × steps, suiting inputs that the data may rule out would slow a sampler.
# Such a model is refined for them only if a history makes it err by this many tolerances.
_SLOW_WORK, _SLOW_SLACK = 10_000, 3.0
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
    keeps_early_peaks
        Whether the tolerance holds at a peak that comes before the first reading, even if no load
        changes with time. A battery's first flash needs twice the nodes that its readings do.
    """

    scale: Scale
    tolerance: float
    steps: tuple[float, ...] = ()
    keeps_early_peaks: bool = False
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

    def leaner_meshes(self) -> Iterator[Self]:
        """The same model on each mesh with fewer nodes that might do as well."""
        return iter(())

    def with_fine_faces(self) -> Self:
        """The same model with a mesh that feels even a brief load, where it enters a layer."""
        return self

    def with_finer_steps(self) -> Self:
        """The same model with every step halved."""
        return self._with_steps(stepping.halved(np.array(self.steps)))

    @cached_property
    def reference(self) -> Self:
        """A model at least twice as fine, which misses nothing that the histories do.

        This one's error is about `RICHARDSON` times their difference. A long record makes it slow,
        since it takes a step for every sample.
        """
        return self.on_finer_mesh().with_fine_faces()._through_corners(parts=2)

    def temperature(self, inputs: Mapping[str, Any], place: Any, time: Any) -> Any:
        import pytensor.tensor as pt

        from thermal_pymc.physics import kernel
        from thermal_pymc.tensors.ops import SolverOp

        rows, net = self._rows(inputs, place, time, pt)
        return self.scale.from_kelvin(SolverOp(kernel.temperatures, kernel.adjoint)(rows, *net))

    def resolved(self, cases: Sequence[Case], spread: Sequence[Case] = ()) -> Self:
        """The model with steps and a mesh that keep its tolerance.

        Parameters
        ----------
        cases
            The tolerance is kept at their places, at their readings and between them.
        spread
            Further cases, which shape the mesh only if it would otherwise miss the tolerance on
            them. Any at which the solver fails is passed over.
        """
        end = max(max(case.time.max() for case in (*cases, *spread)), 1e-9)
        model = self._with_steps(stepping.first_steps(features_of(self._histories, end), end))
        if len(model.features.corners):
            # A mesh that is far too coarse for a pulse rings, and the steps would follow that.
            model = model._with_enough_nodes(cases, 5.0)
        # The steps that are needed depend on the mesh, and the reverse. So a loose first pass finds
        # roughly the right ones cheaply.
        model = model._with_enough_steps(cases, 5.0)._with_enough_nodes(cases, 5.0)
        shaping, others = list(cases), list(spread)
        for share in _SHARES:
            model = model._with_enough_steps(shaping, share)
            if not np.isin(model.features.corners, model.steps).all():
                model = model._with_enough_steps(shaping, share, at_every_corner=True)
            model = model._with_enough_nodes(shaping, share)
            if (missed := model._most_missed(others)) is not None:
                shaping.append(others.pop(missed))
            elif not _SAFE_SHARE * self.tolerance < model.relative_error(shaping) < np.inf:
                break
        return model

    def fine_times(self, place: float, end: float) -> np.ndarray:
        """Each step in six parts, which leaves 1/36 of what a chord across it would miss."""
        steps = np.array(self.steps)
        sixths = np.arange(6 * (len(steps) - 1) + 1) / 6
        return np.interp(sixths, np.arange(len(steps)), steps)

    def discretisation_error(self, case: Case) -> float:
        """Richardson's estimate of the largest error in any reading, in degrees."""
        own, better = (
            m.evaluate(case.inputs, case.place, case.time) for m in (self, self.reference)
        )
        return RICHARDSON * float(np.abs(own - better).max())

    def relative_error(self, cases: Sequence[Case]) -> float:
        """The same at and between the readings of `cases`, as a share of each one's largest rise.

        It is infinite if any solve fails.
        """
        return RICHARDSON * self._worst(self.reference._targets(cases))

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
        positions, node_positions, stencils = self.lay_out(assembly, place)
        if not self._constants:
            step_stencils = stepping.stencils_of(np.array(self.steps), self.features.jumps)
            self._constants.append(assembly.constants(node_positions, stencils, step_stencils))
        pieces, net = assembly.pieces(values("initial")), self._constants[0]
        # Adding zeros gives every reading both a position and a time, where several share one.
        zeros = library.zeros_like(place + time, dtype="float64")
        return values.joined([*pieces, positions + zeros, time + zeros]), net

    def _with_steps(self, steps: np.ndarray) -> Self:
        return replace(self, steps=tuple(steps.tolist()))

    def _through_corners(self, parts: int) -> Self:
        steps = stepping.through_corners(np.array(self.steps), parts, self.features)
        return self._with_steps(steps)

    @property
    def _histories(self) -> Iterator[History]:
        materials, faces = self.parts
        return histories_of(*materials, *faces)

    @cached_property
    def features(self) -> Features:
        """Where the histories kink or jump, within the span of the steps."""
        return features_of(self._histories, self.steps[-1])

    @property
    def _most_work(self) -> int:
        return min(_USUAL_WORK + _WORK_FOR_A_CORNER * len(self.features.corners), _MOST_WORK)

    def _checks(self, case: Case, of_steps_alone: bool = False) -> Checks:
        """At the readings, and at the end of each of this model's steps.

        Under steady loads the mesh answers only for the readings and the extremes. To follow a
        melting front past a sensor, when nothing is read, can take fifteen times the nodes.
        """
        times, is_steady = np.array(self.steps), not len(self.features.corners)
        if is_steady and not self.keeps_early_peaks:
            times = times[times >= np.min(case.time, where=case.time > 0, initial=np.inf)]
        return Checks(case, self.features, times, extremes_only=is_steady and not of_steps_alone)

    def _targets(self, cases: Sequence[Case], of_steps_alone: bool = False) -> list[Target]:
        """This model's solutions, for others to match."""
        checks = (self._checks(case, of_steps_alone) for case in cases)
        return [each.target(each.solved(self)) for each in checks]

    def _worst(self, targets: Sequence[Target]) -> float:
        """The largest error, as a share of the rise. It is infinite if any solve has failed."""
        return max(target.worst(target.checks.solved(self)) for target in targets)

    def _most_missed(self, spread: Sequence[Case]) -> int | None:
        """The index of the case on which the model errs most, if that is worth a finer one."""
        is_slow = self.nodes * len(self.steps) > _SLOW_WORK
        if is_slow and not len(self.features.corners):
            return None
        errors = np.nan_to_num([self.relative_error([case]) for case in spread], posinf=0.0)
        allowed = self.tolerance * (_SLOW_SLACK if is_slow else 1)
        return int(errors.argmax()) if errors.max(initial=0) > allowed else None

    def _with_enough_steps(
        self, cases: Sequence[Case], share: float, at_every_corner: bool = False
    ) -> Self:
        """Cuts the steps that are most to blame until their error is `share` of the tolerance.

        They are held against steps a quarter as long. Only if those also end `at_every_corner` can
        no feature hide from both, but that is slow for a long record, so it is left until last.
        """
        # Quartered steps keep 1/16 of the error, so the difference is 15/16 of it. Hence the 0.9.
        allowed = 0.9 * share * self.tolerance
        model, failures = self.with_fine_faces(), 0
        while len(model.steps) * max(self.nodes, 100) < self._most_work:
            if at_every_corner:
                better = model._through_corners(parts=4)
            else:
                better = model.with_finer_steps().with_finer_steps()
            targets = better._targets(cases, of_steps_alone=True)
            errors = [target.errors(target.checks.solved(model)) for target in targets]
            if not all(np.isfinite(each).all() for each in errors):
                failures += 1
                if failures > _MOST_FAILURES:
                    raise InputError(
                        "the solver fails at the nominal inputs; check that k and the heat "
                        "capacity stay positive at every temperature reached, and the flux's sign"
                    )
                model = model.with_finer_steps()
                continue
            steps = np.array(model.steps)
            guilty = [
                steps_to_cut(steps, target, each, allowed, model.states)
                for target, each in zip(targets, errors, strict=True)
            ]
            finer = stepping.split(steps, np.concatenate(guilty), self.features)
            if len(finer) == len(steps):
                break
            model = model._with_steps(finer)
        return replace(self, steps=model.steps)

    def _with_enough_nodes(self, cases: Sequence[Case], share: float) -> Self:
        """Changes the mesh a little at a time until its error is `share` of the tolerance."""
        checks = [self._checks(case) for case in cases]
        model, seen = self, {self}
        while model.nodes * max(len(self.steps), 100) < self._most_work:
            limits = [each.target(model._mesh_limit(each)) for each in checks]
            gap = model._worst(limits)
            # An infinite gap is a failed solve, which gives nothing to compare meshes by.
            if gap == np.inf:
                break
            if gap <= share * self.tolerance:
                return model._leanest(limits, share * self.tolerance)
            # No mesh is taken twice, so that the search cannot go round in circles.
            untried = [other for other in model.meshes_to_try() if other not in seen]
            model = model._next_mesh(gap, {other: other._worst(limits) for other in untried})
            seen.add(model)
        return model

    def _leanest(self, limits: Sequence[Target], allowed: float) -> Self:
        """Gives nodes back, for as long as the error stays within what is `allowed`."""
        gaps = {other: other._worst(limits) for other in self.leaner_meshes()}
        best = min(gaps, key=gaps.__getitem__, default=None)
        return self if best is None or gaps[best] > allowed else best._leanest(limits, allowed)

    def _mesh_limit(self, checks: Checks) -> np.ndarray:
        """Richardson's estimate of what an infinitely fine mesh would give."""
        fine, coarse = checks.solved(self.on_finer_mesh().with_fine_faces()), checks.solved(self)
        return fine + (fine - coarse) / 3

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
