"""From the keys of sensors, their errors and their clock to `Sensor`s."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place, suggestion
from thermal_pymc.models.interface import ForwardModel, InputSpec
from thermal_pymc.models.priors import Prior, prior_from_keys
from thermal_pymc.study import schema
from thermal_pymc.study.inputs import Inputs
from thermal_pymc.study.measurement import MeasurementError, Size
from thermal_pymc.study.sensor import Sensor, Start, UnknownNoise
from thermal_pymc.study.slots import Slots, is_name

DEPTH = InputSpec("m", 0.0, may_be_least=True)
_FURTHEST_START = 5.0  # in normal scores of its prior
# A depth's prior may have a tail beyond the specimen, past this normal score: about 1 % of it.
_DEEPEST_SCORE = 2.33


@dataclass(frozen=True)
class Instruments:
    """Reads sensors in one study's units. A prior among their keys becomes an input."""

    model: ForwardModel
    unit: str
    time_unit: str
    has_time: bool

    def named(
        self, sensors: Mapping[str, schema.SensorSection], start: Any
    ) -> dict[str, InputSpec]:
        """The inputs that these sensors and this start name."""
        slots, keys = Slots(), [(start, InputSpec(self.time_unit))]
        for sensor in sensors.values():
            keys += [(sensor.depth, DEPTH), (sensor.lag, self.lag_spec)]
        for written, spec in keys:
            if is_name(written):
                slots.require(written, spec)
        return slots.specs

    def place(
        self, name: str | None, depth: Any, inputs: Inputs, nominal: Mapping[str, float]
    ) -> tuple[float, str | None]:
        """A sensor's nominal place, and the input that it is, if it is one."""
        if (named := self.model.sensors) is not None:
            if depth is not None:
                raise InputError("this model's sensors have names, not depths; remove `depth`")
            if name not in named:
                raise InputError(f"the model has no sensor {name!r}; {suggestion(name, named)}")
            return float(list(named).index(str(name))), None
        if depth is None:
            raise InputError("`depth` is missing; add it")
        with at_place("depth"):
            if isinstance(depth, schema.PriorSection):
                prior = prior_from_keys(depth.written(), DEPTH)
                return prior.mean, inputs.add_own(term_of("depth", str(name)), prior)
            return (nominal[depth], depth) if is_name(depth) else (magnitude(depth, "m"), None)

    def checked_depth(self, depth: float, nominal: Mapping[str, float]) -> float:
        deepest = self.model.deepest(nominal)
        if not 0 <= depth <= deepest * (1 + 1e-9):
            raise InputError(
                f"depth {depth:g} m is outside the specimen, which is {deepest:g} m thick; "
                'give metres, or a unit as in "9.5 mm"'
            )
        return min(depth, deepest)

    def check_prior_of_depth(
        self, sensor: Sensor, inputs: Inputs, nominal: Mapping[str, float]
    ) -> None:
        """Refuses a depth that may well be outside the specimen, where a model means nothing."""
        name = sensor.depth_input
        if name is None or not isinstance(prior := inputs.values[name], Prior):
            return
        [far] = prior.at_scores(np.array([_DEEPEST_SCORE]))
        # The depth may itself be a thickness, and then the back face moves with it.
        deepest = self.model.deepest({**nominal, name: far})
        if far > deepest * (1 + 1e-9):
            raise InputError(
                f"the depth {name!r} has a prior that reaches {far:.3g} m, outside the specimen, "
                f"which is {deepest:g} m thick; cut it with upper = {deepest:g}, or give the "
                "sensor a `depth` that is a number"
            )

    def start(self, written: Any, inputs: Inputs) -> Start | None:
        """None unless the start has a prior, or names an input that has one."""
        if isinstance(written, schema.PriorSection):
            written = inputs.add_own(
                "start_time", prior_from_keys(written.written(), InputSpec(self.time_unit))
            )
        if not is_name(written) or not isinstance(prior := inputs.values[written], Prior):
            return None
        if not self.has_time:
            raise InputError("readings along a position have no start; remove it")
        ends = prior.at_scores(np.array([-_FURTHEST_START, _FURTHEST_START])) - prior.mean
        return Start(written, prior.mean, *ends.tolist())

    def with_lag(self, sensor: Sensor, written: Any, inputs: Inputs) -> Sensor:
        if written is None:
            return sensor
        with at_place("lag"):
            if not self.has_time:
                raise InputError("readings along a position cannot lag; remove it")
            if isinstance(written, schema.PriorSection):
                prior = prior_from_keys(written.written(), self.lag_spec)
                return replace(sensor, lag=inputs.add_own(term_of("lag", sensor.name), prior))
            if is_name(written):
                return replace(sensor, lag=written)
            lag = self.lag_spec.checked(magnitude(written, self.time_unit))
            return replace(sensor, lag=lag)

    def with_error(
        self,
        sensor: Sensor,
        written: schema.ErrorSection | None,
        inputs: Inputs,
        sigmas: np.ndarray | None = None,
    ) -> Sensor:
        """`sigmas` has each reading's uncertainty, if `sigma` names a column."""
        origin = sensor.error.origin
        if written is None:
            blank = MeasurementError(Size(), origin=origin)
            return replace(sensor, error=blank, noise=UnknownNoise(None), is_described=False)
        bias, floor, gain = (
            Size.parse(size, self.unit) for size in (written.bias, written.floor, written.gain)
        )
        if floor.relative:
            raise InputError("floor must be in degrees, not a share")
        if gain.amount and not (gain.relative and gain.amount < 0.5):
            raise InputError('write gain as a small share of the rise, as in "2%"')
        sigma, noise = self._noise(written.sigma, floor, sigmas)
        gain_input = None
        if gain.amount:
            # Like a bias, a uniform gain error counts as a normal one of the same variance.
            prior = Prior("Normal", (("mu", 1.0), ("sigma", gain.amount / 3**0.5)))
            gain_input = inputs.add_own(term_of("gain", sensor.name), prior)
        error = MeasurementError(sigma, bias, floor.amount, origin, sigmas is not None)
        sensor = replace(sensor, is_described=True, states_bias="bias" in written.model_fields_set)
        return replace(sensor, error=error, noise=noise, gain_input=gain_input)

    def _noise(
        self, written: Any, floor: Size, sigmas: np.ndarray | None
    ) -> tuple[Size, UnknownNoise | None]:
        if isinstance(written, schema.PriorSection):
            if floor.amount:
                raise InputError("a sigma that is learnt takes no floor; bound its prior instead")
            with at_place("sigma"):
                prior = prior_from_keys(written.written(), InputSpec(_difference(self.unit), 0.0))
                if prior.hyper:
                    raise InputError("the parameters of its prior must be numbers")
                return Size(), UnknownNoise(prior)
        if isinstance(written, schema.FromColumn):
            if sigmas is None:
                raise InputError("there are no readings to take sigma from; give a number")
            return Size(float(np.sqrt(np.mean(sigmas**2)))), None
        if written is None:
            return Size(), None if floor.amount else UnknownNoise(None)
        if not ((sigma := Size.parse(written, self.unit)).amount or floor.amount):
            raise InputError("sigma or floor must be positive")
        return sigma, None

    @property
    def lag_spec(self) -> InputSpec:
        return InputSpec(self.time_unit, 0.0, may_be_least=True)


def term_of(what: str, sensor: str) -> str:
    """The name of a sensor's unknown. netCDF would take a slash in it for a folder."""
    return f"{what}_" + sensor.replace("/", "\N{DIVISION SLASH}")


def _difference(unit: str) -> str:
    """The unit of a difference, in which "0.5 K" is 0.5 °C and not −272.65."""
    return unit.replace("deg", "delta_deg")
