"""Which of two models do the data favour?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from thermal_pymc.errors import InputError
from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.questions.calibration.binning_check import with_common_statistics
from thermal_pymc.questions.evidence import (
    PlainPosterior,
    evidence_ratio,
    plain_campaign,
    plain_posterior,
    without_discrepancy,
)
from thermal_pymc.questions.inquiry import Answer, Inquiry, plain_study, records
from thermal_pymc.study.asked import Question, questions_of
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study


def compare_models(
    study: Study | PreparedStudy, *rivals: Study | PreparedStudy, random_seed: Seed = None
) -> pd.DataFrame:
    """The Bayes factor of each rival over the study's model, each as it stands.

    Parameters
    ----------
    study : Study
    *rivals : Study
        By default the study's own. They must hold the same readings and material tests.
    random_seed : int, optional
        By default the study's, or a fresh one.

    Returns
    -------
    pandas.DataFrame
        A row for each rival, with `log10_bayes_factor` and its error. Positive favours the rival.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> study = tp.load_study(tp.copy_example("sandia-challenge", "my-study"))
    >>> bool(tp.compare_models(study).log10_bayes_factor[0] > 100)
    True
    """
    if not (others := rivals or list(plain_study(study).rivals.values())):
        raise InputError("there is nothing to compare with; pass a second study, or add [[rivals]]")
    inquiry = Inquiry.of(study, random_seed)
    return _compared(inquiry, [Inquiry.of(rival, inquiry.seed) for rival in others])


def answer(inquiry: Inquiry) -> "RivalsAnswer":
    asked = [question for question in questions_of(inquiry.study) if question.for_rivals]
    asked.sort(key=lambda question: question.rank)
    answers = [{question: rival.answer(question) for question in asked} for rival in inquiry.rivals]
    return RivalsAnswer(_compared(inquiry, inquiry.rivals), answers)


@dataclass(frozen=True)
class RivalsAnswer(Answer):
    """Each rival's factor, and its own `answers` to the study's other questions."""

    table: pd.DataFrame
    answers: Sequence[dict[Question, Answer]]

    @property
    def failures(self) -> list[str]:
        failures = []
        for row, answers in zip(self.table.itertuples(), self.answers, strict=True):
            failures += [f"The factor for “{row.rival}” has not converged."] * (not row.converged)
            failures += [f"With “{row.rival}”: {f}" for a in answers.values() for f in a.failures]
        return failures

    def summary(self) -> dict[str, Any]:
        rows = records(self.table)
        for number, (row, answers) in enumerate(zip(rows, self.answers, strict=True), start=1):
            for each in answers.values():
                row |= each.summary()
            if "calibration" in row:
                row["calibration"]["file"] = f"rival-{number}-{row['calibration']['file']}"
        return {"rivals": rows}

    def files(self) -> dict[str, Any]:
        return {
            f"rival-{number}-{name}": content
            for number, answers in enumerate(self.answers, start=1)
            for each in answers.values()
            for name, content in each.files().items()
        }


def _compared(inquiry: Inquiry, rivals: Sequence[Inquiry]) -> pd.DataFrame:
    rows = []
    for rival in rivals:
        if not np.array_equal(_data(inquiry.prepared), _data(rival.prepared)):
            raise InputError(
                f"{rival.study.title!r} has other data, or its outputs span other readings; a "
                "Bayes factor needs the same"
            )
        theirs, ours = _comparable_posteriors(rival, inquiry)
        factor = evidence_ratio(theirs.draws, ours.draws)
        converged = theirs.converged and ours.converged
        rows.append({"rival": rival.study.title} | factor | {"converged": converged})
    return pd.DataFrame(rows)


def _comparable_posteriors(*inquiries: Inquiry) -> list[PlainPosterior]:
    """Each model would reduce a dense trace in its own way, so rivals then share one reduction."""
    own = [plain_campaign(each) for each in inquiries]
    common = with_common_statistics(own)
    if common[0] is own[0]:
        return [each.once(without_discrepancy) for each in inquiries]
    return [plain_posterior(campaign, inquiries[0].seed) for campaign in common]


def _data(prepared: PreparedStudy) -> np.ndarray:
    study = prepared.study
    measured = [each.value for e in study.experiments for each in e.measured.values()]
    readings = [prepared.rows(e, name).observed for e in study.experiments for name in e.traces]
    return np.concatenate([*readings, measured, *(tests.values for tests in study.materials)])
