"""What the readings say against a calibration, and against a verdict of "meets"."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thermal_pymc as tp
from tests.questions.slabs import TIMES, normal, readings, rise, slab_study
from tests.questions.specimens import TIMES as LUMP_TIMES
from tests.questions.specimens import lump, lump_test
from thermal_pymc.models.priors import Prior
from thermal_pymc.questions.calibration.checks.doubt import rare_score
from thermal_pymc.questions.calibration.checks.scores import normal_scores, surprise
from thermal_pymc.questions.compliance.readings import objections

pytestmark = pytest.mark.filterwarnings("ignore:the DataFrame, row")

FEW = np.linspace(100, 1000, 10)
PLAIN = {"likelihood": "independent"}
PEAK = 25 + rise([1000], 0)[0]


def calibrated(study, **options):
    options = {"method": "nested", "predictive": False, "random_seed": 0} | options
    return tp.calibrate(study, progressbar=False, **options)


def kinds(result):
    """Of each doubt, whether it stops a verdict."""
    return {doubt.kind: doubt.is_grave for doubt in result.doubts}


def uniform(lower, upper):
    return {"dist": "Uniform", "lower": lower, "upper": upper}


def specimens(ks, prior, **keys):
    tables = [readings(seed, FEW, ["face"], k=k) for seed, k in enumerate(ks)]
    return slab_study(tables, {"k": prior | {"per_experiment": True}, "rho_c": 4e5}, **keys)


def even(mean, sd, count):
    return stats.norm(mean, sd).ppf((np.arange(count) + 0.5) / count)


def requirement(**keys):
    asked = {"requirement": 0.01} | ({} if "time" in keys else {"peak_until": 1000}) | keys
    return slab_study([readings(times=FEW)], compliance=asked).requirement


@cache
def sound():
    return calibrated(slab_study([readings()]))


@cache
def with_a_jump(size, count):
    """The face reads `size` more, for `count` readings from 805 s."""
    table = readings()
    table.loc[160 : 159 + count, "face"] += size
    return calibrated(slab_study([table]))


def test_surprise_is_standard_normal_however_much_is_learnt():
    rng, draws = np.random.default_rng(0), even(0, 1, 200)[:, None]
    for noise in (0.05, 1.0):
        observed, variance = rng.normal(0, np.hypot(1, noise), 4000), 1 / (1 + noise**-2)
        posteriors = observed * variance / noise**2 + variance**0.5 * draws
        assert surprise(posteriors).std() == pytest.approx(1, abs=0.04)
    assert 2 * 50 * stats.norm.sf(rare_score(50, 0.01)) == pytest.approx(0.01)


def test_scores_are_those_of_the_cut_prior():
    prior, values = Prior("Normal", (("mu", 1.0), ("sigma", 2.0)), 0.0), np.array([0.01, 1, 25])
    exact = stats.norm.isf(stats.truncnorm(-0.5, np.inf, 1, 2).sf(values))
    assert normal_scores(prior, values) == pytest.approx(exact)


def test_a_sound_study_has_no_flag_and_no_objection():
    assert not sound().flags
    assert not objections(sound(), requirement(limit=PEAK + 1, lower_limit=20))


@pytest.mark.parametrize(("share", "expected"), [(0.005, None), (0.03, False)])
def test_an_ordinary_model_error_stops_no_verdict(share, expected):
    """Either is over twenty times the noise."""
    table = readings(noise=0.02, factor=1 + share * np.sin(TIMES / 120))
    result = calibrated(slab_study([table], error={"sigma": 0.02}))
    assert kinds(result).get("misfit") is expected
    assert not objections(result, requirement(limit=PEAK + 50))


def test_a_sensor_that_comes_loose_is_named_and_the_data_are_not_blamed(tmp_path):
    table = readings()
    table.loc[119:, "inside"] = 25 + np.random.default_rng(1).normal(0, 0.3, 81)
    table.loc[30, "face"] = 9.9e37
    summary = tp.run(
        slab_study([table], calibrate={}, sampler={"method": "nested"}),
        tmp_path,
        random_seed=0,
        progressbar=False,
    )
    flags = json.loads((tmp_path / "summary.json").read_text())["calibration"]["flags"]
    [misfit] = (flag for flag in flags if "model misses 'inside' in 'test 1'" in flag)
    assert "from 600 to 1000 s" in misfit and misfit in summary["findings"]
    assert not any("did not inform" in finding for finding in summary["findings"])
    # The study's own notes give the code and the excursion, so the findings do not repeat them.
    screened = [flag for flag in flags if flag not in summary["findings"]]
    assert len(screened) == 2 and "code" in screened[0] and "excursion" in screened[1]
    assert (tmp_path / "report.html").read_text().count("from 600 to 1000 s") == 1


def test_a_learnt_noise_does_not_excuse_a_misfit():
    table = readings(factor=1 + 0.06 * np.sin(TIMES / 120))
    result = calibrated(slab_study([table], error={"bias": 0}, calibrate=PLAIN))
    assert result.others["mean"].max() > 3 and kinds(result)["misfit"]


def test_bands_that_miss_stop_a_verdict_under_either_algorithm():
    table = readings(factor=1 + 0.02 * np.sin(TIMES / 120))
    binned = calibrated(slab_study([table], calibrate=PLAIN))
    study = slab_study([table], calibrate=PLAIN | {"algorithm": "spectral"})
    for result in (binned, calibrated(study, idata=binned.idata)):
        assert result.scores.coverage["fitted"] < 0.4 and kinds(result)["coverage"]


def test_an_understated_noise_is_flagged_but_stops_no_verdict():
    result = calibrated(slab_study([readings(noise=1.0)]))
    assert kinds(result) == {"coverage": False} and "`sigma`" in result.flags[0]


@pytest.mark.parametrize(("sd", "is_absorbed"), [(0.004, False), (0.0005, True)])
def test_a_prior_in_conflict_is_named_whether_or_not_the_posterior_leaves_it(sd, is_absorbed):
    result = calibrated(slab_study([readings()], {"k": normal(0.09, sd), "rho_c": 4e5}))
    assert (result.parameters["mean"]["k"] > 0.08) == is_absorbed
    objection = objections(result, requirement(limit=900))[0]
    assert "conflict with the prior of k" in objection
    value = objection.split("near " if is_absorbed else "put it at ")[1].split()[0]
    assert float(value.rstrip(",")) == pytest.approx(0.06, rel=0.03)


def test_priors_that_pass_one_by_one_may_conflict_together():
    """Each of the three is 2.9 sd out, which is χ² = 25 in all."""
    priors = {"k": normal(0.0745, 0.005), "rho_c": normal(4.87e5, 3e4), "initial": normal(30.8, 2)}
    result = calibrated(slab_study([readings()], priors, calibrate=PLAIN))
    [flag] = result.flags
    assert "taken together" in flag


@pytest.mark.parametrize(
    ("prior", "expected"),
    [(uniform(0.03, 0.057), "upper bound of 0.057"), (uniform(0.059, 1000), None)],
)
def test_a_pile_against_a_bound_is_told_from_a_value_near_one(prior, expected):
    result = calibrated(slab_study([readings()], {"k": prior, "rho_c": 4e5}, calibrate=PLAIN))
    assert (
        expected in objections(result, requirement(limit=900))[0] if expected else not result.flags
    )


@pytest.mark.parametrize(("sd", "is_flagged"), [(200, True), (10, False)])
def test_a_flux_that_is_unknown_leaves_the_answer_to_the_priors(sd, is_flagged):
    """Scaling q, k and ρC alike changes no temperature. A mere tolerance on q is no such case."""
    result = calibrated(slab_study([readings()], {"q": normal(1000, sd)}))
    assert kinds(result) == ({"combination": False} if is_flagged else {})
    assert not is_flagged or "q, k and rho_c" in result.flags[0]


@pytest.mark.parametrize(
    ("ks", "prior", "words"),
    [
        (even(0.06, 0.003, 8), normal(0.06, 0.003), None),
        (even(0.06, 0.0005, 8), normal(0.06, 0.003), None),
        (even(0.054, 0.003, 8), normal(0.06, 0.003), "average"),
        (even(0.06, 0.008, 8), normal(0.06, 0.003), "as widely"),
        (even(0.06, 0.006, 8), normal(0.06, 0.0001), "would fit them"),
        (even(0.05, 0.001, 8), normal(normal(0.06, 0.001), 0.002), "k_mu"),
    ],
)
def test_a_population_is_held_against_its_specimens(ks, prior, words):
    """The requirement is in other conditions, and far from its limit."""
    found = objections(calibrated(specimens(ks, prior)), requirement(limit=900, inputs={"q": 300}))
    assert "population of k" in found[0] and words in found[0] if words else not found


@pytest.mark.parametrize(("mean", "is_contradicted"), [(0.06, False), (0.055, True)])
def test_material_tests_are_specimens_too(mean, is_contradicted):
    tests = pd.DataFrame({"temperature": 20.0, "k": even(mean, 0.003, 10)})
    materials = [{"data": tests, "columns": {"k": "k"}}]
    result = calibrated(specimens([0.058, 0.062], normal(0.06, 0.003), materials=materials))
    assert kinds(result) == ({"population": True} if is_contradicted else {})


def test_a_measured_input_is_held_against_the_traces():
    each = {"measured": {"k": {"value": 0.05, "sigma": 0.0015}}}
    priors = {"k": normal(0.055, 0.01, per_experiment=True), "rho_c": 4e5}
    result = calibrated(slab_study([readings()], priors, each=each, calibrate=PLAIN))
    assert "measured k of 'test 1'" in objections(result, requirement(limit=900))[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "these very conditions"),
        ({"inputs": {"q": 1020}}, "no harsher"),
        ({"depth": "anywhere"}, "these very conditions"),
        ({"inputs": {"q": 700}}, None),
        ({"peak_from": 900}, None),
        ({"depth": "5 mm"}, None),
    ],
)
@pytest.mark.parametrize("count", [1, 3])
def test_a_brief_reading_over_the_limit_counts_where_it_bears_on_the_design(count, keys, words):
    found = objections(with_a_jump(50, count), requirement(limit=PEAK + 15, **keys))
    assert words in found[-1] if words else not found
    assert not words or ("left out of the fit as a spike" in found[-1]) == (count == 1)


def test_a_harsher_tests_reading_counts_less_its_excess():
    """The test is at twice the design's load, which explains all but its spike."""
    half = requirement(limit=25 + 0.5 * (PEAK - 25) + 5, inputs={"q": 500})
    assert "harsher conditions explain only" in objections(with_a_jump(300, 1), half)[-1]
    assert not objections(sound(), half)


def test_the_models_error_grows_with_the_rise_so_far():
    """A slab that is only heated is never under its initial 25. Its peak has the whole error."""

    def assessed(**keys):
        study = slab_study([readings()], compliance=keys)
        return tp.compliance(study, sound(), random_seed=0)

    assert assessed(lower_limit=24.99, peak_until=1000).probability < 1e-9
    throughout, at_the_end = (assessed(limit=PEAK, **{key: 1000}) for key in ("peak_until", "time"))
    assert throughout.peak_sd == pytest.approx(at_the_end.peak_sd, rel=0.01)


def test_a_simulator_tells_which_conditions_are_milder():
    """Its outputs begin after the window does. The lump reads 61 at 160 s, and ends at 63."""
    keys = lump_test()
    keys["experiments"][0]["data"].loc[15:16, "T"] += 8
    model = {"kind": "python", "function": lump, "times": list(LUMP_TIMES), "sensors": ["T"]}

    def asked(q):
        limit = {"limit": 67, "peak_until": 200, "requirement": 0.01, "inputs": {"q": q}}
        return tp.Study(model=model, compliance=limit, **keys)

    result = calibrated(asked(510))
    assert "no harsher" in objections(result, asked(510).requirement)[-1]
    assert not any("limit" in each for each in objections(result, asked(400).requirement))


def test_a_reading_under_a_lower_limit_counts():
    asked = {"peak_from": 700, "lower_limit": 200, "depth": 0}
    assert "under the lower limit" in objections(with_a_jump(-50, 3), requirement(**asked))[-1]
    assert not objections(sound(), requirement(**asked))


def test_a_spike_that_the_user_excludes_does_not_count():
    table = readings()
    table.loc[160, "face"] += 50
    sensors = {"face": {"depth": 0, "exclude": [[803, 807]]}, "inside": {"depth": 0.005}}
    study = slab_study([table], each={"sensors": sensors})
    result = calibrated(study, idata=with_a_jump(50, 1).idata)
    assert not result.flags and not objections(result, requirement(limit=PEAK + 15))
    assert "spike" in with_a_jump(50, 1).flags[0]


def test_noise_alone_does_not_pass_a_limit():
    """For the last 30 s the face is within 2 sd of its peak, and is read 3,000 times."""
    table = readings(times=np.r_[TIMES[:-6], np.linspace(970.01, 1000, 3000)], noise=2.0)
    result = calibrated(slab_study([table], error={"sigma": 2.0}, calibrate=PLAIN))
    assert np.sum(table.face > PEAK + 1) > 100
    assert not objections(result, requirement(limit=PEAK + 1))
    assert objections(result, requirement(limit=PEAK - 3))
