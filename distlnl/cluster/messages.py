"""What passes between the caller and Ray's driver process."""

import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distlnl.errors import ConfigError

STOP = "stop"
RESTARTS = 3
"""How often work is started again after it lost a process or a node."""


@dataclass(frozen=True, slots=True)
class Workers:
    """How many workers were asked for. None leaves it to the hardware."""

    least: int | None = None
    most: int | None = None

    @classmethod
    def parse(cls, text: int | str | None) -> "Workers":
        if text is None:
            return cls()
        match = re.fullmatch(r"([1-9]\d{0,3})(?::([1-9]\d{0,3}))?", str(text))
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ConfigError(
                f"--workers cannot be {text}. Give a number from 1 to 9999, or MIN:MAX."
            )
        return cls(int(match[1]), int(match[2] or match[1]))


@dataclass(frozen=True, slots=True)
class Shape:
    """The workers that a job gets."""

    least: int
    most: int
    gpu: bool
    cpus: int
    """For each worker."""

    def __str__(self) -> str:
        count = self.most if self.least == self.most else f"{self.least} to {self.most}"
        return f"{count} Ray worker{'s' * (self.most > 1)} ({'GPU' if self.gpu else 'CPU'})"


@dataclass(frozen=True, slots=True)
class Job:
    shape: Shape
    payload: bytes
    """A function and its arguments, pickled so that only the workers import them."""
    folder: str
    """Storage that every node should see."""

    @classmethod
    def of(
        cls, shape: Shape, folder: str, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> "Job":
        return cls(shape, pickle.dumps((function, arguments)), folder)


@dataclass(frozen=True, slots=True)
class SweepJob:
    shape: Shape
    """Of one trial."""
    folder: str
    attempt: str
    """It holds the lease of that folder."""
    trials: int


@dataclass(frozen=True, slots=True)
class MapJob:
    """A function and its tasks, each pickled."""

    function: bytes
    tasks: list[bytes]
    files: tuple[str, ...]
    """Only nodes that see these take part."""


@dataclass(frozen=True, slots=True)
class Item:
    """The result of one task of a `MapJob`."""

    value: Any
