"""Progress bars, on standard error and only where someone can watch them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

from rich.console import Console
from rich.progress import Progress

Advance = Callable[[float], None]

# A bar that starts inside another joins its display.
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def progress_bar(description: str, total: float | None, show: bool) -> Iterator[Advance]:
    """Yield a function that moves the bar on by an amount out of `total`."""
    with ExitStack() as stack:
        if (display := _display.get()) is None:
            console = Console(stderr=True)
            watched = show and (console.is_terminal or console.is_jupyter)
            display = stack.enter_context(
                Progress(console=console, transient=True, disable=not watched)
            )
            stack.callback(_display.reset, _display.set(display))
        task = display.add_task(description, total=total, visible=show)
        stack.callback(display.remove_task, task)
        yield partial(display.advance, task)
