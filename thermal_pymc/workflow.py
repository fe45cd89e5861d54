"""A study from its file to its report."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from thermal_pymc.inference.results.provenance import FORMAT_VERSION, Seed, provenance, versions
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.progress import progress_bar
from thermal_pymc.report import folder
from thermal_pymc.report.answer_validation import answer_validation
from thermal_pymc.report.answers import SHARED, Answer, Sitting, answer_rivals
from thermal_pymc.report.page import render_report
from thermal_pymc.study.prepared import prepared
from thermal_pymc.study.study import Study, load_study

# In the order of the report.
_QUESTIONS: dict[str, Callable[[Sitting], Answer]] = SHARED | {
    "rivals": answer_rivals,
    "validation": answer_validation,
}


def run(
    study: Study | str | PathLike[str],
    out: str | PathLike[str],
    *,
    random_seed: Seed = None,
    overwrite: bool = False,
    progressbar: bool = True,
) -> dict[str, Any]:
    """Answer a study's questions, write the results to the folder `out` and return the summary.

    A run that was interrupted goes on from where it stopped, if the study is unchanged.
    """
    study = study if isinstance(study, Study) else load_study(study)
    folder.check_destination(out := Path(out), overwrite)
    inputs = [{"name": f.name, "sha256": folder.digest(f)} for f in dict.fromkeys(study.files)]
    with _collected_warnings() as cautions:
        models = [prepared(s, out, progressbar).model for s in (study, *study.rivals.values())]
    # A simulator's outputs stand for its code, which the files may not cover.
    outputs = [getattr(getattr(model, "emulator", None), "envelope", None) for model in models]
    written = folder.plain(study.keys.model_dump(by_alias=True, exclude_unset=True, warnings=False))
    asked = study_seed(study, random_seed) if random_seed is not None else None
    identity = joblib.hash([json.dumps(written), inputs, outputs, asked, versions()])
    workspace = folder.Workspace(out, identity)
    seed = workspace.once("seed", lambda: study_seed(study, asked))
    sitting, answers = Sitting(study, seed, workspace.path, progressbar), []

    def answered(question: str) -> dict[str, Any]:
        with _collected_warnings() as said:
            answer = _QUESTIONS[question](sitting)
        return vars(answer) | {"warnings": said}

    for question in (name for name in _QUESTIONS if name in study.questions):
        with progress_bar(question.capitalize(), None, progressbar):
            answers.append(workspace.once(question, lambda name=question: answered(name)))  # type: ignore[misc]
    by_key = {key: answer for answer in answers for key in answer["summary"]}
    verdict = by_key["joint"]["summary"]["joint"]["verdict"] if "joint" in by_key else None
    if verdict == "rejected" and "compliance" in by_key:
        by_key["compliance"]["findings"].insert(
            1, "That rests on a model which the experiments reject."
        )
    failures = [failure for answer in answers for failure in answer["failures"]]
    refusal = ["This run has not converged, so it gives no verdict.", *failures]
    summary = {
        "format_version": FORMAT_VERSION,
        "title": study.title,
        "notes": study.notes,
        "converged": not failures,
        "findings": refusal if failures else [f for answer in answers for f in answer["findings"]],
        "warnings": list(
            dict.fromkeys(study.cautions + cautions + [w for a in answers for w in a["warnings"]])
        ),
        "temperature_unit": study.temperature_unit,
        "validation": [],
        **{key: value for answer in answers for key, value in answer["summary"].items()},
        "study": written,
        "study_text": study.text,
        "inputs": inputs,
        "provenance": provenance(seed),
    }
    if failures:
        _withdraw_verdicts(summary)
    readings = pd.concat(
        [e.table for e in study.experiments] or [pd.DataFrame()], ignore_index=True
    )
    if len(readings):
        sitting.save("readings.nc", readings)
    return workspace.finish(summary, render_report(study, summary, answers), overwrite)


def _withdraw_verdicts(summary: dict[str, Any]) -> None:
    for part in (summary, *summary.get("rivals", [])):
        for question in part.keys() & {"joint", "compliance"}:
            part[question]["verdict"] = None


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """What the analyst should know goes into the report. Convergence is reported by itself."""
    said: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield said
    kinds = (UserWarning, RuntimeWarning)
    ours = (w for w in caught if "thermal_pymc" in w.filename and w.category in kinds)
    said += dict.fromkeys(str(w.message) for w in ours)
