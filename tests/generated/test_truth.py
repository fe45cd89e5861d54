"""The generators' truths, against methods that share nothing with them."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.integrate import solve_ivp

from tests.generated.campaigns import draw_campaign
from tests.generated.design import Extremes
from tests.generated.rays import probability_over_zero, ray_scores
from tests.generated.slab import Flux, rise
from tests.generated.tails import draw_tail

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


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("score", [-1.0, 1.3, 3.7, 5.8])
def test_rays_give_the_chance_that_any_of_several_scores_passes(dimensions, score):
    excess = np.exp(0.2 * ray_scores(dimensions)).max(-1) - np.exp(0.2 * score)
    expected = -np.expm1(dimensions * stats.norm.logcdf(score))
    assert probability_over_zero(excess, dimensions) == pytest.approx(expected, rel=0.01, abs=0)


@pytest.mark.parametrize("seed", range(10))
def test_tabulated_extremes_match_a_direct_solve_on_a_finer_grid(seed):
    campaign = draw_campaign(seed)
    design, nominal = campaign.design, campaign.population.median
    specimen = nominal * [0.83, 1.21]
    times = np.union1d(design.times, np.linspace(design.start, design.end, 5000))
    rises = [rise(design.flux, *specimen, design.thickness, x, times) for x in design.depths]
    expected = pytest.approx((np.min(rises), np.max(rises)), abs=1e-4 * np.max(rises))
    assert Extremes(design, nominal)(specimen) == expected


@pytest.mark.parametrize("seed", [0, 8, 16])  # a chance of 0.1, with one, three and two modes
def test_a_tail_matches_monte_carlo_on_the_keys_that_the_study_states(seed):
    case, rng, count = draw_tail(seed), np.random.default_rng(seed), 40_000
    inputs, asked = case.keys["inputs"], case.keys["compliance"]
    history, end = asked["inputs"]["q"], asked["peak_until"]
    times = np.unique(np.r_[np.add.outer(history["times"], np.arange(0, 2, 0.1)).ravel(), end])
    opens = asked.get("peak_from", 0)
    times, traces = np.r_[opens, times[(times > opens) & (times <= end)]], inputs["initial"]
    wall = inputs["k"], inputs["rho_c"], inputs["thickness"], asked["depth"]
    for name in sorted(set(history["values"]) - {0}):
        unit = Flux.through(
            [*zip(history["times"], [v == name for v in history["values"]], strict=True)]
        )
        heights = rng.normal(inputs[name]["mu"], inputs[name]["sigma"], count)
        heights = np.exp(heights) if inputs[name]["dist"] == "LogNormal" else heights
        traces = traces + np.outer(heights, rise(unit, *wall, times))
    fails = (traces > asked["limit"]) | (traces < asked.get("lower_limit", -np.inf))
    assert fails.any(1).mean() == pytest.approx(case.probability, rel=0.06)  # four errors
