"""Show on stderr that long work is under way."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.text import Text

from modelfix.reports.text import printable

QUIET_SECONDS = 2
BAR_WIDTH = 30


class Display:
    """The progress line. Call it with each step, and call `tally` as a batch's models finish."""

    def __init__(self) -> None:
        self._step, self._done, self._total = "", 0, 0

    def __call__(self, step: str) -> None:
        self._step = step

    def tally(self, done: int, total: int) -> None:
        self._done, self._total = done, total

    @property
    def line(self) -> str:
        """Return the present step, after the count of finished models if there are several."""
        count = f"[{self._done:,}/{self._total:,}] " if self._total > 1 else ""
        return count + printable(self._step)

    def __rich__(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        row = Table.grid(padding=(0, 1))
        bar = [ProgressBar(self._total, self._done, BAR_WIDTH)] if self._total > 1 else []
        row.add_row(*bar, Text(self.line, no_wrap=True, overflow="ellipsis"))
        return row


@contextmanager
def showing_progress() -> Iterator[Display]:
    """Yield a display, and show it on stderr until the block ends.

    A terminal gets a spinner or a bar. A log gets a line now and then, with the present step.
    """
    console, display = Console(stderr=True, soft_wrap=True), Display()
    if console.is_terminal:
        with console.status(display):
            yield display
        return
    done = threading.Event()

    def log() -> None:
        shown = ""
        while not done.wait(QUIET_SECONDS):
            if display.line != shown:
                shown = display.line
                console.print(Text(shown))

    threading.Thread(target=log, daemon=True).start()
    try:
        yield display
    finally:
        done.set()
