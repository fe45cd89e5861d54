"""Implicit time stepping of a thermal network, and its adjoint.

A *term* is a piecewise polynomial of one node's temperature. A node's energy and its sources are
weighted terms, and a link's flow is a conductance times the difference of two. With enthalpy and
Kirchhoff's integral as terms, energy is conserved whatever the properties do.

The scheme is Alexander's two-stage SDIRK (SIAM J. Numer. Anal. 14, 1977): second order, L-stable.
`assembly.py` lays out the arrays. Temperatures are kelvin.
"""

import numba
import numpy as np

from thermal_pymc.physics.curves import GAMMA

_CARRY = (1 - GAMMA) / GAMMA
_SETTLED = 1e-3  # kelvin. Newton's next update would be about its square over 100 K.
_MOST_ITERATIONS = 50
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_compiled = numba.njit(**_OPTIONS)
# These allocate nothing, and counting references to their arrays would cost more than their work.
_inner = numba.njit(**_OPTIONS, _nrt=False)


@_compiled
def _unpack(row: np.ndarray, net: tuple) -> tuple:
    """Weights, conductances, shifts, coefficients, histories, and what follows them."""
    a, b, c, d, e = net[0][5], net[0][6], net[0][7], net[0][8], net[0][9]
    return row[1:a], row[a:b], row[b:c], row[c:d], row[d:e], row[e:]


@_inner
def _linearise(
    state: np.ndarray, stage: int, tau: float, raw: tuple, net: tuple, work: tuple
) -> bool:
    """Energy, capacity, τ × inflow, and the matrix capacity − τ ∂inflow. False if unphysical."""
    sizes, terms, links, knots = net[:4]
    weights, conductances, shifts, coefficients, histories, _ = raw
    segments, values, slopes, energy, capacity, inflow, band = work
    half, stored, sourced, order, stages = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    for j in range(len(terms)):
        x, segment = state[terms[j, 0]] - shifts[terms[j, 1]], segments[j]
        while x >= knots[segment, 1]:
            segment += np.uint64(1)
        while x < knots[segment, 0]:
            segment -= np.uint64(1)
        x -= knots[segment, 2]
        value, slope, first = 0.0, 0.0, segment * np.uint64(order)
        for power in range(order - 1, -1, -1):
            slope = slope * x + value
            value = value * x + coefficients[first + np.uint64(power)]
        segments[j], values[j], slopes[j] = segment, value, slope
    for i in range(len(state)):
        energy[i] = capacity[i] = inflow[i] = 0.0
    for i in range(len(band)):
        band[i] = 0.0
    for j in range(stored):
        energy[terms[j, 0]] += weights[j] * values[j]
        capacity[terms[j, 0]] += weights[j] * slopes[j]
    for j in range(stored, sourced):
        node, weight = terms[j, 0], tau * weights[j] * histories[terms[j, 2] * stages + stage]
        inflow[node] += weight * values[j]
        band[node * (2 * half + 1) + half] -= weight * slopes[j]
    least = np.inf
    for n in range(len(links)):
        a, b, conductance = links[n, 0], links[n, 1], tau * conductances[n]
        flow = conductance * (values[a] - values[b])
        inflow[links[n, 2]] -= flow
        inflow[links[n, 3]] += flow
        of_a, of_b = conductance * slopes[a], conductance * slopes[b]
        band[links[n, 4]] += of_a
        band[links[n, 5]] -= of_b
        band[links[n, 6]] -= of_a
        band[links[n, 7]] += of_b
        least = min(least, of_a, of_b)
    for i in range(len(state)):
        band[i * (2 * half + 1) + half] += capacity[i]
        least = min(least, capacity[i], state[i])
    return least > 0


@_inner
def _solve(band: np.ndarray, half: int, x: np.ndarray, transposed: bool) -> None:
    """Gaussian elimination in place. Conduction's columns are dominant, so it needs no pivots."""
    size, width = len(x), 2 * half + 1
    if transposed:
        for i in range(size):
            for d in range(1, min(half, size - 1 - i) + 1):
                above, below = i * width + half + d, (i + d) * width + half - d
                band[above], band[below] = band[below], band[above]
    if half == 1:
        pivot, value = band[1], x[0]
        for i in range(1, size):
            band[3 * i - 2] = inverse = 1 / pivot
            pivot = band[3 * i + 1] - band[3 * i] * band[3 * i - 1] * inverse
            x[i] = value = x[i] - band[3 * i] * inverse * value
        x[size - 1] = value = value / pivot
        for i in range(size - 2, -1, -1):
            x[i] = value = x[i] * band[3 * i + 1] - band[3 * i + 2] * band[3 * i + 1] * value
        return
    for i in range(size):
        reach, centre = min(half, size - 1 - i), i * width + half
        band[centre] = inverse = 1 / band[centre]
        for d in range(1, reach + 1):
            start = centre + d * (width - 1)
            factor = band[start] * inverse
            x[i + d] -= factor * x[i]
            for j in range(1, reach + 1):
                band[np.uint64(start + j)] -= factor * band[np.uint64(centre + j)]
    for i in range(size - 1, -1, -1):
        value, centre = x[i], i * width + half
        for j in range(1, min(half, size - 1 - i) + 1):
            value -= band[np.uint64(centre + j)] * x[np.uint64(i + j)]
        x[i] = value * band[centre]


@_compiled
def _workspace(net: tuple) -> tuple:
    sizes, terms, nodes = net[0], net[1], len(net[4])
    each, every = np.empty((2, len(terms))), np.empty((3, nodes))
    band = np.empty(nodes * (2 * sizes[0] + 1))
    return terms[:, 3].astype(np.uint64), each[0], each[1], every[0], every[1], every[2], band


@_compiled
def march(row: np.ndarray, until: float, net: tuple) -> np.ndarray:
    """The nodes at the start and after each stage, to two steps past `until`. Empty on failure."""
    melts, steps = net[4], net[5]
    raw, work = _unpack(row, net), _workspace(net)
    _, _, _, energy, capacity, inflow, band = work
    count = min(max(int(np.searchsorted(steps, until)) + 2, 3), len(steps) - 1)
    states = np.full((2 * count + 1, len(melts)), row[0])
    if not np.isfinite(row.sum()) or not _linearise(states[0], 0, 1.0, raw, net, work):
        return states[:0]
    target, start, update = energy.copy(), energy.copy(), np.empty(len(melts))
    for stage in range(2 * count):
        step, state = stage // 2, states[stage + 1]
        tau = GAMMA * (steps[step + 1] - steps[step])
        for i in range(len(state)):
            state[i] = states[stage, i]
            if melts[i] < 0 and stage > 1:
                gap = _CARRY * tau if stage % 2 else tau
                before = tau if stage % 2 else (1 - GAMMA) * (steps[step] - steps[step - 1])
                onward = (state[i] - states[stage - 1, i]) * gap / before
                state[i] += min(max(onward, -0.1 * state[i]), 0.1 * state[i])
        for iteration in range(_MOST_ITERATIONS + 1):
            is_physical = _linearise(state, stage, tau, raw, net, work)
            for i in range(len(state)):
                update[i] = target[i] + inflow[i] - energy[i]
            _solve(band, net[0][0], update, False)
            largest = total = 0.0
            for i in range(len(state)):
                largest, total = max(largest, abs(update[i])), total + update[i]
                moved = state[i] + min(max(update[i], -0.5 * state[i]), state[i])
                # Newton's method cycles across a melting point, but not if it stops there first.
                if melts[i] >= 0 and (moved - raw[2][melts[i]]) * (state[i] - raw[2][melts[i]]) < 0:
                    moved = raw[2][melts[i]]
                state[i] = moved
            if iteration == _MOST_ITERATIONS or not np.isfinite(total):
                return states[:0]
            if largest < _SETTLED:
                break
        if not is_physical:
            return states[:0]
        for i in range(len(state)):
            reached = energy[i] + capacity[i] * update[i]
            if stage % 2:
                target[i] = start[i] = reached
            else:
                target[i] = start[i] + _CARRY * (reached - start[i])
    return states


@_inner
def _cubic(x: float, at: np.ndarray, first: int, weights: np.ndarray, slopes: np.ndarray) -> None:
    """Lagrange's weights on four points from `first`, and their derivatives."""
    for i in range(4):
        a, b, c = at[first + (i + 1) % 4], at[first + (i + 2) % 4], at[first + (i + 3) % 4]
        own = at[first + i]
        scale = 1 / ((own - a) * (own - b) * (own - c))
        weights[i] = (x - a) * (x - b) * (x - c) * scale
        slopes[i] = ((x - a) * (x - b) + (x - c) * (2 * x - a - b)) * scale


@_compiled
def _read(
    states: np.ndarray, probes: np.ndarray, net: tuple, out: np.ndarray, pulls: np.ndarray
) -> None:
    """Interpolates the readings. Given `pulls` to fill, `out` gets ∂ / ∂position instead."""
    steps, positions, stencils = net[5], net[6], net[7]
    count, ends = len(out), len(states) // 2 + 1
    across, tilts, along, unused = np.empty((4, 4))
    trace, position, node, step = np.empty(ends), np.nan, 0, 0
    for r in range(count):
        if probes[r] != position:
            position = probes[r]
            node = stencils[min(np.searchsorted(positions, position), len(stencils) - 1)]
            _cubic(position, positions, node, across, tilts)
            for s in range(ends):
                trace[s] = 0.0
                for j in range(4):
                    trace[s] += (tilts[j] if len(pulls) else across[j]) * states[2 * s, node + j]
        time = max(probes[count + r], 0.0)
        while step < ends - 2 and time > steps[step + 1]:
            step += 1
        while time < steps[step]:
            step -= 1
        first = min(max(step - 1, 0), ends - 4)
        _cubic(time, steps, first, along, unused)
        total = 0.0 if time <= steps[ends - 1] * (1 + 1e-9) else np.nan
        for s in range(4):
            total += along[s] * trace[first + s]
        out[r] = total
        if len(pulls):
            cotangent = probes[2 * count + r]
            out[r] *= cotangent
            for s in range(4):
                for j in range(4):
                    pulls[2 * (first + s), node + j] += cotangent * along[s] * across[j]


@_compiled
def temperatures(rows: np.ndarray, *net: np.ndarray) -> np.ndarray:
    """Each row ends with its readings' positions and times. A failed solve gives NaN."""
    count = (rows.shape[1] - net[0][9]) // 2
    out = np.full((len(rows), count), np.nan)
    for n in range(len(rows)):
        probes = rows[n, net[0][9] :]
        states = march(rows[n], probes[count:].max(), net)
        if len(states):
            _read(states, probes, net, out[n], states[:0])
    return out


@_inner
def _pull_back(
    state: np.ndarray,
    stage: int,
    of_energy: np.ndarray,
    of_inflow: np.ndarray,
    of_terms: np.ndarray,
    raw: tuple,
    gradient: tuple,
    net: tuple,
    work: tuple,
) -> None:
    """Adds to `gradient` what the row's entries do to one stage's energy and inflow."""
    sizes, terms, links, knots = net[:4]
    segments, values, slopes = work[:3]
    stored, sourced, order, stages = sizes[1], sizes[2], sizes[3], sizes[4]
    for j in range(stored):
        gradient[0][j] += of_energy[terms[j, 0]] * values[j]
        of_terms[j] = of_energy[terms[j, 0]] * raw[0][j]
    for j in range(stored, sourced):
        pull, when = of_inflow[terms[j, 0]], terms[j, 2] * stages + stage
        gradient[0][j] += pull * values[j] * raw[4][when]
        gradient[4][when] += pull * values[j] * raw[0][j]
        of_terms[j] = pull * raw[0][j] * raw[4][when]
    for j in range(sourced, len(terms)):
        of_terms[j] = 0.0
    for n in range(len(links)):
        a, b, pull = links[n, 0], links[n, 1], of_inflow[links[n, 3]] - of_inflow[links[n, 2]]
        gradient[1][n] += pull * (values[a] - values[b])
        of_terms[a] += pull * raw[1][n]
        of_terms[b] -= pull * raw[1][n]
    for j in range(len(terms)):
        pull, first = of_terms[j], segments[j] * np.uint64(order)
        gradient[2][terms[j, 1]] -= pull * slopes[j]
        x = state[terms[j, 0]] - raw[2][terms[j, 1]] - knots[segments[j], 2]
        for power in range(order):
            gradient[3][first + np.uint64(power)] += pull
            pull *= x


@_compiled
def adjoint(rows: np.ndarray, *net: np.ndarray) -> np.ndarray:
    """The gradient of `temperatures`, for rows that also end with a cotangent for each reading."""
    count, steps, work = (rows.shape[1] - net[0][9]) // 3, net[5], _workspace(net)
    out, of_terms = np.zeros((len(rows), rows.shape[1] - count)), np.empty(len(net[1]))
    capacity, band = work[4], work[6]
    for n in range(len(rows)):
        raw, gradient = _unpack(rows[n], net), _unpack(out[n], net)
        states = march(rows[n], raw[5][count : 2 * count].max(), net)
        if not len(states):
            out[n] = np.nan
            continue
        pulls = np.zeros_like(states)
        _read(states, raw[5], net, gradient[5][:count], pulls)
        following, second, of_energy, of_inflow = np.zeros((4, states.shape[1]))
        for s in range(len(states) - 1, -1, -1):
            stage, own = max(s - 1, 0), pulls[s]
            tau = GAMMA * (steps[stage // 2 + 1] - steps[stage // 2])
            _linearise(states[s], stage, tau, raw, net, work)
            for i in range(len(own)):
                later = _CARRY * following[i] if s % 2 else following[i] + (1 - _CARRY) * second[i]
                of_energy[i], own[i] = later, own[i] + capacity[i] * later
            if s:
                _solve(band, net[0][0], own, True)
            else:
                out[n, 0], own[:] = own.sum(), 0.0
            for i in range(len(own)):
                of_energy[i], of_inflow[i] = of_energy[i] - own[i], tau * own[i]
                second[i], following[i] = following[i], own[i]
            _pull_back(states[s], stage, of_energy, of_inflow, of_terms, raw, gradient, net, work)
    return out
