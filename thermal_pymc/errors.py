"""The error for bad input and the warning for an unfinished run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_CHOICES = 20  # A message lists no more than this many, so that it stays readable.


class InputError(ValueError):
    """Something the user gave is wrong. The message is one line: place, fault and remedy.

    Examples
    --------
    >>> import thermal_pymc as tp
    >>> try:
    ...     tp.copy_example("sandia-205", "my-study")
    ... except tp.InputError as error:
    ...     print(error)
    there is no example 'sandia-205'; did you mean 'sandia-2005'?
    """


class ConvergenceWarning(UserWarning):
    """A run has not converged, so its numbers support no conclusion.

    Examples
    --------
    A script can make it an error, so as to stop at a run that is too short.

    >>> import warnings
    >>> import pymc as pm
    >>> import thermal_pymc as tp
    >>> with pm.Model() as model:
    ...     k = pm.Normal("k", 0.06, 0.01)
    >>> with warnings.catch_warnings(action="error", category=tp.ConvergenceWarning):
    ...     try:
    ...         idata = tp.sample(model, draws=20, random_seed=1, progressbar=False)
    ...     except tp.ConvergenceWarning:
    ...         print("take more draws")
    take more draws
    """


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
    listed = [repr(each) for each in names[:_MOST_CHOICES]]
    if len(names) > _MOST_CHOICES:
        listed.append("…")
    return "choose from " + ", ".join(listed)
