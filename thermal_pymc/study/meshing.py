"""The cases that a built-in model's mesh and steps are chosen for."""

from collections.abc import Mapping, Sequence

import numpy as np

from thermal_pymc.models.builtin.conduction import Conduction
from thermal_pymc.models.interface import Case, ForwardModel
from thermal_pymc.study.experiment import Experiment

# The normal scores of the priors in turn, repeated as need be. Any two neighbours meet in all four
# ways, so that two knots of a history differ even where their priors are the same.
_SPREAD_SCORES = ((1, -1), (-1, 1), (1, 1, -1, -1), (-1, -1, 1, 1))


def first_meshed(model: ForwardModel, conditions: Sequence[Experiment]) -> ForwardModel:
    """A built-in model, for the nominal inputs of `conditions` and the spread of their priors."""
    if not isinstance(model, Conduction):
        return model
    spread = [whole_case(each, inputs) for each in conditions for inputs in _spread_of(each)]
    return model.resolved([whole_case(each) for each in conditions], spread)


def whole_case(experiment: Experiment, inputs: Mapping[str, float] | None = None) -> Case:
    """`Experiment.case` with every reading, since the one that follows a jump errs the most."""
    inputs = experiment.nominal | dict(inputs or {})
    places, times = [], []
    for name, trace in experiment.traces.items():
        sensor, read = experiment.sensors[name], trace.time.to_numpy()
        # If the test started early, the last reading is later on the model's clock.
        times.append(np.append(read, read[-1] - sensor.delays[0]) if sensor.start else read)
        places.append(np.full(len(times[-1]), sensor.place(inputs)))
    return Case(inputs, np.concatenate(places), np.concatenate(times))


def _spread_of(experiment: Experiment) -> list[dict[str, float]]:
    """Up to four sets of the unknown inputs, each a standard deviation from its prior's centre."""
    priors = {n: prior for n, prior in experiment.priors.items() if n not in experiment.measured}
    if not priors:
        return []
    scores = np.unique([np.resize(each, len(priors)) for each in _SPREAD_SCORES], axis=0)
    columns = [p.at_scores(z) for p, z in zip(priors.values(), scores.T * 1.0, strict=True)]
    return [dict(zip(priors, row, strict=True)) for row in np.transpose(columns).tolist()]
