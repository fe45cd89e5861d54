"""Progress bars, on standard error and only where someone can watch them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

Advance = Callable[[float], None]


@contextmanager
def progress_bar(description: str, total: float | None, show: bool) -> Iterator[Advance]:
    """Yield a function that moves the bar on by an amount out of `total`."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not (show and watched)) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))
