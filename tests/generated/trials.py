"""Each puts one generated problem to the package, with default settings, and returns a row."""

from pkgutil import resolve_name

import thermal_pymc as tp
from tests.generated.adequacy import draw_case
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.study.measurement import Size


def adequacy_trial(seed):
    """The verdict at the stated size. One seed in seven also asks at sizes about the error."""
    # This is the verdict of `tp.joint_factor`, without the cost of its Bayes factor.
    adequacy_of = resolve_name("thermal_pymc.questions.adequacy:adequacy_of")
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
