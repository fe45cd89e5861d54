"""A study from its file to its report."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from thermal_pymc.inference.results.provenance import FORMAT_VERSION, Seed, provenance, versions
from thermal_pymc.inference.retries import study_seed
from thermal_pymc.progress import progress_bar
from thermal_pymc.questions.inquiry import Inquiry, plain_study
from thermal_pymc.report import folder
from thermal_pymc.report.page import render_report, section_of
from thermal_pymc.study.asked import Question, questions_of
from thermal_pymc.study.preparation import prepare
from thermal_pymc.study.prepared import PreparedStudy
from thermal_pymc.study.study import Study, load_study


def run(
    study: Study | PreparedStudy | str | PathLike[str],
    out: str | PathLike[str],
    *,
    random_seed: Seed = None,
    overwrite: bool = False,
    progressbar: bool = True,
) -> dict[str, Any]:
    """Answer all of a study's questions, and write its report and results.

    A run that was interrupted goes on from where it stopped, if the study is unchanged.

    Parameters
    ----------
    study : Study or path
    out : path
        The folder to write to.
    random_seed : int, optional
        By default the study's, or a fresh one, which is recorded.
    overwrite : bool
        Whether to replace results that the folder holds already.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    dict
        The contents of `summary.json`.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> tp.run(tp.copy_example("sandia-2005", "my-study"), "results")["converged"]
    True
    """
    subject = study if isinstance(study, Study | PreparedStudy) else load_study(study)
    study = plain_study(subject)
    study.require_noise_for(study.questions)
    folder.check_destination(out := Path(out), overwrite)
    inputs = [{"name": f.name, "sha256": folder.digest(f)} for f in dict.fromkeys(study.files)]
    with _collected_warnings() as cautions:
        subjects = subject, *study.rivals.values()
        prepared, *rivals = (prepare(s, work=out, progressbar=progressbar) for s in subjects)
    written = folder.plain(study.keys.model_dump(by_alias=True, exclude_unset=True, warnings=False))
    asked = study_seed(study, random_seed) if random_seed is not None else None
    outputs = [_outputs(each) for each in (prepared, *rivals)]
    identity = joblib.hash([json.dumps(written), inputs, outputs, asked, versions()])
    workspace = folder.Workspace(out, identity)
    seed, work = workspace.once("seed", partial(study_seed, study, asked)), workspace.path / "work"
    of_rivals = tuple(
        Inquiry(rival, seed, progressbar, work / f"rival-{number}-checkpoint")
        for number, rival in enumerate(rivals, start=1)
    )
    inquiry, answers = Inquiry(prepared, seed, progressbar, work / "checkpoint", of_rivals), []
    for question in sorted(questions_of(study), key=lambda question: question.rank):
        with progress_bar(question.name.capitalize(), None, progressbar):
            answers.append(
                workspace.once(question.name, partial(_answered, question, inquiry, workspace))
            )
    by_key = {key: answer for answer in answers for key in answer["summary"]}
    verdict = by_key["joint"]["summary"]["joint"]["verdict"] if "joint" in by_key else None
    # A design that would have met its requirement has been told this already.
    compliance = by_key.get("compliance")
    if verdict == "rejected" and compliance and not compliance["flags"]:
        compliance["findings"].insert(1, "That rests on a model which the experiments reject.")
    failures = [failure for answer in answers for failure in answer["failures"]]
    refusal = [
        "This run has not converged or has failed a check, so it gives no verdict.",
        *dict.fromkeys(failures + [flag for answer in answers for flag in answer["flags"]]),
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "title": study.title,
        "notes": study.notes,
        "converged": not failures,
        "findings": refusal if failures else [f for answer in answers for f in answer["findings"]],
        "warnings": list(
            dict.fromkeys(
                [*study.cautions, *cautions] + [w for a in answers for w in a["warnings"]]
            )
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
        workspace.save("readings.nc", readings)
    if len(study.left_out):
        workspace.save("left-out.nc", study.left_out)
    return workspace.finish(summary, render_report(prepared, summary, answers), overwrite)


def _answered(question: Question, inquiry: Inquiry, workspace: folder.Workspace) -> dict[str, Any]:
    """One question's part of the summary and of the report, with its files saved."""
    with _collected_warnings() as said:
        answer = inquiry.answer(question)
        section = section_of(question, answer, inquiry)
        for name, content in answer.files().items():
            workspace.save(name, content)
    numbers = {"summary": answer.summary(), "failures": answer.failures, "warnings": said}
    return section._asdict() | numbers | {"flags": answer.flags}


def _outputs(prepared: PreparedStudy) -> list[Any]:
    """A simulator's outputs stand for its code, which the study's files may not cover."""
    return [
        getattr(model, "example", None)
        or getattr(getattr(model, "emulator", None), "envelope", None)
        for model in prepared.models.values()
    ]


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
