"""The generators' truths, against methods that share nothing with them."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp

from tests.generated.slab import Flux, rise

K, RHO_C, THICKNESS = 0.5, 1e6, 0.01


def finite_differences(flux, times, cells=400):
    """The rise at each node and time, by the method of lines, restarted at each corner."""
    width = THICKNESS / cells
    capacities = RHO_C * width * np.r_[0.5, np.ones(cells - 1), 0.5]
    gradient = sparse.diags([-1.0, 1.0], [0, 1], shape=(cells, cells + 1))
    rates = (sparse.diags(-K / width / capacities) @ gradient.T @ gradient).tocsc()
    face = np.eye(cells + 1)[0] / capacities
    state, found = np.zeros(cells + 1), []
    corners = [*zip(flux.times, flux.values, strict=True), (times[-1], flux.values[-1])]
    for (start, first), (end, last) in pairwise(corners):
        if end > start:

            def slope(time, state, span=(start, end), values=(first, last)):
                return rates @ state + face * np.interp(time, span, values)

            solved = solve_ivp(
                slope, (start, end), state, "BDF", dense_output=True, jac=rates, rtol=1e-7
            )
            state = solved.y[:, -1]
            found += [solved.sol(time) for time in times if start < time <= end]
    return np.transpose(found)


def test_the_exact_rise_matches_finite_differences():
    corners = [(0, 2), (20, 2), (20, 0), (50, 0), (52, 30), (54, 1), (90, -3), (90, 1)]
    flux = Flux.through(corners).scaled(1000)
    times = np.r_[1, 5.9, 6.1, 20, 21, 51, 52, 53, 55, 70, 90, 120, 300]
    nodes = finite_differences(flux, times)
    for place in (0, 0.1, 0.5, 1):
        exact = rise(flux, K, RHO_C, THICKNESS, place * THICKNESS, times)
        assert exact == pytest.approx(nodes[round(400 * place)], abs=1e-4 * nodes.max())
