"""A rank's line to whoever started the job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distlnl.progress import Report, silent


@dataclass(frozen=True, slots=True)
class Link:
    report: Report = silent
    stopping: Callable[[], bool] = lambda: False
    """Whether the job was asked to commit and stop."""
    epoch_done: Callable[[dict[str, Any]], None] = lambda metrics: None
    """Called on every rank, with the same metrics but for the timings."""
    stages: int | None = None
    """Commit and stop once this many stages are done, so that other runs can fork from there."""
    threads: int = 1
    """The cores that this rank may use."""
