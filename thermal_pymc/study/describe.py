"""A study as it was understood, for people to check."""

from thermal_pymc.study.experiment import Experiment
from thermal_pymc.study.priors import Prior
from thermal_pymc.study.study import Study


def describe_experiment(study: Study, experiment: Experiment) -> list[tuple[str, str]]:
    """Each input, measurement and sensor, with what was read for it."""
    lines = []
    for name, value in experiment.inputs.items():
        unit = study.model.inputs[name].unit
        lines.append((name, f"{value} {unit}" if isinstance(value, Prior) else f"{value:g} {unit}"))
        if measured := experiment.measured.get(name):
            lines.append((f"{name}, measured", f"{measured.value:g} {unit}; {measured.error}"))
    for name, sensor in experiment.sensors.items():
        trace = experiment.readings[experiment.readings.sensor == name]
        times, values = trace.time.values, trace.values
        lines.append(
            (
                f"sensor {name}",
                f"depth {sensor.depth:g} m; {trace.size} readings, {times.min():g} to "
                f"{times.max():g} s, {values.min():g} to {values.max():g} "
                f"{study.temperature_unit}; {sensor.error}",
            )
        )
    return lines


def describe(study: Study) -> str:
    lines = [study.title, f"tolerance: {study.tolerance or 'none'}"]
    for experiment in study.experiments:
        lines += ["", f"{experiment.name} (from {experiment.source})"]
        lines += [f"  {name}: {text}" for name, text in describe_experiment(study, experiment)]
    return "\n".join(lines)
