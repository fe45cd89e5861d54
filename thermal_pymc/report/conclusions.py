"""The joint verdict, calibration and compliance, in plain words."""

import pandas as pd

from thermal_pymc.questions.calibration.result import Calibration
from thermal_pymc.questions.compliance import Compliance
from thermal_pymc.questions.verdict import JointFactor
from thermal_pymc.report.style import symbol
from thermal_pymc.study.measurement import Size

_OPENINGS = {
    "supported": "The experiments support the model as it stands, against an error of {}.",
    "rejected": "The experiments reject the model as it stands, in favour of an error of {}.",
    "inconclusive": "The experiments are inconclusive on whether the model errs by {}.",
    None: "There is no verdict on an error of {}.",
}
_DECISIONS = {
    "meets": "The design meets the requirement.",
    "fails": "The design does not meet the requirement.",
    "undecided": "The data cannot say whether the design meets the requirement.",
    None: "",
}


def size_text(size: Size, unit: str) -> str:
    return str(size) if size.relative else f"{size} {symbol(unit)}"


def joint_findings(joint: JointFactor, unit: str) -> list[str]:
    third, _, triple = joint.sizes.log10_bayes_factor
    stated = joint.experiments[joint.experiments.factor == 1]
    worst = stated.loc[stated.log10_bayes_factor.idxmin()]
    findings = [
        _OPENINGS[joint.verdict].format(size_text(joint.discrepancy, unit)),
        f"The joint log₁₀ Bayes factor is {joint.log10:+.2f} ± {joint.log10_mcse:.2f}, where "
        f"positive favours the model. It is {third:+.1f} at a third of that size and {triple:+.1f} "
        "at three times it.",
    ]
    if len(stated) > 1:
        findings.append(
            f"“{worst.experiment}” favours it least, at {worst.log10_bayes_factor:+.1f}."
        )
    return findings


def rival_finding(row: pd.Series) -> str:
    strength = abs(row.log10_bayes_factor)
    rival, own = f"“{row.rival}”", "the study's model"
    better, worse = (rival, own) if row.log10_bayes_factor > 0 else (own, rival)
    verb = "barely distinguish" if strength < 0.5 else "favour"
    return (
        f"The data {verb} {better} {'from' if strength < 0.5 else 'over'} {worse}: log₁₀ Bayes "
        f"factor {strength:.2f} ± {row.log10_mcse:.2f}."
    )


def compliance_findings(result: Compliance, unit: str) -> list[str]:
    lower, upper = result.interval
    chance = f"{result.probability:.3g}" if result.probability > 1e-15 else "too small to resolve"
    opening = (
        f"{_DECISIONS[result.verdict]} The chance of exceeding {result.limit:g} {symbol(unit)} is "
        f"{chance}"
    )
    interval = f" (90 % credible interval {lower:.2g} to {upper:.2g})" * (upper > lower)
    findings = [f"{opening}{interval}.".strip()]
    if result.confidence is not None:
        extreme = "under 1%" if result.confidence < 0.5 else "over 99%"
        sure = extreme if abs(result.confidence - 0.5) > 0.49 else f"{result.confidence:.0%}"
        findings.append(f"The confidence that it is under {result.requirement:g} is {sure}.")
    leads = result.drivers.drop_duplicates("kind").set_index("kind")["name"]
    causes = {
        "variability": "Specimens differ most through",
        "knowledge": "The interval owes most to",
    }
    findings += [f"{causes[kind]} {name}." for kind, name in leads.items()]
    outside = result.extrapolation[result.extrapolation.beyond > 0.005]
    if len(outside):
        listed = ", ".join(f"{row['name']} by {row.beyond:.0%}" for _, row in outside.iterrows())
        findings.append(f"The conditions lie outside the tests: {listed}.")
    return findings


def calibration_findings(calibration: Calibration, trends: pd.DataFrame) -> list[str]:
    parameters, unit = calibration.parameters, symbol(calibration.unit)
    scores = calibration.scores if calibration.has_readings else pd.DataFrame()
    opening = "The model was calibrated."
    if "fitted" in scores.index:
        error = f"{scores.rms_model['fitted']:.3g} {unit}"
        opening = f"Calibrated, the model is within {error} RMS of the readings it was fitted to."
    findings = [opening]
    if "held out" in scores.index:
        held = scores.loc["held out"]
        findings.append(
            f"It predicts the held-out readings within {held.rms_prediction:.3g} {unit} RMS. Its "
            f"{calibration.level:.0%} bands, ±{held.half_width:.3g} {unit} on average, cover "
            f"{held.coverage:.0%} of them."
        )
    if uninformed := list(parameters.index[~parameters.informed.astype(bool)]):
        findings.append(f"The data did not inform {', '.join(uninformed)}.")
    elif len(parameters):
        findings.append("The data informed every parameter.")
    if assumed := [name for name in calibration.assumed if name in parameters.index]:
        findings.append(f"Assumed uniform over the runs' range: {', '.join(assumed)}.")
    for row in trends[trends.trend].itertuples() if len(trends) else ():
        findings.append(
            f"The material tests show that {row.property} changes with temperature: "
            f"{row.intercept:.4g} {row.slope:+.4g}·T."
        )
    return findings + calibration.flags
