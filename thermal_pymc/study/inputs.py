"""The inputs of one experiment or prediction: numbers, priors and histories."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from thermal_pymc.data.table import Table
from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import ForwardModel, InputSpec, Load
from thermal_pymc.models.priors import STANDARD_NORMAL, Prior, prior_from_keys
from thermal_pymc.study import layout, schema
from thermal_pymc.study.histories import Logger, read_history
from thermal_pymc.study.model_schema import HistorySection
from thermal_pymc.study.records import Record
from thermal_pymc.study.slots import Slots, is_name
from thermal_pymc.study.tables import Tables


@dataclass
class Inputs:
    """`values` and `own` are as in an experiment. They grow as its sensors are read."""

    values: dict[str, float | Prior] = field(default_factory=dict)
    own: set[str] = field(default_factory=set)
    load: Load = field(default_factory=Load)
    records: dict[str, Record] = field(default_factory=dict)

    def add_own(self, name: str, prior: Prior) -> str:
        if name in self.values:
            raise InputError(f"its unknown is called {name!r}, as an input is; rename that input")
        self.values[name] = prior
        self.own.add(name)
        return name


@dataclass
class InputReader:
    """Reads inputs in one study's units.

    Attributes
    ----------
    common
        The keys under `[inputs]`.
    named
        The inputs that sensors, clocks and histories name anywhere in the study.
    defaults
        What an input is if nothing states it. `defaulted` collects those that were.
    units
        Collects the unit of every input that is read.
    """

    model: ForwardModel
    common: Mapping[str, Any]
    named: frozenset[str]
    tables: Tables
    time_unit: str
    defaults: Inputs = field(default_factory=Inputs)
    defaulted: dict[str, None] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    _priors: dict[str, Prior] = field(default_factory=dict)

    def read(
        self,
        given: Mapping[str, Any],
        place: str,
        of_sensors: Mapping[str, InputSpec],
        logger: Logger | None = None,
    ) -> Inputs:
        """The shared inputs with `given` added. `of_sensors` are those that the sensors name."""
        written = {key: (f"inputs.{key}", value) for key, value in self.common.items()}
        written |= {key: (f"{place}.inputs.{key}", value) for key, value in given.items()}
        inputs = self._histories(written, logger)
        slots = Slots()
        slots.specs = inputs.load.inputs_of(self.model.inputs)
        for name, spec in of_sensors.items():
            with at_place(place):
                slots.require(name, spec)
        specs, histories = slots.specs, dict(inputs.load.histories)
        for name, (where, _) in written.items():
            is_needed_elsewhere = name in self.named and name not in given
            if not (name in specs or name in histories or is_needed_elsewhere):
                remedy = suggestion(name, [*specs, *histories])
                raise InputError(f"{where}: unknown input {name!r}; {remedy}")
        for name, spec in specs.items():
            self.units[name] = spec.unit
            if name in written:
                where, value = written[name]
                inputs.values[name] = value = self._value(where, value, spec, logger)
                if isinstance(value, Prior) and (value.per_experiment or name in given):
                    inputs.own.add(name)
            elif spec.is_internal:
                inputs.values[name] = STANDARD_NORMAL
            elif name in self.defaults.values:
                inputs.values[name], self.defaulted[name] = self.defaults.values[name], None
                inputs.own |= {name} & self.defaults.own
        if missing := [name for name in specs if name not in inputs.values]:
            raise InputError(f"{place}: no value for {', '.join(missing)}; add it under `inputs`")
        return inputs

    def _histories(self, written: Mapping[str, tuple[str, Any]], logger: Logger | None) -> Inputs:
        slots, default = Slots(), self.defaults
        histories = {name: h for name, h in default.load.histories if name not in written}
        records = {name: r for name, r in default.records.items() if name not in written}
        for name, spec in default.load.named:
            if any(name in (*each.values, *each.factors) for each in histories.values()):
                slots.require(name, spec)
        for name, (where, value) in written.items():
            if not isinstance(value, HistorySection):
                continue
            with at_place(where):
                if name not in self.model.inputs:
                    remedy = suggestion(name, self.model.inputs)
                    raise InputError(f"unknown input {name!r}; {remedy}")
                if not (spec := self.model.inputs[name]).takes_history:
                    raise InputError(
                        "this input cannot change with time; one can that a function or a program "
                        "takes, or that a wall names only where a history may stand"
                    )
                histories[name], record = read_history(
                    value, spec, slots, self.tables, self.time_unit, logger
                )
                self.units[name] = spec.unit
                records |= {name: record} if record else {}
        if clash := histories.keys() & slots.specs.keys():
            raise InputError(f"{clash.pop()!r} is a history, so no other history can name it")
        load = Load(tuple(sorted(histories.items())), tuple(sorted(slots.specs.items())))
        return Inputs(load=load, records=records)

    def _value(self, where: str, value: Any, spec: InputSpec, logger: Logger | None) -> Any:
        with at_place(where):
            if isinstance(value, HistorySection):
                raise InputError("a sensor names this input, so it cannot be a history")
            if not isinstance(value, schema.PriorSection):
                return known_value(value, spec, logger.table if logger else None)
            # The specimens of one table share one prior, whose moments are worked out once.
            if where not in self._priors:
                self._priors[where] = prior_from_keys(value.written(), spec)
            return self._priors[where]


def known_value(
    written: float | str | schema.FromColumn, spec: InputSpec, table: Table | None
) -> float:
    if not isinstance(written, schema.FromColumn):
        return spec.checked(magnitude(written, spec.unit))
    if table is None:
        raise InputError("comes from a column of the readings, so give it a value here too")
    value = layout.constant_in(table, written.column, spec.unit or None)
    return spec.checked(value)


def named_inputs(keys: schema.StudySection) -> frozenset[str]:
    """The inputs that sensors, clocks and histories name, which the model itself may not take."""

    def in_histories(inputs: Iterable[Any]) -> Iterator[Any]:
        for value in inputs:
            if isinstance(value, HistorySection):
                yield from (value.scale, *value.values)

    slots = list(in_histories(keys.inputs.values()))
    for experiment in keys.experiments:
        slots += [experiment.start, *in_histories(experiment.inputs.values())]
        slots += [slot for each in experiment.sensors.values() for slot in (each.depth, each.lag)]
    if keys.compliance:
        depth = keys.compliance.depth
        slots += depth if isinstance(depth, list) else [depth] * (depth != "anywhere")
        slots += in_histories(keys.compliance.inputs.values())
    return frozenset(filter(is_name, slots))
