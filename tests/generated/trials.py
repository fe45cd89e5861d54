"""Each puts one generated problem to the package, with default settings, and returns a row."""

import time
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

import thermal_pymc as tp
from tests.generated.adequacy import draw_case
from tests.generated.campaigns import INITIAL, draw_campaign
from tests.generated.design import Extremes
from tests.generated.properties import NAMES
from tests.generated.tails import draw_tail
from thermal_pymc.questions.adequacy import adequacy_of
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.measurement import Size

_DRAWS = 512


def adequacy_trial(seed):
    """The verdict at the stated size. One seed in seven also asks at sizes about the error.

    It is the verdict of `tp.joint_factor`, without the cost of the Bayes factor.
    """
    case = draw_case(seed)
    inquiry = Inquiry.of(tp.Study(**case.keys), seed, progressbar=False)
    others = [factor * case.error for factor in (0.6, 1, 1.6)] if seed % 7 == 0 else []
    answers = {
        size: adequacy_of(inquiry, Size(size, case.is_relative))
        for size in sorted([case.size, *others])
    }
    found = answers[case.size]
    return case.labels | {
        "size": case.size,
        "true_error": case.error,
        "verdict": found.verdict,
        "probability": found.probability,
        "estimate": found.error.mean,
        "lower_90": found.error.lower_90,
        "upper_90": found.error.upper_90,
        "verdicts_by_size": [answer.verdict for answer in answers.values()],
    }


def tail_trial(seed):
    case = draw_tail(seed)
    found = tp.compliance(tp.Study(**case.keys), random_seed=seed)
    return case.labels | {
        "true_probability": case.probability,
        "probability": found.probability,
        "probability_mcse": found.probability_mcse,
        "flags": found.flags,
    }


def campaign_trial(seed, repeat_all=False):
    """One calibration, and a verdict for each of the campaign's limits.

    A false "meets", or with `repeat_all` any verdict, is worked again with the exact slab.
    """
    campaign = draw_campaign(seed)
    studies = [tp.Study(**campaign.keys, compliance=each.keys) for each in campaign.questions]
    start = time.process_time()
    calibration = tp.calibrate(studies[0], random_seed=seed, progressbar=False, predictive=False)
    row = {"cpu_calibration": time.process_time() - start, "calibrated": calibration.converged}
    exact, answers = _ExactAtPosterior(campaign, calibration), []
    for question, study in zip(campaign.questions, studies, strict=True):
        start = time.process_time()
        found = tp.compliance(study, calibration, random_seed=seed)
        answer = {
            "cpu_compliance": time.process_time() - start,
            "true_probability": question.probability,
            "true_margin": question.margin,
            "own_peak": exact.means[found.nearest_limit],
            "own_sd": exact.sds[found.nearest_limit],
            "verdict": found.verdict,
            "flags": found.flags,
        }
        for name in ("probability", "confidence", "peak", "peak_sd", "margin"):
            answer[name] = getattr(found, name)
        is_false = found.verdict == "meets" and question.probability > campaign.requirement
        if is_false or repeat_all:
            answer["exact_meets"] = exact.meets(question.limits, with_discrepancy=True)
            answer["exact_meets_bare"] = exact.meets(question.limits, with_discrepancy=False)
        answers.append(answer)
    about = {"requirement": campaign.requirement, "calibration_flags": calibration.flags}
    return campaign.labels | row | about | {"answers": answers}


class _ExactAtPosterior:
    """The design by the exact slab, at the package's own posterior draws.

    The discrepancy that the calibration learnt enters as one normal offset in each draw, in
    proportion to the peak rise. `means` and `sds` are predictive, of the extreme that each
    limit holds.
    """

    def __init__(self, campaign, calibration):
        self._requirement, true = campaign.requirement, campaign.population
        self._extremes = Extremes(campaign.design, true.median)
        draws = calibration.thinned(_DRAWS)

        def pairs(suffix):
            return np.transpose([draws[name + suffix] for name in NAMES])

        if campaign.labels["scatter"] == "none":
            values = np.log(pairs("")) if true.is_logarithmic else pairs("")
            self._populations = [replace(true, mu=mu) for mu in values]
        elif campaign.labels["scatter"] == "unknown":
            drawn = zip(pairs("_mu"), pairs("_sigma"), strict=True)
            self._populations = [replace(true, mu=mu, sigma=sigma) for mu, sigma in drawn]
        else:
            self._populations = [true] * _DRAWS

        rng = np.random.default_rng(0)
        specimens = np.array([each.at(rng.normal(size=(8, 2))) for each in self._populations])
        troughs, peaks = self._extremes(specimens)  # draws × specimens
        sds = calibration.campaign.covariance.discrepancy_sd(draws, "face", np.median(peaks))
        self._offsets = sds * rng.permutation(ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS))
        sides = {"limit": peaks, "lower_limit": troughs}
        self.means = {side: INITIAL + rises.mean() for side, rises in sides.items()}
        self.sds = {side: np.sqrt(rises.var() + np.mean(sds**2)) for side, rises in sides.items()}

    def meets(self, limits, with_discrepancy):
        """Whether the mean probability, and 95 % of the draws, are under the requirement."""
        offsets = self._offsets if with_discrepancy else np.zeros(_DRAWS)
        chances = [
            self._extremes.over(population).probability(limits, offset)
            for population, offset in zip(self._populations, offsets, strict=True)
        ]
        return bool(max(np.mean(chances), np.quantile(chances, 0.95)) < self._requirement)
