"""Inputs that vary together between specimens."""

from collections.abc import Sequence
from dataclasses import dataclass

from thermal_pymc.study import schema
from thermal_pymc.study.experiment import Experiment


@dataclass(frozen=True)
class Correlation:
    inputs: tuple[str, str]


def read_correlations(
    keys: schema.StudySection, conditions: Sequence[Experiment]
) -> tuple[Correlation, ...]:
    if keys.correlations:
        raise NotImplementedError
    return ()
