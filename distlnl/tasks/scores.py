"""How well a model does on labelled rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group


@dataclass(frozen=True, slots=True)
class Share:
    """A count among a total, with its 95% Wilson interval."""

    count: int
    total: int
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, count: int, total: int) -> "Share":
        z = 1.96
        centre = (count + z * z / 2) / (total + z * z)
        reach = z * math.sqrt(count * (total - count) / max(total, 1) + z * z / 4) / (total + z * z)
        return cls(
            count, total, count / max(total, 1), max(centre - reach, 0), min(centre + reach, 1)
        )

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True, slots=True)
class Scores:
    rows: int
    """Rows with a label and a readable image."""
    skipped: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    """95%, by Wilson."""
    mean_per_class: float
    top5: float
    per_class: dict[str, float]

    @property
    def headline(self) -> tuple[str, float]:
        return "accuracy", self.accuracy

    def lines(self) -> list[str]:
        return [f"{str(self).capitalize()}."]

    def __str__(self) -> str:
        low, high = self.accuracy_interval
        text = (
            f"accuracy {self.accuracy:.1%} ({low:.1%} to {high:.1%}), mean per class "
            f"{self.mean_per_class:.1%}, top-5 {self.top5:.1%}, on {self.rows:,} rows"
        )
        return text + (
            f" ({self.skipped:,} with no label or image left out)" if self.skipped else ""
        )


@dataclass(frozen=True, slots=True)
class Measures:
    """The metrics of a task other than `class`, the main one first."""

    rows: int
    metrics: dict[str, float]

    @property
    def headline(self) -> tuple[str, float]:
        return next(iter(self.metrics.items()), ("rows", 0))

    def lines(self) -> list[str]:
        return [f"{self}."]

    def __str__(self) -> str:
        return ", ".join(
            [
                *(f"{name} {value:.4g}" for name, value in self.metrics.items()),
                f"on {self.rows:,} rows",
            ]
        )


def score(
    group: Group, batches: Iterable[tuple[slice, Tensor]], labels: Tensor, classes: tuple[str, ...]
) -> Scores:
    """Score logits against labels [n]. A class that the network lacks counts as missed."""
    counts = torch.zeros(len(classes), 3, dtype=torch.int64, device=group.device)
    labels = labels.to(group.device)
    for rows, logits in batches:
        truth = labels[rows]
        hits = logits.topk(min(5, logits.shape[1])).indices == truth[:, None]
        usable = (truth >= 0) & ~logits[:, 0].isnan()
        marks = torch.stack([usable, hits[:, 0], hits.any(1)], 1) & usable[:, None]
        counts.index_add_(0, truth.clamp(min=0), marks.long())
    counts = group.sum(counts).cpu()
    seen, first, among = counts.sum(0).tolist()
    per_class = {name: k / n for name, (n, k, _) in zip(classes, counts.tolist(), strict=True) if n}
    accuracy = Share.of(first, seen)
    return Scores(
        rows=seen,
        skipped=int(group.sum(torch.tensor(len(labels)))) - seen,
        accuracy=accuracy.value,
        accuracy_interval=(accuracy.low, accuracy.high),
        mean_per_class=sum(per_class.values()) / max(len(per_class), 1),
        top5=among / max(seen, 1),
        per_class=per_class,
    )
