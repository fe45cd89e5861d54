"""The parameters, and how well the calibrated model predicts."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.questions.calibration.answer import CalibrationAnswer
from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.inquiry import Inquiry
from thermal_pymc.report import calibration as plots
from thermal_pymc.report import style
from thermal_pymc.report.page import (
    MOST_FIGURES,
    Section,
    address,
    picture,
    render,
)
from thermal_pymc.report.style import symbol
from thermal_pymc.report.surrogate import plot_component_errors, plot_directions
from thermal_pymc.study.study import Study


def section(answer: CalibrationAnswer, inquiry: Inquiry) -> Section:
    study, result, summary = inquiry.study, answer.result, answer.summary()["calibration"]
    unit = symbol(study.temperature_unit)
    figures: dict[str, Any] = {"parameters": _parameter_figures(study, result), "experiments": []}
    for name in _most_telling(result.bands) if study.experiments else ():
        panels = (
            partial(plot, result, name) for plot in (plots.plot_bands, plots.plot_discrepancy)
        )
        figures["experiments"].append(picture(*panels))
    if surrogate := result.surrogate:
        units = {"unit": study.temperature_unit, "time_unit": study.time_unit}

        def directions(ax: Any) -> None:
            plot_directions(surrogate, **units, ax=ax).set_xlabel(style.axis_label(study))

        figures["surrogate"] = picture(directions, partial(plot_component_errors, surrogate))
    run = "{method}, {convergence} (largest R-hat {max_r_hat:.3f}, least ESS {min_ess:.0f})"
    diagnostics = [("calibration", run.format(**summary))]
    if error := result.discretisation_error:
        diagnostics.append(("solver", f"errs by up to {error:.2g} {unit} where the posterior lies"))
    if study.keys.model.kind == "python" and not surrogate:
        diagnostics.append(("simulator", "called directly, with no surrogate"))
    html = render("calibration", **summary, figures=figures, unit=unit)
    return Section(_findings(result, answer.trends) + answer.flags, html, diagnostics)


def _findings(calibration: Calibration, trends: pd.DataFrame) -> list[str]:
    parameters, unit = calibration.parameters, symbol(calibration.study.temperature_unit)
    scores = calibration.scores if calibration.study.experiments else pd.DataFrame()
    opening = "The model was calibrated."
    if "fitted" in scores.index:
        error = f"{scores.rms_model['fitted']:.3g} {unit}"
        opening = f"Calibrated, the model is within {error} RMS of the readings it was fitted to."
    findings = [opening]
    if "held out" in scores.index:
        held = scores.loc["held out"]
        findings.append(
            f"The model alone predicts the held-out readings within {held.rms_model:.3g} {unit} "
            f"RMS. With its errors, it does within {held.rms_prediction:.3g} {unit}. Its "
            f"{calibration.level:.0%} bands, ±{held.half_width:.3g} {unit} on average, cover "
            f"{held.coverage:.0%} of them."
        )
    findings += _what_was_learnt(calibration)
    if assumed := [name for name in calibration.study.assumed if name in parameters.index]:
        findings.append(f"Assumed uniform over the runs' range: {', '.join(assumed)}.")
    for row in trends[trends.trend].itertuples() if len(trends) else ():
        findings.append(
            f"The material tests show that {row.property} changes with temperature: "
            f"{row.intercept:.4g} {row.slope:+.4g}·T."
        )
    if terms := [name.removeprefix("error_") for name in calibration.assumed_terms]:
        findings.append(f"The priors of these error terms are assumed: {', '.join(terms)}.")
    return findings


def _what_was_learnt(calibration: Calibration) -> list[str]:
    """Readings that the model cannot follow teach it little, however much they hold."""
    parameters, kinds = calibration.parameters, {doubt.kind for doubt in calibration.doubts}
    if uninformed := ", ".join(parameters.index[~parameters.informed.astype(bool)]):
        if "misfit" in kinds:
            return [f"The model misses its readings, and little was learnt of {uninformed}."]
        return [f"The data did not inform {uninformed}."]
    is_informed = len(parameters) and not kinds & {"combination", "bound"}
    return ["The data informed every parameter."] if is_informed else []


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
    if study.materials or isinstance(study.model, Wall):
        drawn = dict.fromkeys((each.name, each.layer + 1) for each in study.materials)
        properties = list(drawn)[:2] or [("k", 1), ("rho_c", 1)]
        figures.append(picture(*(partial(plots.plot_property, result, *p) for p in properties)))
    return figures


def _most_telling(bands: pd.DataFrame) -> list[Any]:
    """The experiments to draw: those held out, then the worst fitted, in the study's order."""
    misses = bands.assign(miss=bands.discrepancy.abs()).groupby("experiment", sort=False)
    worst = misses[["held_out", "miss"]].max().sort_values(["held_out", "miss"])
    return [name for name in bands.experiment.unique() if name in worst.index[-MOST_FIGURES // 2 :]]
