"""Keys that take either a quantity or the name of an input."""

from dataclasses import replace

from thermal_pymc.data.units import magnitude
from thermal_pymc.errors import InputError, at_place
from thermal_pymc.models.interface import InputSpec
from thermal_pymc.physics.description import Slot


def is_name(written: object) -> bool:
    return isinstance(written, str) and written.isidentifier()


class Slots:
    """Reads such keys. `specs` collects what is asked of each input that they name."""

    def __init__(self) -> None:
        self.specs: dict[str, InputSpec] = {}

    def __call__(
        self, key: str, written: float | str, spec: InputSpec, may_be_zero: bool = False
    ) -> Slot:
        with at_place(key):
            if not is_name(written):
                return spec.checked(magnitude(written, spec.unit), may_be_zero)
            self.require(str(written), spec)
            return written

    def require(self, name: str, spec: InputSpec) -> None:
        earlier = self.specs.setdefault(name, spec)
        if earlier.unit != spec.unit:
            raise InputError(f"{name!r} is used elsewhere in other units; rename one")
        # It can change with time, or be zero, only if every key that names it can.
        self.specs[name] = replace(
            earlier,
            takes_history=earlier.takes_history and spec.takes_history,
            may_be_least=earlier.may_be_least and spec.may_be_least,
        )

    def factors(self, scale: float | str | None) -> tuple[Slot, ...]:
        return () if scale is None else (self("scale", scale, InputSpec("", 0.0)),)
