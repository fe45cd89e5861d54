"""The units that a study works in, which a simulator may set but never change."""

from thermal_pymc.data.units import is_same_unit, parse_unit
from thermal_pymc.errors import InputError
from thermal_pymc.physics.description import SCALES
from thermal_pymc.study import schema


def output_unit(keys: schema.StudySection) -> str:
    """The unit of the readings, the results and every plain number that is compared with them."""
    of_model = getattr(keys.model, "unit", None)
    if not of_model:
        return keys.temperature_unit
    unit = next((scale for scale in SCALES if is_same_unit(of_model, scale)), of_model)
    if _states_unit(keys) and unit != keys.temperature_unit and _is_temperature(unit):
        # Converting the outputs would leave the inputs that are temperatures in doubt.
        raise InputError(
            f"model.unit: is {of_model!r}, but temperature_unit is {keys.temperature_unit!r}; have "
            f"the model give {keys.temperature_unit}, or remove temperature_unit and write the "
            f'study\'s temperatures in {unit} or with their units, as in "50 degC"'
        )
    return unit


def takes_model_unit(keys: schema.StudySection) -> bool:
    """Whether the model's `unit` has replaced the default, with nothing to confirm it."""
    return output_unit(keys) != keys.temperature_unit


def idle_unit(keys: schema.StudySection) -> list[str]:
    if not (_states_unit(keys) and takes_model_unit(keys)):
        return []
    return [f"temperature_unit does nothing, since the model gives {output_unit(keys)}."]


def check_rival_units(study: tuple[str, str], rival: tuple[str, str]) -> None:
    """Each is the unit of the outputs and of their axis. Both read the same plain numbers."""
    for theirs, own in zip(study, rival, strict=True):
        if not is_same_unit(theirs, own):
            raise InputError(
                f"its model works in {own} but the study in {theirs}, so a plain number would "
                "mean two things; give both models the same units"
            )


def _states_unit(keys: schema.StudySection) -> bool:
    return "temperature_unit" in keys.model_fields_set


def _is_temperature(unit: str) -> bool:
    parsed = parse_unit(unit)
    return parsed is not None and parsed.is_compatible_with("K")
