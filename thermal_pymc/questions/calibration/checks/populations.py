"""A population that its own specimens contradict, whether they gave traces or material tests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from scipy.special import chdtr, chdtrc

from thermal_pymc.models.priors import Prior
from thermal_pymc.networks.campaign import Campaign
from thermal_pymc.networks.copula import score_of_tails
from thermal_pymc.networks.covariance import Draws
from thermal_pymc.questions.calibration.checks.doubt import Doubt, rare_score, stated
from thermal_pymc.questions.calibration.checks.priors import STRONG
from thermal_pymc.questions.calibration.checks.scores import Unknown, surprise
from thermal_pymc.questions.simulation import new_inputs
from thermal_pymc.study.materials import MaterialTests
from thermal_pymc.tensors.graphs import NumpyFunction

REMEDY = (
    "Correct the population, or give its `mu` and `sigma` wide priors so that the specimens set "
    "them. If it is sound, the model, a known input or a sensor is at fault."
)
# A design's chance of failure rests on its population, so this check speaks sooner than the others.
_FALSE_ALARMS = 0.005
_TAIL = 2.33  # the score that one specimen in a hundred passes


class _Sample(NamedTuple):
    """Specimens' `scores`, as draws × specimens, which should be independent standard normals.

    `subject` is what they are scores of, and `labels` name them. `values` are their posterior
    means in the input's unit, if they are of one input.
    """

    subject: str
    labels: Sequence[str]
    scores: np.ndarray
    values: np.ndarray | None = None


class _Contradiction(NamedTuple):
    """Its `size` in standard deviations, and its `words`.

    It `is_understated` if the specimens reach further out than the population's own tail does.
    """

    size: float
    words: str
    is_understated: bool = True


def of_specimens(campaign: Campaign, unknowns: Sequence[Unknown], draws: Draws) -> list[Doubt]:
    """Each population by itself and, if none stands out, each pair of them together."""
    groups: dict[tuple[str, Prior], list[Unknown]] = defaultdict(list)
    for each in (each for each in unknowns if each.is_specimen):
        groups[each.name, each.prior].append(each)
    samples = [_sample(campaign, members) for members in groups.values()]
    pairs = list(_pairs(campaign, list(groups.values()), draws))
    # Each sample is tested for its mean, its spread and its furthest specimen.
    tests, doubts = 3 * (len(samples) + len(pairs)), []
    for sample, (first, *_) in zip(samples, groups.values(), strict=True):
        if found := _contradiction(sample, tests):
            finding = f"the population of {first.name} contradicts its specimens: {found.words}"
            finding += "" if first.prior.hyper else f" (it is {stated(first.prior)})"
            is_grave = found.is_understated and not first.is_of_sensor
            doubts.append(Doubt("population", finding, REMEDY, is_grave))
    if any(doubt.is_grave for doubt in doubts):
        return doubts
    together = [(found, pair.subject) for pair in pairs if (found := _contradiction(pair, tests))]
    if together := [each for each in together if each[0].is_understated or not doubts]:
        found, subject = max(together, key=lambda each: (each[0].is_understated, each[0].size))
        finding = f"the populations of {subject} contradict their specimens: {found.words}"
        remedy = f"If the two vary together, say so under [[correlations]]. {REMEDY}"
        doubts.append(Doubt("population", finding, remedy, found.is_understated))
    return doubts


def of_materials(campaign: Campaign, draws: Draws) -> list[Doubt]:
    """Each material test against what the calibration predicts of a new specimen."""
    study, doubts = campaign.study, []
    for tests in study.materials:
        predicted, scatters = _predicted_tests(campaign, tests, draws)
        labels = [f"the one at {each:g}°" for each in tests.temperatures]
        scores = _test_scores(tests, predicted)[None]
        sample = _Sample(tests.name, labels, scores, tests.values)
        if not (found := _contradiction(sample, 3 * len(study.materials))):
            continue
        subject = f"the {'population of' if scatters else 'calibrated'} {tests.name}"
        finding = (
            f"{subject}, {predicted.mean():.4g} ± {predicted.std(0).mean():.2g}, contradicts its "
            f"material tests: {found.words}"
        )
        if scatters:
            doubts.append(Doubt("population", finding, REMEDY, found.is_understated))
        else:
            remedy = (
                "Check the tests' units and `sigma`. If specimens differ, give the prior "
                "per_experiment = true."
            )
            doubts.append(Doubt("population", finding, remedy, found.size > STRONG))
    return doubts


def _sample(campaign: Campaign, members: Sequence[Unknown]) -> _Sample:
    scores = np.column_stack([each.scores for each in members])
    values = np.array([each.values.mean() for each in members])
    return _Sample(members[0].name, _labels(campaign, members), scores, values)


def _labels(campaign: Campaign, members: Sequence[Unknown]) -> list[str]:
    return [repr(campaign.study.experiments[each.index or 0].name) for each in members]


def _pairs(
    campaign: Campaign, groups: Sequence[Sequence[Unknown]], draws: Draws
) -> Iterator[_Sample]:
    """The sum and the difference of two inputs' scores, with any stated correlation taken out.

    Readings often fix only a product such as k·ρC, and a conflict is then shared between the two.
    """
    for firsts, seconds in combinations(groups, 2):
        by_index = {each.index: each for each in seconds}
        both = [each for each in firsts if each.index in by_index]
        if not both or firsts[0].is_of_sensor or seconds[0].is_of_sensor:
            continue
        own = {each.name: each.prior for each in (firsts[0], seconds[0])}
        # Specimens × draws, so that a learnt correlation broadcasts.
        scores = {
            firsts[0].name: np.array([each.scores for each in both]),
            seconds[0].name: np.array([by_index[each.index].scores for each in both]),
        }
        first, second = campaign.copula(own, draws).independent(scores).values()
        for sign in (1, -1):
            combined = (first + sign * second).T / 2**0.5
            yield _Sample(
                f"{' and '.join(own)}, taken together,", _labels(campaign, both), combined
            )


def _contradiction(sample: _Sample, tests: int) -> _Contradiction | None:
    """By the specimens' mean, by a spread wider than the population's, or by one far outside it.

    Each is a standard normal score under the prior, so `surprise` judges it. A narrower spread is
    no contradiction that matters, since it only overstates the chance of a failure.
    """
    scores, count, found = sample.scores, sample.scores.shape[1], []
    if count > 1:
        mean, spread = float(scores.mean()), float(np.sqrt(scores.var(1, ddof=1).mean()))
        is_understated = abs(mean) + _TAIL * spread > _TAIL
        if (size := abs(surprise(scores.mean(1) * count**0.5))) > rare_score(tests, _FALSE_ALARMS):
            value = "" if sample.values is None else f" {sample.values.mean():.4g}, which is"
            words = f"the {count} of them average{value} {_distance(mean)}"
            found.append(_Contradiction(size, words, is_understated))
        # The squares are about the population's centre, so that a shift and a spread add up.
        squares = np.square(scores).sum(1)
        tails = (np.maximum(tail(count, squares), 1e-300) for tail in (chdtr, chdtrc))
        size = surprise(score_of_tails(*tails))
        if size > rare_score(tests, 2 * _FALSE_ALARMS) and not (found and abs(mean) > spread):
            width = np.sqrt(squares.mean() / count)
            words = f"the {count} of them scatter {width:.1f} times as widely as it allows"
            found.append(_Contradiction(size, words, is_understated))
    each = np.abs(surprise(scores))
    # One specimen is named only if the rest are not at fault as a whole.
    is_alone = not any(one.is_understated for one in found)
    if is_alone and each[furthest := each.argmax()] > rare_score(tests * count, _FALSE_ALARMS):
        value = "" if sample.values is None else f" {sample.values[furthest]:.4g}, which is"
        words = f"{sample.labels[furthest]} is at{value} {_distance(scores[:, furthest].mean())}"
        found.append(_Contradiction(each[furthest], words))
    return max(found, key=lambda one: (one.is_understated, one.size), default=None)


def _distance(score: float) -> str:
    return f"{abs(score):.1f} sd {'above' if score > 0 else 'below'} the centre"


def _predicted_tests(
    campaign: Campaign, tests: MaterialTests, draws: Draws
) -> tuple[np.ndarray, bool]:
    """Draws × tests of a new specimen's property, and whether that differs between specimens."""
    typical, count = campaign.study.conditions[0], len(next(iter(draws.values())))
    model = campaign.prepared.model_of(typical)
    scalars = {name: pt.dscalar() for name in model.inputs}
    vectors = {symbol: pt.dvector() for symbol in scalars.values()}
    graph = pt.as_tensor(model.material(tests.name, tests.layer, scalars, tests.temperatures))
    function = NumpyFunction(list(vectors.values()), [vectorize_graph(graph, vectors)])

    def of_new_specimens(seed: int) -> np.ndarray:
        inputs = new_inputs(campaign, typical, draws, np.random.default_rng(seed))
        [values] = function(*(np.resize(inputs[name], count) for name in scalars))
        return np.broadcast_to(values, (count, len(tests.values)))

    predicted = of_new_specimens(0)
    return predicted, not np.array_equal(predicted, of_new_specimens(1))


def _test_scores(tests: MaterialTests, predicted: np.ndarray) -> np.ndarray:
    """On a log scale if the population is skewed to the right, as a log-normal is."""
    values, noise = tests.values, tests.sigma
    is_positive = (predicted > 0).all() and (values > 0).all()
    if is_positive and abs(_skewness(np.log(predicted))) < abs(_skewness(predicted)):
        predicted, values, noise = np.log(predicted), np.log(values), noise / values
    return (values - predicted.mean(0)) / np.sqrt(predicted.var(0) + noise**2)


def _skewness(draws: np.ndarray) -> float:
    centred = draws - draws.mean(0)
    return float(np.mean(centred**3) / (np.mean(centred**2) ** 1.5 + 1e-300))
