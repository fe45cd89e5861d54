"""Tests of a material's properties."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from thermal_pymc.data.table import Table
from thermal_pymc.errors import InputError, suggestion
from thermal_pymc.models.builtin.wall import Wall
from thermal_pymc.models.interface import ForwardModel
from thermal_pymc.study import schema
from thermal_pymc.study.measurement import Size
from thermal_pymc.study.wall import MATERIAL_UNITS


@dataclass(frozen=True)
class MaterialTests:
    """Measurements of one property, each on a specimen of its own.

    Tests of two properties are of one specimen if they have the same `entry` under `[[materials]]`
    and the same place in `rows`, which are those of its table.
    """

    name: str
    layer: int
    unit: str
    temperatures: np.ndarray
    values: np.ndarray
    sigma: np.ndarray
    rows: np.ndarray
    entry: schema.MaterialSection = field(compare=False, repr=False)


def material_tests(
    model: ForwardModel, table: Table, section: schema.MaterialSection, unit: str
) -> Iterator[MaterialTests]:
    units = {name: spec.unit for name, spec in model.inputs.items()}
    if isinstance(model, Wall):
        units = MATERIAL_UNITS
        if section.layer > len(model.layers):
            raise InputError(f"layer: the wall has only {len(model.layers)}; correct it")
    if unused := section.sigma.keys() - section.columns.keys():
        raise InputError(f"sigma names {unused.pop()!r}, which `columns` does not; correct it")
    for name, column in section.columns.items():
        if name not in units:
            raise InputError(f"the model has no property {name!r}; {suggestion(name, units)}")
        cells = table.numbers(column, units[name] or None)
        values, rows = cells.dropna(), np.flatnonzero(cells.notna())
        temperatures = table.numbers(section.temperature, unit)[values.index]
        if values.empty or temperatures.isna().any():
            raise InputError(f"{table.source}: each {column!r} needs a temperature; fill them in")
        sigma = Size.parse(section.sigma.get(name, 0.0), units[name]).of(values) + 0 * values
        temperature, value, sd = (series.to_numpy() for series in (temperatures, values, sigma))
        layer = section.layer - 1
        yield MaterialTests(name, layer, units[name], temperature, value, sd, rows, section)
