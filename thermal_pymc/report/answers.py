"""Each of a study's questions, answered for `run`: numbers, words, a page and files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.surrogates.sobol import sobol_indices
from thermal_pymc.models.surrogates.surrogate import Surrogate
from thermal_pymc.questions import judge
from thermal_pymc.questions.calibration.calibrate import calibrate
from thermal_pymc.questions.calibration.direct_calibration import DirectCalibration
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.report import calibration as plots
from thermal_pymc.report import conclusions, style, verdicts
from thermal_pymc.report.page import MOST_FIGURES, address, picture, render
from thermal_pymc.report.surrogate import plot_component_errors, plot_directions
from thermal_pymc.study.prepared import prepared
from thermal_pymc.study.study import Study


@dataclass
class Answer:
    """`summary` joins summary.json. `failures` say what has not converged."""

    summary: dict[str, Any]
    findings: list[str]
    html: str
    failures: list[str] = field(default_factory=list)
    diagnostics: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Sitting:
    """One run of one study. Files go to `folder`, with `prefix` before their names."""

    study: Study
    seed: int
    folder: Path
    progressbar: bool
    prefix: str = ""

    @cached_property
    def calibration(self) -> Calibration:
        checkpoint = self.folder / "work" / f"{self.prefix}checkpoint"
        options = {"random_seed": self.seed, "progressbar": self.progressbar}
        return calibrate(self.study, **options, checkpoint=checkpoint)  # type: ignore[arg-type]

    @property
    def unit(self) -> str:
        return style.symbol(self.study.temperature_unit)

    def save(self, name: str, result: Any) -> str:
        """An ArviZ result or a table, as netCDF."""
        if isinstance(result, pd.DataFrame):
            attrs, result = result.attrs, result.rename_axis("reading").to_xarray()
            result.attrs = attrs
            for labels in (v for v in result.values() if v.dtype == object and v.size > 10_000):
                labels.encoding = {"dtype": "S1", "zlib": True}  # far smaller than one string each
        result.to_netcdf(str(self.folder / (name := self.prefix + name)), engine="h5netcdf")
        return name


def answer_joint(sitting: Sitting) -> Answer:
    study, seeded = sitting.study, {"random_seed": sitting.seed}
    joint = judge.joint_factor(study, random_seed=sitting.seed)
    metrics = judge.validation_metrics(study, **seeded)
    stated = joint.experiments[joint.experiments.factor == 1]
    summary = {
        "verdict": joint.verdict,
        "converged": joint.converged,
        "discrepancy": str(joint.discrepancy),
        "log10_bayes_factor": joint.log10,
        "log10_mcse": joint.log10_mcse,
        "sizes": _records(joint.sizes),
        "experiments": _records(joint.experiments),
        "metrics": _records(metrics.regimes),
        "leave_one_out": _records(metrics.experiments),
    }
    html = render(
        "joint",
        **summary,
        each=_records(stated.merge(metrics.experiments, "left")),
        figure=picture(
            partial(verdicts.plot_joint, joint), partial(verdicts.plot_u_pooling, metrics)
        ),
        tolerance=conclusions.size_text(study.tolerance or joint.discrepancy, sitting.unit),
        unit=sitting.unit,
    )
    state = "converged" if joint.converged else "not converged"
    return Answer(
        {"joint": summary},
        conclusions.joint_findings(joint, sitting.unit),
        html,
        ["The joint factor's importance weights are worth too few draws."] * (not joint.converged),
        [("joint factor", f"nested importance sampling, {state}; an ESS of 400 is needed")],
    )


def answer_compliance(sitting: Sitting) -> Answer:
    study = sitting.study
    calibration = sitting.calibration if study.experiments or study.materials else None
    result = judge.compliance(study, calibration, random_seed=sitting.seed)
    tables = {"drivers": _records(result.drivers), "extrapolation": _records(result.extrapolation)}
    figure = picture(partial(verdicts.plot_compliance, result))
    return Answer(
        {"compliance": result.figures | tables},
        conclusions.compliance_findings(result, sitting.unit),
        render("compliance", figures=result.figures, **tables, figure=figure, unit=sitting.unit),
        ["Compliance rests on a calibration that has not converged."] * (not result.converged),
        [("compliance", f"line sampling, for each of {len(result.draws)} states of knowledge")],
    )


def answer_calibration(sitting: Sitting) -> Answer:
    study, result = sitting.study, sitting.calibration
    attrs, trends = result.posterior.attrs, judge.material_trends(study)
    summary = {key: attrs[key] for key in ("method", "convergence", "max_r_hat", "min_ess")} | {
        "converged": result.converged,
        "parameters": _records(result.parameters.reset_index()),
        "uninformed": list(result.parameters.query("not informed").index),
        "others": _records(result.others.reset_index()),
        "level": result.level,
        "scores": _records(result.scores.reset_index()) if result.has_readings else [],
        "materials": _records(trends),
        "flags": result.flags,
        "discretisation_error": result.discretisation_error,
        "surrogate": None,
        "file": sitting.save("calibration.nc", result.idata),
    }
    figures: dict[str, Any] = {"parameters": _parameter_figures(study, result), "experiments": []}
    if result.has_readings:
        sitting.save("bands.nc", result.bands)
        for name in _most_telling(result.bands):
            panels = (
                partial(plot, result, name) for plot in (plots.plot_bands, plots.plot_discrepancy)
            )
            figures["experiments"].append(picture(*panels))
    if isinstance(surrogate := getattr(prepared(study).model, "emulator", None), Surrogate):
        surrogate.save(sitting.folder / f"{sitting.prefix}surrogate.nc")
        about = {"kind": surrogate.kind, "runs": len(surrogate.design)}
        known = {
            name: prior for name, prior in result.priors.items() if name in surrogate.input_names
        }
        failed = study.built["failed_runs"]
        summary |= {
            "surrogate": about | {"components": surrogate.components} | surrogate.check,
            "sobol": _records(sobol_indices(surrogate, known).reset_index(names="input")),
            "failed_runs": _records(failed.assign(run=failed.index + 1)),
        }
        figures["surrogate"] = picture(
            partial(plot_directions, surrogate, unit=result.unit, time_unit=result.time_unit),
            partial(plot_component_errors, surrogate),
        )
    run = (
        f"{attrs['method']}, {attrs['convergence']} (largest R-hat {attrs['max_r_hat']:.3f}, "
        f"least ESS {attrs['min_ess']:.0f})"
    )
    solver = f"errs by up to {result.discretisation_error:.2g} {sitting.unit} at the fitted inputs"
    return Answer(
        {"calibration": summary},
        conclusions.calibration_findings(result, trends),
        render("calibration", **summary, figures=figures, unit=sitting.unit),
        [f"The calibration has {attrs['convergence']}."] * (not result.converged),
        [("calibration", run)] + [("solver", solver)] * bool(result.discretisation_error),
    )


def answer_rivals(sitting: Sitting) -> Answer:
    """Each rival's factor, and its own answers to the study's other questions."""
    table = judge.compare_models(sitting.study, random_seed=sitting.seed)
    rows, html = _records(table), render("rivals", rows=_records(table))
    answer = Answer({"rivals": rows}, [], html)
    for index, rival in enumerate(sitting.study.rivals.values()):
        answer.findings.append(conclusions.rival_finding(table.iloc[index]))
        if not table.converged[index]:
            answer.failures.append(f"The factor for “{rival.title}” has not converged.")
        own = Sitting(
            rival, sitting.seed, sitting.folder, sitting.progressbar, f"rival-{index + 1}-"
        )
        for question in (name for name in SHARED if name in sitting.study.questions):
            part, label = SHARED[question](own), f"With “{rival.title}”: "
            rows[index] |= part.summary
            answer.findings.append(label + " ".join(part.findings[:2]))
            answer.failures += [label + failure for failure in part.failures]
            answer.diagnostics += [(label + name, line) for name, line in part.diagnostics]
            answer.html += part.html.replace("<h2>", render("label", label=label), 1)
    return answer


SHARED: dict[str, Callable[[Sitting], Answer]] = {
    "joint": answer_joint,
    "compliance": answer_compliance,
    "calibration": answer_calibration,
}


def _parameter_figures(study: Study, result: Calibration) -> list[str]:
    figures, count = [], len(result.priors)
    if count:
        rows = -(-count // 4)
        figure = Figure(figsize=(11, 1.7 * rows), layout="constrained")
        plots.plot_marginals(result, ax=figure.subplots(rows, 4))
        figures.append(address(figure))
    if count > 1:
        names = list(result.parameters.sd_over_prior.nsmallest(16).index)
        figure = Figure(figsize=(max(0.7 * len(names), 6),) * 2)
        ordered = [name for name in result.priors if name in names]
        plots.plot_pairs(result, ordered, ax=style.square_grid(figure, len(names)))
        figures.append(address(figure, "png"))
    if isinstance(result, DirectCalibration) and (study.materials or isinstance(study.model, Wall)):
        drawn = dict.fromkeys((each.name, each.layer + 1) for each in study.materials)
        properties = list(drawn)[:2] or [("k", 1), ("rho_c", 1)]
        figures.append(picture(*(partial(plots.plot_property, result, *p) for p in properties)))
    return figures


def _most_telling(bands: pd.DataFrame) -> list[Any]:
    """The experiments to draw: those held out, then the worst fitted, in the study's order."""
    misses = bands.assign(miss=bands.discrepancy.abs()).groupby("experiment", sort=False)
    worst = misses[["held_out", "miss"]].max().sort_values(["held_out", "miss"])
    return [name for name in bands.experiment.unique() if name in worst.index[-MOST_FIGURES // 2 :]]


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.to_dict("records")
