"""A study as it was understood, for people to check."""

from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.priors import Prior
from thermal_pymc.physics.description import History, Slot
from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.model_units import takes_model_unit
from thermal_pymc.study.records import Record
from thermal_pymc.study.requirement import Requirement
from thermal_pymc.study.simulator import Simulator
from thermal_pymc.study.study import Study

Lines = list[tuple[str, str]]


def describe_model(study: Study) -> Lines:
    model, keys = study.model, study.keys.model
    lines = [("kind", str(keys.kind)), ("questions", ", ".join(study.questions))]
    if isinstance(model, Wall):
        lines.append(("layers", f"{len(model.layers)}, {model.geometry}"))
        for name in ("front", "back"):
            parts = [key for key, value in vars(getattr(model, name)).items() if value]
            lines.append((f"{name} face", ", ".join(parts) or "insulated"))
    if isinstance(model, Simulator) and model.table:
        lines.append(("runs", f"{len(model.table.inputs)}, of {', '.join(model.sensors[:20])}"))
    elif study.surrogate_kind:
        lines.append(("surrogate", f"{study.surrogate_kind}, from up to {keys.runs} runs"))
    elif keys.kind == "python" and keys.surrogate is None:
        lines.append(("surrogate", f"gp, from up to {keys.runs} runs, if the function is slow"))
    if takes_model_unit(study.keys):
        lines.append(
            ("plain readings and limits", f"{study.temperature_unit}, the model's; assumed")
        )
    if study.time_unit not in ("s", "m", ""):
        lines.append((f"plain {study.axis}s", f"{study.time_unit}, the model's; assumed"))
    for each in (study, *study.rivals.values()):
        if isinstance(each.model, Simulator) and each.model.code:
            lines.append(("RUNS CODE", f"{each.model.code}; run this study only if you trust it"))
    sizes = {"tolerance": study.tolerance, "discrepancy that matters": study.joint}
    lines += [(name, str(size)) for name, size in sizes.items() if size]
    lines += [("rival", name) for name in study.rivals]
    for pair in study.correlations:
        stated = (
            f"learnt, from {pair.value}" if isinstance(pair.value, Prior) else f"{pair.value:g}"
        )
        lines.append((f"correlation of {' with '.join(pair.inputs)}", stated))
    for tests in study.materials:
        span = f"{tests.values.min():g} to {tests.values.max():g} {tests.unit}"
        lines.append((f"tests of {tests.name}", f"{len(tests.values)}, {span}"))
    if study.requirement:
        lines += _requirement(study, study.requirement)
    return lines


def _requirement(study: Study, requirement: Requirement) -> Lines:
    names, (start, end) = {1: "limit", -1: "lower limit"}, requirement.window
    lines = [
        (names[side], f"{requirement.limit_on(side):g} {study.temperature_unit}")
        for side in requirement.sides
    ]
    span = f"from {start:g} to {end:g}" if start < end else f"at {end:g}"
    return [*lines, ("held", f"{span} {study.time_unit}" + ", anywhere" * requirement.is_anywhere)]


def describe_errors(study: Study, has_surrogate: bool) -> Lines:
    """The error terms of the questions that are asked, and which of their priors are assumed."""
    lines, rows = [], []
    if "calibration" in study.questions and study.experiments:
        errors = study.errors.for_calibration(has_surrogate)
        lines.append(("likelihood", f"{errors.likelihood}, by the {errors.algorithm} algorithm"))
        rows += errors.described()
    if {"joint", "rivals"} & set(study.questions):
        rows += study.errors.for_verdict(has_surrogate, study.joint).described()
    if study.joint:
        # The prior of the error's size follows the readings, so only the result can list it.
        terms_of_verdict = study.errors.for_adequacy(has_surrogate, 1.0).described()
        rows += [row for row in terms_of_verdict if not row["term"].startswith("error_log_")]
    terms = {
        row["term"]: f"{row['meaning']}; {row['prior']}" + "; assumed" * row["assumed"]
        for row in rows
    }
    return lines + list(terms.items())


def describe_experiment(study: Study, experiment: Experiment) -> Lines:
    """Each input, measurement and sensor, with what was read for it."""
    lines = [("readings", experiment.source)] if experiment.source else []
    for name, value in experiment.inputs.items():
        if (spec := study.model.inputs.get(name)) and spec.is_internal:
            continue
        unit = study.input_units.get(name, "")
        text = f"{value} {unit}" if isinstance(value, Prior) else f"{value:g} {unit}"
        is_shared = isinstance(value, Prior) and name not in experiment.own
        notes = ["shared"] * (is_shared and len(study.experiments) > 1) + ["assumed"] * (
            name in study.assumed
        )
        lines.append((name, "; ".join([text.strip(), *notes])))
        if measured := experiment.measured.get(name):
            lines.append((f"{name}, measured", f"{measured.value:g} {unit}; {measured.error}"))
    for name, history in experiment.load.histories:
        record = experiment.records.get(name)
        lines.append((name, _history(study, history, study.input_units[name], record)))
    for name, trace in experiment.traces.items():
        sensor, values = experiment.sensors[name], trace.observed
        parts = [f"depth {sensor.depth:g} m"] * (study.model.sensors is None)
        times = f"{trace.time.min():g} to {trace.time.max():g} {study.time_unit}"
        if values.notna().any():
            span = f"{values.min():g} to {values.max():g} {study.temperature_unit}"
            parts += [f"{len(trace)} readings, {times}, {span}", str(sensor.error)]
            if sensor.lag:
                parts.append(f"lag {_slot(sensor.lag, study.time_unit)}")
            parts += [f"{trace.held_out.sum()} held out"] * bool(trace.held_out.any())
        else:
            parts.append(times)
        lines.append((f"sensor {name}", "; ".join(parts)))
    return lines


def _history(study: Study, history: History, unit: str, record: Record | None) -> str:
    numbers = [value for value in history.values if not isinstance(value, str)]
    names = dict.fromkeys(value for value in history.values if isinstance(value, str))
    parts = [
        f"a history of {len(history.times)} values" + (f" from {record.source}" if record else "")
    ]
    parts.append(f"{history.times[0]:g} to {history.times[-1]:g} {study.time_unit}")
    if numbers:
        parts.append(f"{min(numbers):g} to {max(numbers):g} {unit}".strip())
    parts += [*names, *(f"times {_slot(factor, '')}" for factor in history.factors)]
    return ", ".join(parts)


def _slot(slot: Slot, unit: str) -> str:
    return slot if isinstance(slot, str) else f"{slot:g} {unit}".strip()


def describe_conditions(study: Study) -> list[tuple[str, Lines]]:
    """Each experiment's lines under its name. Those that all of them have are given once."""
    each = [(e.name, describe_experiment(study, e)) for e in study.conditions]
    common = [line for line in each[0][1] if all(line in lines for _, lines in each)]
    if len(each) == 1 or not common:
        return each
    own = [(name, [line for line in lines if line not in common]) for name, lines in each]
    return [("In every case", common), *own]


def describe(study: Study) -> str:
    parts = [(study.title, describe_model(study))]
    parts += [(f"{name}:", lines) for name, lines in describe_conditions(study)]
    if errors := describe_errors(study, bool(study.surrogate_kind)):
        parts.append(("Error terms, which `[errors]` can state:", errors))
    blocks = ([title, *(f"  {name}: {text}" for name, text in lines)] for title, lines in parts)
    return "\n\n".join([*map("\n".join, blocks), *(f"Note: {note}" for note in study.cautions)])
