"""Progress on stderr: bars on a terminal, and a line every few seconds in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress as bars
from rich.console import Console
from rich.text import Text


@dataclass(frozen=True, slots=True)
class Event:
    """How far a task has come, or with no total a message. Plain data, so workers can send it."""

    text: str
    done: int = 0
    total: int | None = None
    detail: str = ""


Report = Callable[[Event], None]


def silent(event: Event) -> None:
    """A `Report` that shows nothing."""


class Meter:
    """Counts the images of one task and reports them, with their rate, a few times a second."""

    def __init__(self, report: Report, text: str, total: int, done: int = 0) -> None:
        self.detail = ""
        self._report, self._text, self._total = report, text, total
        self._done = self._first = done
        self._started = self._shown = time.monotonic()
        report(Event(text, done, total))

    def advance(self, images: int) -> None:
        self._done = min(self._done + images, self._total)
        now = time.monotonic()
        if now - self._shown > 0.25 or self._done == self._total:
            self._shown = now
            rate = (self._done - self._first) / max(now - self._started, 1e-9)
            detail = ", ".join(filter(None, [f"{rate:,.0f} images/s", self.detail]))
            self._report(Event(self._text, self._done, self._total, detail))


@contextmanager
def display(enabled: bool = True) -> Iterator[Report]:
    """A `Report` that draws on stderr for as long as the block lasts."""
    if not enabled:
        yield silent
        return
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    progress = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    tasks: dict[str, bars.TaskID] = {}
    logged = time.monotonic()

    def show(event: Event) -> None:
        nonlocal logged
        if event.total is None:
            console.print(Text(event.text))
            return
        if event.text not in tasks:
            tasks[event.text] = progress.add_task(event.text, completed=event.done, detail="")
        task = tasks[event.text]
        progress.update(task, completed=event.done, total=event.total, detail=event.detail)
        due = event.done == event.total or time.monotonic() - logged > 15
        if due and event.detail and not console.is_terminal:
            logged = time.monotonic()
            left = progress.tasks[task].time_remaining
            wait = f", {left:.0f} s left" if left else ""
            console.print(f"{event.text}: {event.done / event.total:.0%}, {event.detail}{wait}")

    with progress:
        yield show
