"""A rank's line to whoever started the job."""

from collections.abc import Callable
from dataclasses import dataclass

from distlnl.progress import Report, silent


@dataclass(frozen=True, slots=True)
class Link:
    report: Report = silent
    stopping: Callable[[], bool] = lambda: False
    """Whether the job was asked to commit and stop."""
    threads: int = 1
    """The cores that this rank may use."""
