"""A few seeds of each generator. The benchmarks measure rates; these must hold for every seed."""

from itertools import count

import numpy as np
import pytest

from tests.generated.campaigns import draw_campaign, draw_kind
from tests.generated.trials import adequacy_trial, campaign_trial, tail_trial


def first_plain_campaign(**labels):
    """The first seed of that kind whose model is right, and whose limits leave no doubt.

    One design is ten times over its requirement, and the other clear by half of its rise. Only the
    truth is consulted, so no seed is chosen for its result. Steady, sparse tests cost least.
    """
    wanted = labels | {"model_error": "none", "load": "steady", "logging": "sparse"}
    for seed in count():
        if wanted.items() <= draw_kind(np.random.default_rng(seed)).items():
            campaign = draw_campaign(seed)
            over, under = campaign.questions
            is_far_over = over.probability >= 10 * campaign.requirement
            if is_far_over and under.margin >= 0.5 * (under.limits.upper - under.margin):
                return seed


@pytest.mark.parametrize(("design_load", "scatter"), [("stronger", "known"), ("other", "none")])
def test_a_design_far_over_does_not_meet_and_one_far_clear_does(design_load, scatter):
    seed = first_plain_campaign(design_load=design_load, scatter=scatter)
    row = campaign_trial(seed, repeat_all=True)
    over, clear = row["answers"]
    assert over["verdict"] in ("fails", "undecided")
    assert clear["verdict"] == "meets"
    assert (over["exact_meets"], clear["exact_meets"]) == (False, True)
    assert clear["peak"] == pytest.approx(clear["own_peak"], abs=0.5 * clear["own_sd"])


@pytest.mark.parametrize("seed", range(8))  # each power of ten from 1e-1 to 1e-8
def test_a_tail_is_within_a_fifth_of_the_truth(seed):
    row = tail_trial(seed)
    assert row["probability"] == pytest.approx(row["true_probability"], rel=0.2, abs=0)


def test_eight_specimens_tell_a_fifth_of_the_size_from_three_times_it():
    small, large = adequacy_trial(0), adequacy_trial(1)
    assert (small["verdict"], large["verdict"]) == ("supported", "rejected")
    order = ["rejected", "inconclusive", "supported"]
    assert small["verdicts_by_size"] == sorted(small["verdicts_by_size"], key=order.index)


@pytest.mark.parametrize("seed", [8, 9])  # the first two without power
def test_a_few_noisy_readings_are_inconclusive(seed):
    assert adequacy_trial(seed)["verdict"] == "inconclusive"
