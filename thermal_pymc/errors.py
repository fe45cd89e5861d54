"""The error for bad input and the warning for an unfinished run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave is wrong. The message is one line: place, fault and remedy."""


class ConvergenceWarning(UserWarning):
    """A run has not converged, so its numbers support no conclusion."""


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Puts `place` before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggestion(name: object, choices: Iterable[object]) -> str:
    """The remedy for a name that is not among `choices`."""
    names = [str(choice) for choice in choices]
    if close := get_close_matches(str(name), names, n=1):
        return f"did you mean {close[0]!r}?"
    return "choose from " + ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")
