"""Line sampling in sixteen dimensions, against closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats

from thermal_pymc.inference.lines.distribution import UNWEIGHTED, Distribution
from thermal_pymc.inference.lines.lines import Kernel

CENTRE = np.linspace(0.5, 3.5, 16)[:, None]
TRUTH = stats.ncx2(16, (CENTRE**2).sum())


def curved(scores):
    return ((scores + CENTRE) ** 2).sum(0)


def assert_close(estimate, truth):
    assert estimate.log10_mcse < 0.01
    assert estimate.log10 == pytest.approx(np.log10(truth), abs=4 * estimate.log10_mcse)


@pytest.mark.parametrize("score", [-5, -1, 0.5, 6])
def test_density_tails_and_evidence(score):
    distribution = Distribution(curved, 16, seed=0)
    at = TRUTH.isf(stats.norm.sf(score))
    assert_close(distribution.density(at, 0.01), TRUTH.pdf(at))
    inside, outside = distribution.inside_and_outside(UNWEIGHTED, at, at + 10, 0.01)
    assert_close(inside, TRUTH.sf(at) - TRUTH.sf(at + 10))
    assert_close(outside, TRUTH.cdf(at) + TRUTH.sf(at + 10))
    noise = stats.norm(at, 0.2)
    evidence = distribution.integral(Kernel(noise.logpdf, at + np.linspace(-2, 2, 41)), 0.01)
    truth = integrate.quad(lambda x: noise.pdf(x) * TRUTH.pdf(x), at - 2, at + 2, epsabs=0)[0]
    assert_close(evidence, truth)


def test_a_function_that_turns_back_counts_both_crossings():
    distribution = Distribution(lambda scores: (scores[0] - 0.5) ** 2, 1, seed=0)
    assert_close(distribution.density(1.5, 0.01), stats.ncx2(1, 0.25).pdf(1.5))
