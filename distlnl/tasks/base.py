"""What a task is. It owns the target's encoding, the metrics, the output columns and flips."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

import pyarrow as pa
import torch
from pydantic import Field
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.samples import Samples
from distlnl.settings import Settings
from distlnl.tasks.scores import Measures, Scores

Logits = Iterable[tuple[slice, Tensor]]
"""Batches of a rank's rows in order. They are NaN for a row with no readable image."""


class TaskSettings(Settings):
    axes: tuple[tuple[float, float, float], ...] | None = None
    """The first, last and step of a number's bins, or of each of a grid's two axes. Default: the
    values that occur if they are few, else an even cover of their range."""
    decoder: Literal["exp", "max"] | None = None
    """Predict the expected value or the likeliest bin. Default: `exp` for a number, else `max`."""
    tolerance: float = Field(default=0, ge=0)
    """How far off a grid prediction may be and count as right. With 0 it must hit the bin."""
    recall_points: int | None = Field(default=None, ge=2)
    """Average precision at so many recalls (11 for VOC2007). Default: at every positive."""


@dataclass(frozen=True, slots=True)
class Spread:
    """How far a target distribution reaches beyond its annotation: the `dldl.*` settings."""

    sigma: float | None
    difficult: float
    epsilon: float
    expectation: float


@dataclass(frozen=True)
class Task:
    outputs: tuple[str, ...]
    """A name for each output of the network: classes, or the coordinates of bins."""
    settings: TaskSettings
    device: torch.device

    dense: ClassVar[bool] = False
    """Whether the network labels each pixel, and targets are masks."""

    def flipped(self, target: Tensor, mirrored: Tensor) -> Tensor:
        """The targets of a batch, of which the rows in a mask [B] were mirrored."""
        return target

    def distribution(self, target: Tensor, spread: Spread) -> Tensor:
        """[B, C], or [B, C, S, S]."""
        raise NotImplementedError

    def loss(self, logits: Tensor, target: Tensor, spread: Spread) -> Tensor:
        """[B] -sum t ln f."""
        return -(self.distribution(target, spread) * logits.log_softmax(1)).sum(1)

    def score(self, group: Group, batches: Logits, samples: Samples) -> Scores | Measures:
        """Collective."""
        raise NotImplementedError

    def columns(self, logits: Tensor) -> dict[str, pa.Array]:
        """What `predict` says of a batch of readable images."""
        raise NotImplementedError


def scored(batches: Logits, samples: Samples) -> Iterable[tuple[Tensor, Tensor]]:
    """Logits and targets of the rows that have both, on the CPU."""
    for rows, logits in batches:
        usable = (samples.given[rows] >= 0) & ~logits[:, 0].isnan().cpu()
        yield logits.cpu()[usable], samples.target[rows][usable]
