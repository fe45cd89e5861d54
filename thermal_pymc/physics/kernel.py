"""Implicit time stepping of a thermal network, and its adjoint.

`layout.py` defines the words and the arrays used here. With T the nodes' temperatures in kelvin,
and φⱼ the value of term j, the network obeys

    dE(T)/dt = F(T, t)

    Eᵢ = Σ weightⱼ φⱼ                    over the stored terms at node i
    Fᵢ = Σ weightⱼ historyⱼ(t) φⱼ        over the source terms at node i
         ∓ Σ conductance (φ_a − φ_b)     over the links whose end a (−) or b (+) is node i

With enthalpy as the stored term and Kirchhoff's integral ∫k dT as the links' term, energy is
conserved whatever the properties do.

The scheme is Alexander's two-stage SDIRK (SIAM J. Numer. Anal. 14, 1977), which is second order and
L-stable. With γ = 1 − 1/√2 and τ = γh, a step of length h from T₀ at time t solves

    E(T₁) − τ F(T₁, t + γh) = E(T₀)
    E(T₂) − τ F(T₂, t + h)  = E(T₀) + κ (E(T₁) − E(T₀)),    κ = (1 − γ) / γ

and ends at T₂. Both stages thus have the form E(T) − τ F(T) = target. A *state* is the temperature
of every node: state 0 is the start, and stage s gives state s + 1, so that even states end steps.

All the compiled code is in this one file, because numba's cache does not notice when a function
that is called from another file changes.
"""

from typing import NamedTuple

import numba
import numpy as np

from thermal_pymc.physics import layout
from thermal_pymc.physics.curves import GAMMA
from thermal_pymc.physics.layout import Network, Row

_KAPPA = (1 - GAMMA) / GAMMA
# Newton's method stops at an update this small (K). The next would be about its square over 100 K.
_SETTLED = 1e-3
_MOST_ITERATIONS = 50

_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_compiled = numba.njit(**_OPTIONS)
# Inner functions allocate nothing, and counting references to their arrays would cost more than
# their work. So would passing the named tuples to the small ones, which are therefore inlined.
_inner = numba.njit(**_OPTIONS, _nrt=False)
_inlined = numba.njit(**_OPTIONS, _nrt=False, forceinline=True)
# Numba checks every signed index for a negative value, so the hottest loops use unsigned ones.
_unsigned = np.uint64


class Workspace(NamedTuple):
    """The network linearised about one state. `_linearise` fills it, and allocates nothing."""

    # For each term, the segment that it lies in. The next search starts from there.
    segment_of: np.ndarray
    # For each term, φ.
    values: np.ndarray
    # For each term, dφ/dT.
    slopes: np.ndarray
    # For each node, E.
    energy: np.ndarray
    # For each node, the heat capacity C = dE/dT.
    capacity: np.ndarray
    # For each node, τ F.
    inflow: np.ndarray
    # The matrix J = diag(C) − τ ∂F/∂T, stored as `layout.band_index` says.
    band: np.ndarray


class Cotangents(NamedTuple):
    """The derivatives of the adjoint's scalar with respect to what one state evaluates."""

    # For each node, with respect to E.
    energy: np.ndarray
    # For each node, with respect to F.
    inflow: np.ndarray
    # For each term, with respect to φ.
    terms: np.ndarray


@_compiled
def temperatures(rows: np.ndarray, *net: np.ndarray) -> np.ndarray:
    """The readings (K) of each solve, as solves × readings. A failed solve gives NaN.

    Each of `rows` is a flat `Row`, and `net` holds the fields of a `Network`.
    """
    network = Network(*net)
    readings_start = network.sizes[layout.HISTORIES_END]
    count = (rows.shape[1] - readings_start) // 2
    out = np.full((len(rows), count), np.nan)
    for n in range(len(rows)):
        readings = rows[n, readings_start:]
        times = readings[count:]
        states = march(rows[n], times.max(), network)
        if len(states):
            no_pulls = states[:0]
            _read(states, readings, network, out[n], no_pulls)
    return out


@_compiled
def march(row: np.ndarray, until: float, net: tuple) -> np.ndarray:
    """Every state of one solve, as (1 + stages) × nodes. It is empty if the solve fails.

    The solve runs two steps past the time `until`, if the network has them, and for at least three
    steps, because a reading is interpolated between the ends of four.
    """
    network = Network(*net)
    parts, work = _unpack(row, network), _workspace(network)
    steps, nodes = network.steps, len(network.melting_curves)
    steps_wanted = max(int(np.searchsorted(steps, until)) + 2, 3)
    stages = 2 * min(steps_wanted, len(steps) - 1)
    initial = row[0]
    states = np.full((stages + 1, nodes), initial)
    failure = states[:0]
    if not np.isfinite(row.sum()) or not _linearise(states[0], 0, 1.0, parts, network, work):
        return failure

    energy, capacity = work.energy, work.capacity
    target, step_start, update = energy.copy(), energy.copy(), np.empty(nodes)
    for stage in range(stages):
        tau = _tau(steps, stage)
        _guess(states, stage, tau, network)
        if not _newton(states[stage + 1], stage, tau, target, update, parts, network, work):
            return failure
        for i in range(nodes):
            # The energy was evaluated before Newton's last update, so it is brought up to date.
            reached = energy[i] + capacity[i] * update[i]
            if _ends_step(stage):
                target[i] = step_start[i] = reached
            else:
                target[i] = step_start[i] + _KAPPA * (reached - step_start[i])
    return states


@_compiled
def adjoint(rows: np.ndarray, *net: np.ndarray) -> np.ndarray:
    """The gradient of L = Σ cotangent × reading with respect to the rows of `temperatures`.

    Here each row also ends with a cotangent for each reading. The result has the shape of the rows
    without those. It is NaN for a failed solve, and it takes the readings' times as fixed.
    """
    network = Network(*net)
    count = (rows.shape[1] - network.sizes[layout.HISTORIES_END]) // 3
    work = _workspace(network)
    out = np.zeros((len(rows), rows.shape[1] - count))
    for n in range(len(rows)):
        parts, gradient = _unpack(rows[n], network), _unpack(out[n], network)
        times = parts.readings[count : 2 * count]
        states = march(rows[n], times.max(), network)
        if not len(states):
            out[n] = np.nan
            continue
        pulls = np.zeros_like(states)
        by_position = gradient.readings[:count]
        _read(states, parts.readings, network, by_position, pulls)
        out[n, 0] = _march_back(states, pulls, parts, gradient, network, work)
    return out


# Setting up


@_compiled
def _unpack(row: np.ndarray, network: Network) -> Row:
    """Views of a flat row's parts, so that writing to them writes to the row."""
    sizes = network.sizes
    return Row(
        weights=row[1 : sizes[layout.WEIGHTS_END]],
        conductances=row[sizes[layout.WEIGHTS_END] : sizes[layout.CONDUCTANCES_END]],
        shifts=row[sizes[layout.CONDUCTANCES_END] : sizes[layout.SHIFTS_END]],
        coefficients=row[sizes[layout.SHIFTS_END] : sizes[layout.COEFFICIENTS_END]],
        histories=row[sizes[layout.COEFFICIENTS_END] : sizes[layout.HISTORIES_END]],
        readings=row[sizes[layout.HISTORIES_END] :],
    )


@_compiled
def _workspace(network: Network) -> Workspace:
    nodes = len(network.melting_curves)
    values, slopes = np.empty((2, len(network.terms)))
    energy, capacity, inflow = np.empty((3, nodes))
    band = np.empty(nodes * (2 * network.sizes[layout.HALF_BAND] + 1))
    segment_of = network.terms[:, layout.TERM_FIRST_SEGMENT].astype(_unsigned)
    return Workspace(segment_of, values, slopes, energy, capacity, inflow, band)


# One stage


@_inlined
def _ends_step(stage: int) -> bool:
    return stage % 2 == 1


@_inlined
def _tau(steps: np.ndarray, stage: int) -> float:
    step = stage // 2
    return GAMMA * (steps[step + 1] - steps[step])


@_inlined
def _guess(states: np.ndarray, stage: int, tau: float, network: Network) -> None:
    """Starts a stage on the line through the last two states, within a tenth of the last.

    A node that can melt stays where it was, since its temperature may be about to stall.
    """
    for i in range(states.shape[1]):
        states[stage + 1, i] = states[stage, i]
    if stage < 2:
        return
    if _ends_step(stage):
        time_ahead, time_behind = _KAPPA * tau, tau
    else:
        step = stage // 2
        previous_length = network.steps[step] - network.steps[step - 1]
        time_ahead, time_behind = tau, (1 - GAMMA) * previous_length
    for i in range(states.shape[1]):
        if network.melting_curves[i] == layout.NEVER_MELTS:
            last = states[stage, i]
            onward = (last - states[stage - 1, i]) * time_ahead / time_behind
            states[stage + 1, i] = last + min(max(onward, -0.1 * last), 0.1 * last)


@_inlined
def _newton(
    state: np.ndarray,
    stage: int,
    tau: float,
    target: np.ndarray,
    update: np.ndarray,
    parts: Row,
    network: Network,
    work: Workspace,
) -> bool:
    """Solves E(T) − τ F(T) = target for `state` in place, and says whether it succeeded.

    Each iteration adds to T the update δ that solves

        J δ = target + τ F(T) − E(T),    J = diag(C) − τ ∂F/∂T

    The last δ is left in `update`. Each of these vectors has an entry for each node.
    """
    for _ in range(_MOST_ITERATIONS):
        is_physical = _linearise(state, stage, tau, parts, network, work)
        for i in range(len(state)):
            update[i] = target[i] + work.inflow[i] - work.energy[i]
        _solve(work.band, network.sizes[layout.HALF_BAND], update)
        largest = total = 0.0
        for i in range(len(state)):
            largest = max(largest, abs(update[i]))
            total += update[i]  # A NaN always reaches the sum, but `max` can drop it.
            # At most halving or doubling keeps a wild update above absolute zero.
            moved = state[i] + min(max(update[i], -0.5 * state[i]), state[i])
            melting_curve = network.melting_curves[i]
            if melting_curve != layout.NEVER_MELTS:
                # Newton's method cycles across a melting point, but not if it stops there first.
                melting_point = parts.shifts[_unsigned(melting_curve)]
                if (moved - melting_point) * (state[i] - melting_point) < 0:
                    moved = melting_point
            state[i] = moved
        if not np.isfinite(total):
            return False
        if largest < _SETTLED:
            return is_physical
    return False


@_inner
def _linearise(
    state: np.ndarray, stage: int, tau: float, parts: Row, network: Network, work: Workspace
) -> bool:
    """Fills `work` at `state`. True if every temperature, capacity and conductance is positive."""
    terms, links, sizes = network.terms, network.links, network.sizes
    values, slopes, inflow, band = work.values, work.slopes, work.inflow, work.band
    half, stages = sizes[layout.HALF_BAND], sizes[layout.STAGES]
    stored_end, sources_end = sizes[layout.STORED_END], sizes[layout.SOURCES_END]
    width = 2 * half + 1

    _evaluate_terms(state, parts, network, work)
    for i in range(len(state)):
        work.energy[i] = work.capacity[i] = inflow[i] = 0.0
    for i in range(len(band)):
        band[i] = 0.0

    for j in range(stored_end):
        node = terms[j, layout.TERM_NODE]
        work.energy[node] += parts.weights[j] * values[j]
        work.capacity[node] += parts.weights[j] * slopes[j]

    for j in range(_unsigned(stored_end), _unsigned(sources_end)):
        node = terms[j, layout.TERM_NODE]
        now = terms[j, layout.TERM_HISTORY] * stages + stage
        weight = tau * parts.weights[j] * parts.histories[_unsigned(now)]
        inflow[node] += weight * values[j]
        band[_unsigned(node * width + half)] -= weight * slopes[j]

    least = np.inf
    for n in range(len(links)):
        term_a, term_b = links[n, layout.LINK_TERM_A], links[n, layout.LINK_TERM_B]
        conductance = tau * parts.conductances[n]
        flow = conductance * (values[term_a] - values[term_b])
        inflow[links[n, layout.LINK_NODE_A]] -= flow
        inflow[links[n, layout.LINK_NODE_B]] += flow
        # The flow rises by `slope_a` for each kelvin at a, and falls by `slope_b` for each at b.
        slope_a, slope_b = conductance * slopes[term_a], conductance * slopes[term_b]
        band[links[n, layout.LINK_AA]] += slope_a
        band[links[n, layout.LINK_AB]] -= slope_b
        band[links[n, layout.LINK_BA]] -= slope_a
        band[links[n, layout.LINK_BB]] += slope_b
        least = min(least, slope_a, slope_b)

    for i in range(len(state)):
        band[_unsigned(i * width + half)] += work.capacity[i]
        least = min(least, work.capacity[i], state[i])
    return least > 0


@_inlined
def _evaluate_terms(state: np.ndarray, parts: Row, network: Network, work: Workspace) -> None:
    """Each term's φ = Σₚ coefficientₚ xᵖ and its slope, where x = T − shift − origin."""
    terms, segments, order = network.terms, network.segments, network.sizes[layout.ORDER]
    for j in range(len(terms)):
        x = state[terms[j, layout.TERM_NODE]] - parts.shifts[terms[j, layout.TERM_CURVE]]
        # Temperatures change little between calls, so the segment is usually the same as before.
        segment = work.segment_of[j]
        while x >= segments[segment, layout.SEGMENT_UPPER]:
            segment += _unsigned(1)
        while x < segments[segment, layout.SEGMENT_LOWER]:
            segment -= _unsigned(1)
        x -= segments[segment, layout.SEGMENT_ORIGIN]
        # Horner's rule gives the value and the slope together.
        first = segment * _unsigned(order)
        value = slope = 0.0
        for power in range(order - 1, -1, -1):
            slope = slope * x + value
            value = value * x + parts.coefficients[first + _unsigned(power)]
        work.segment_of[j], work.values[j], work.slopes[j] = segment, value, slope


# Banded matrices. Entry (i, j) lies at band[i × (2 half + 1) + half + j − i].


@_inner
def _solve(band: np.ndarray, half: int, x: np.ndarray) -> None:
    """Replaces `x` by J⁻¹x through Gaussian elimination, which overwrites `band`.

    Conduction makes each column's diagonal entry dominant, so no rows need to be swapped.
    """
    if half == 1:
        _solve_tridiagonal(band, x)
        return
    size, width = len(x), 2 * half + 1
    for i in range(size):
        reach, diagonal = min(half, size - 1 - i), i * width + half
        # The diagonal keeps the pivot's inverse, which saves a division on the way back.
        band[diagonal] = inverse = 1 / band[diagonal]
        for down in range(1, reach + 1):
            below = diagonal + down * (width - 1)
            factor = band[_unsigned(below)] * inverse
            x[_unsigned(i + down)] -= factor * x[i]
            for j in range(1, reach + 1):
                band[_unsigned(below + j)] -= factor * band[_unsigned(diagonal + j)]
    for i in range(size - 1, -1, -1):
        reach, diagonal = min(half, size - 1 - i), i * width + half
        value = x[i]
        for j in range(1, reach + 1):
            value -= band[_unsigned(diagonal + j)] * x[_unsigned(i + j)]
        x[i] = value * band[diagonal]


@_inlined
def _solve_tridiagonal(band: np.ndarray, x: np.ndarray) -> None:
    """Thomas's algorithm: the same elimination without inner loops, for one-dimensional meshes."""
    size = len(x)
    pivot, value = band[1], x[0]
    for i in range(1, size):
        diagonal = 3 * i + 1
        left, above, previous_diagonal = diagonal - 1, diagonal - 2, diagonal - 3
        band[previous_diagonal] = inverse = 1 / pivot
        pivot = band[diagonal] - band[left] * band[above] * inverse
        x[i] = value = x[i] - band[left] * inverse * value
    x[size - 1] = value = value / pivot
    for i in range(size - 2, -1, -1):
        inverse, right = band[3 * i + 1], 3 * i + 2
        x[i] = value = x[i] * inverse - band[right] * inverse * value


@_inner
def _transpose(band: np.ndarray, half: int, size: int) -> None:
    width = 2 * half + 1
    for i in range(size):
        for offset in range(1, min(half, size - 1 - i) + 1):
            above, below = i * width + half + offset, (i + offset) * width + half - offset
            band[above], band[below] = band[below], band[above]


# Readings


@_compiled
def _read(
    states: np.ndarray, readings: np.ndarray, network: Network, out: np.ndarray, pulls: np.ndarray
) -> None:
    """Interpolates each reading by cubics, across four nodes and along the ends of four steps.

        reading = Σₛ Σⱼ alongₛ acrossⱼ T[end s, node j]

    If `pulls` is empty, `out` gets the readings, with NaN for any after the last step. Otherwise
    this is the adjoint: `out` gets ∂L/∂position for each reading, and ∂L/∂T is added to `pulls`,
    which has the shape of `states`.
    """
    steps, positions, stencils = network.steps, network.positions, network.stencils
    is_adjoint = len(pulls) > 0
    count, ends = len(out), len(states) // 2 + 1
    across, across_slopes, along, along_slopes = np.empty((4, 4))
    node_weights = across_slopes if is_adjoint else across
    # A sensor's readings usually come together and in order of time. So its trace, the value at the
    # end of each step, is kept until the position changes, and each search starts from the last.
    trace = np.empty(ends)
    position, first_node, step = np.nan, 0, 0
    for r in range(count):
        if readings[r] != position:
            position = readings[r]
            first_node = stencils[min(np.searchsorted(positions, position), len(stencils) - 1)]
            _cubic(position, positions, first_node, across, across_slopes)
            for s in range(ends):
                trace[s] = 0.0
                for j in range(4):
                    trace[s] += node_weights[j] * states[2 * s, first_node + j]

        time = max(readings[count + r], 0.0)
        while step < ends - 2 and time > steps[step + 1]:
            step += 1
        while time < steps[step]:
            step -= 1
        first_end = min(network.step_stencils[step], ends - 4)
        _cubic(time, steps, first_end, along, along_slopes)
        is_reached = time <= steps[ends - 1] * (1 + 1e-9)
        total = 0.0 if is_reached else np.nan
        for s in range(4):
            total += along[s] * trace[first_end + s]
        out[r] = total

        if is_adjoint:
            cotangent = readings[2 * count + r]
            out[r] *= cotangent
            for s in range(4):
                for j in range(4):
                    pulls[2 * (first_end + s), first_node + j] += cotangent * along[s] * across[j]


@_inner
def _cubic(x: float, at: np.ndarray, first: int, weights: np.ndarray, slopes: np.ndarray) -> None:
    """Lagrange's weights at `x` on the points `at[first : first + 4]`, and their derivatives."""
    for i in range(4):
        own = at[first + i]
        a, b, c = at[first + (i + 1) % 4], at[first + (i + 2) % 4], at[first + (i + 3) % 4]
        scale = 1 / ((own - a) * (own - b) * (own - c))
        weights[i] = (x - a) * (x - b) * (x - c) * scale
        slopes[i] = ((x - a) * (x - b) + (x - c) * (2 * x - a - b)) * scale


# The adjoint


@_compiled
def _march_back(
    states: np.ndarray,
    pulls: np.ndarray,
    parts: Row,
    gradient: Row,
    network: Network,
    work: Workspace,
) -> float:
    """Adds ∂L/∂row to `gradient`, and returns ∂L/∂(initial temperature). It overwrites `pulls`.

    `pulls[s]` is pₛ, the derivative of L with respect to state s through the readings alone. Each
    state but the first solves E − τ F = target, and has a multiplier λₛ = ∂L/∂target. Its energy
    enters the next targets, which are worth μₛ. From the last state back, with λ = 0 beyond it,

        μₛ = κ λₛ₊₁                     within a step (s is odd)
        μₛ = λₛ₊₁ + (1 − κ) λₛ₊₂        at the start of a step (s is even)
        Jₛᵀ λₛ = pₛ + Cₛ μₛ

    Each is a vector over the nodes. For any entry θ of the row, and with λ₀ = 0,

        ∂L/∂θ = Σₛ (μₛ − λₛ) · ∂Eₛ/∂θ + τ λₛ · ∂Fₛ/∂θ

    The first state is the initial temperature at every node, so that has the sum of p₀ + C₀ μ₀.
    """
    nodes, half = states.shape[1], network.sizes[layout.HALF_BAND]
    one_later, two_later, of_energy, of_inflow = np.zeros((4, nodes))  # The first two are λ.
    cotangents = Cotangents(of_energy, of_inflow, np.empty(len(network.terms)))
    band, capacity = work.band, work.capacity
    of_initial = 0.0
    for s in range(len(states) - 1, -1, -1):
        stage = max(s - 1, 0)
        tau = _tau(network.steps, stage)
        _linearise(states[s], stage, tau, parts, network, work)

        multiplier = pulls[s]  # It holds p, then p + C μ, and then λ.
        for i in range(nodes):
            if s % 2:
                of_energy[i] = _KAPPA * one_later[i]
            else:
                of_energy[i] = one_later[i] + (1 - _KAPPA) * two_later[i]
            multiplier[i] += capacity[i] * of_energy[i]
        if s > 0:
            _transpose(band, half, nodes)
            _solve(band, half, multiplier)
        else:
            of_initial = multiplier.sum()
            multiplier[:] = 0.0

        for i in range(nodes):
            of_energy[i] -= multiplier[i]
            of_inflow[i] = tau * multiplier[i]
            two_later[i], one_later[i] = one_later[i], multiplier[i]
        _pull_back(states[s], stage, cotangents, parts, gradient, network, work)
    return of_initial


@_inner
def _pull_back(
    state: np.ndarray,
    stage: int,
    cotangents: Cotangents,
    parts: Row,
    gradient: Row,
    network: Network,
    work: Workspace,
) -> None:
    """Adds one state's share to `gradient`, given the cotangents of its E and F.

    This is `_linearise` in reverse. The sums that make E and F give the gradient of their factors
    and the cotangent of each term, which then gives that of the curves' shifts and coefficients.
    """
    terms, links, sizes, values = network.terms, network.links, network.sizes, work.values
    order, stages = sizes[layout.ORDER], sizes[layout.STAGES]
    stored_end, sources_end = sizes[layout.STORED_END], sizes[layout.SOURCES_END]

    for j in range(stored_end):
        pull = cotangents.energy[terms[j, layout.TERM_NODE]]
        gradient.weights[j] += pull * values[j]
        cotangents.terms[j] = pull * parts.weights[j]

    for j in range(_unsigned(stored_end), _unsigned(sources_end)):
        pull = cotangents.inflow[terms[j, layout.TERM_NODE]]
        now = terms[j, layout.TERM_HISTORY] * stages + stage
        gradient.weights[j] += pull * values[j] * parts.histories[now]
        gradient.histories[now] += pull * values[j] * parts.weights[j]
        cotangents.terms[j] = pull * parts.weights[j] * parts.histories[now]

    # Several links can share a term, so these cotangents are sums.
    for j in range(sources_end, len(terms)):
        cotangents.terms[j] = 0.0
    for n in range(len(links)):
        term_a, term_b = links[n, layout.LINK_TERM_A], links[n, layout.LINK_TERM_B]
        node_a, node_b = links[n, layout.LINK_NODE_A], links[n, layout.LINK_NODE_B]
        pull = cotangents.inflow[node_b] - cotangents.inflow[node_a]
        gradient.conductances[n] += pull * (values[term_a] - values[term_b])
        cotangents.terms[term_a] += pull * parts.conductances[n]
        cotangents.terms[term_b] -= pull * parts.conductances[n]

    # With φ = Σₚ coefficientₚ xᵖ, ∂φ/∂shift = −dφ/dT and ∂φ/∂coefficientₚ = xᵖ.
    for j in range(len(terms)):
        pull, segment = cotangents.terms[j], work.segment_of[j]
        node, curve = terms[j, layout.TERM_NODE], terms[j, layout.TERM_CURVE]
        gradient.shifts[curve] -= pull * work.slopes[j]
        x = state[node] - parts.shifts[curve] - network.segments[segment, layout.SEGMENT_ORIGIN]
        first = segment * _unsigned(order)
        for power in range(order):
            gradient.coefficients[first + _unsigned(power)] += pull
            pull *= x
