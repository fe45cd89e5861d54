"""What every question is given, and what every answer offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import pandas as pd

from thermal_pymc.inference.results.provenance import Seed
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.study.asked import Question
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study

Work = TypeVar("Work")


@dataclass(frozen=True)
class Inquiry:
    """Questions put to one prepared study under one seed, which share what they work out.

    Samplers that can resume keep their progress under `checkpoint`. `rivals` has one of these for
    each of the study's rival models, if they have been prepared.
    """

    prepared: PreparedStudy
    seed: int
    progressbar: bool = True
    checkpoint: Path | None = None
    rivals: tuple["Inquiry", ...] = ()
    _done: dict[Callable, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, study: Study | PreparedStudy, random_seed: Seed, progressbar: bool = True
    ) -> "Inquiry":
        prepared = prepare(study, progressbar=progressbar)
        return cls(prepared, study_seed(prepared.study, random_seed), progressbar)

    @property
    def study(self) -> Study:
        return self.prepared.study

    def once(self, work: Callable[["Inquiry"], Work]) -> Work:
        """`work(self)`, done only the first time that it is asked for."""
        if work not in self._done:
            self._done[work] = work(self)
        return self._done[work]

    def answer(self, question: Question) -> "Answer":
        return resolve_name(f"thermal_pymc.questions.{question.module}:answer")(self)


class Answer(ABC):
    """One question's numbers. The report puts them into words."""

    @property
    @abstractmethod
    def failures(self) -> list[str]:
        """What has not converged. With any of these, a run gives no verdict."""

    @property
    def converged(self) -> bool:
        return not self.failures

    @property
    def flags(self) -> list[str]:
        """Other reasons for doubt."""
        return []

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The keys that it adds to summary.json."""

    def files(self) -> dict[str, Any]:
        """ArviZ results, tables and surrogates to save, by file name."""
        return {}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.to_dict("records")


def plain_study(study: Study | PreparedStudy) -> Study:
    return study.study if isinstance(study, PreparedStudy) else study
