"""One thing that the readings say against a calibration, and what the checks have in common."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from scipy.special import ndtri

from thermal_pymc.models.priors import Prior

# How often each check may speak against a sound study, however many traces or inputs it has.
FALSE_ALARMS = 0.002
_MOST_LISTED = 4

Kind = Literal["misfit", "coverage", "prior", "population", "bound", "combination"]


class Doubt(NamedTuple):
    """`finding` is a clause that can follow "since", and `remedy` is one or more sentences.

    If it `is_grave`, a prediction would rest on the priors and not on the readings, so no design
    can be said to meet its requirement.
    """

    kind: Kind
    finding: str
    remedy: str
    is_grave: bool = False

    @property
    def flag(self) -> str:
        return f"{self.finding[0].upper()}{self.finding[1:]}. {self.remedy}"


def rare_score(tests: int, chance: float = FALSE_ALARMS) -> float:
    """The size that any of so many standard normal scores passes with no more than that chance."""
    return float(-ndtri(chance / (2 * max(tests, 1))))


def listed(items: Iterable[str]) -> str:
    """As in "a, b and c". A long list ends with a count of the rest."""
    words = list(dict.fromkeys(items))
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def stated(prior: Prior) -> str:
    """Without the cut at zero that every positive input has."""
    return str(prior).removesuffix(", above 0")


def in_unit(value: float, unit: str, digits: int = 3) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:g} {unit.replace('deg', '°')}".strip()
