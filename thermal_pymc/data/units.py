"""Units, through Pint. It is imported only when a file or study names a unit."""

import re
from functools import cache
from typing import Any

from thermal_pymc.errors import InputError

# Celsius and Fahrenheit as laboratories write them: "°C", "deg. F", "degrees C" or a bare "C". Pint
# would read the last as coulombs, and "F" as farads.
_TEMPERATURE = re.compile(r"(?:[°º]\s*|\bdeg(?:rees?)?[ ._]*|\b)([CF])\b", re.IGNORECASE)
# A power with no caret, as in "W/m2" or "W m-2".
_BARE_POWER = re.compile(r"(?<=[A-Za-z])(-?\d)\b")
# A number, and then perhaps a unit. A unit cannot begin with a digit, unless it is like "1/s".
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\d,.\s].*|\b1/.*)?")
# "S" and "MS" in a header in capitals are times, not siemens, and "k" is not Boltzmann's constant.
_LIKELY_MEANT = {"S": "s", "MS": "ms", "M": "m", "MM": "mm", "k": "K"}
# Kilowatts and kilojoules in any case. "MW" is left alone, since only its case tells its size.
_KILO = re.compile(r"\bk([wj])\b", re.IGNORECASE)
# An area or a volume in capitals under a watt or a joule, as in "W/CM2". Pint reads "M" as molar.
_PER_LENGTH = re.compile(r"(?:(?<=\b[WJ])|(?<=\bk[WJ]))/[CM]?M(?=\^)")


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@cache
def parse_unit(text: str) -> Any:
    """The Pint unit that `text` names, or None."""
    spelled = _TEMPERATURE.sub(lambda match: "deg" + match[1].upper(), text.strip())
    spelled = _BARE_POWER.sub(r"^\1", spelled)
    spelled = _KILO.sub(lambda match: "k" + match[1].upper(), spelled)
    spelled = _PER_LENGTH.sub(lambda match: match[0].lower(), spelled)
    if not spelled:
        return None
    # A unit in capitals, such as "MIN", may be meant in lower case.
    candidates = [spelled, spelled.lower()] if spelled.isupper() else [spelled]
    for candidate in candidates:
        try:
            return _registry().parse_units(_LIKELY_MEANT.get(candidate, candidate))
        except Exception:  # Pint's parser raises a dozen unrelated types.
            continue
    return None


def is_same_unit(first: str, second: str) -> bool:
    """Whether two spellings, such as "sec" and "s", name one unit."""
    if first == second:
        return True
    parsed = parse_unit(first)
    return parsed is not None and parsed == parse_unit(second)


def is_plain_number(written: object) -> bool:
    """Whether it is a number with no unit, in quotes or not."""
    match = _QUANTITY.fullmatch(str(written))
    return match is not None and not match[2]


def spelt_unit(text: str) -> str:
    """The unit as the rest of the package writes it, such as "degC" for "deg. C"."""
    return f"{parse_unit(text):~P}".replace("°", "deg")


def convert(values: Any, unit: str, target: str, *, difference: bool = False) -> Any:
    """`values` in `unit`, expressed in `target`. A `difference` ignores the scales' zeros."""
    source = parse_unit(unit)
    if source is None:
        raise InputError(f"{unit!r} is not a unit; use one such as {target!r}")
    if not source.is_compatible_with(target):
        raise InputError(f"{unit!r} cannot be converted to {target!r}; use a unit of that kind")
    quantity = _registry().Quantity
    zero = quantity(0.0, source).m_as(target) if difference else 0.0
    return quantity(values, source).m_as(target) - zero


def magnitude(value: float | str, target: str, *, difference: bool = False) -> float:
    """A plain number, or a string such as "25.4 mm", as a number in `target`."""
    if not isinstance(value, str):
        return float(value)
    match = _QUANTITY.fullmatch(value)
    if match is None:
        raise InputError(f'{value!r} is not a quantity; write a number, or one like "1.5 {target}"')
    number, unit = float(match[1]), match[2]
    if unit and not target and unit.strip() != "%":
        raise InputError(f"{value!r} has a unit, but a plain number is needed here; remove it")
    return float(convert(number, unit, target, difference=difference)) if unit else number
