import numpy as np
import pytest

from thermal_pymc.inference.estimate import REPLICATES, Estimate, pooled


def test_independent_errors_follow_through_arithmetic():
    three, one = Estimate(np.log(3), 0.04), Estimate(0.0, 0.16)
    ratio, total = three / one, three + one
    assert (ratio.value, ratio.relative_error) == pytest.approx((3, np.hypot(0.04, 0.16)))
    assert (total.value, total.relative_error) == pytest.approx((4, np.hypot(0.12, 0.16) / 4))
    assert three.log10_mcse == pytest.approx(0.04 / np.log(10))


def test_errors_from_one_line_sample_cancel_in_a_ratio():
    deviations = np.resize([0.1, -0.1], REPLICATES)
    first, second = Estimate(1.0, deviations), Estimate(2.0, deviations)
    assert first.relative_error == pytest.approx(deviations.std(ddof=1) / np.sqrt(REPLICATES))
    assert (first / second).relative_error == 0
    independent = Estimate(2.0, first.relative_error)
    assert (first / independent).variance == pytest.approx(2 * first.variance)


def test_dividing_by_a_lower_bound_gives_an_upper_bound():
    assert (Estimate(0.0) / Estimate(1.0, bound=1)).bound == -1


def test_pooling_believes_the_errors_only_while_the_estimates_agree():
    close = pooled([Estimate(log, 0.1) for log in (0.0, 0.1, -0.1, 0.0)])
    assert close.relative_error == pytest.approx(0.05)
    logs = np.array([0.0, 1.0, -1.0, 0.0])
    apart = pooled([Estimate(log, 0.1) for log in logs])
    assert apart.value == pytest.approx(np.exp(logs).mean())
    assert apart.relative_error == pytest.approx(logs.std(ddof=1) / 2)
