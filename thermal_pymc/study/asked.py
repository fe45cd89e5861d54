"""The one list of questions. It drives `check`, `run`, the summary and the report.

A question is answered by `answer` in its module of `questions`, and shown by `section` in the
module of its name in `report.sections`. Those are imported only when it is asked, since they bring
in PyMC.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thermal_pymc.study.study import Study

_FEW_READINGS = 1000  # beside other questions, more would get factors only if `times` asks


@dataclass(frozen=True)
class Question:
    """`name` is its key in the summary, and `rank` its place in the report.

    One that is `for_rivals` is put to each rival model too.
    """

    name: str
    module: str
    rank: int
    is_asked: Callable[[Study], object]
    for_rivals: bool = False


def _asks_for_factors(study: Study) -> bool:
    keys = study.keys.validation
    if study.times is not None or keys is None:
        return bool(study.times)
    is_few = sum(each.readings.size for each in study.experiments) <= _FEW_READINGS
    return study.is_closed_form and is_few and (study.states_every_noise or not keys.joint)


def _asks_for_calibration(study: Study) -> object:
    has_data = study.experiments or study.materials
    return study.keys.calibrate or (study.requirement and has_data)


QUESTIONS = (
    Question("validation", "readings.answer", 5, _asks_for_factors),
    Question("joint", "verdict", 1, lambda study: study.joint, for_rivals=True),
    Question("rivals", "rivals", 4, lambda study: study.keys.rivals),
    Question("calibration", "calibration.answer", 3, _asks_for_calibration, for_rivals=True),
    Question("compliance", "compliance", 2, lambda study: study.requirement, for_rivals=True),
)


def questions_of(study: Study) -> list[Question]:
    """A study that asks nothing gets what suits its model."""
    asked = [question for question in QUESTIONS if question.is_asked(study)]
    suited = "validation" if study.is_closed_form and study.states_every_noise else "calibration"
    return asked or [question for question in QUESTIONS if question.name == suited]
