"""The label table in memory: one row of logits for each sample.

A row holds k classes and one logit shared by all the rest, so that its size does not grow with
the number of classes. Up to `DENSE_CLASSES` k is all of them, and the row is exact.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

DENSE_CLASSES = 128
TOP_CLASSES = 16
_LABEL_COLUMNS = ("logits", "classes", "rest")

RESTING = "resting_"
"""Columns whose name starts so stay at home during an epoch: no step reads or writes them."""

Columns = dict[str, Tensor]
"""Named tensors whose first dimension runs over the same rows."""


@dataclass(frozen=True, slots=True)
class LabelCodec:
    """Turns full rows of logits into table columns, and back."""

    classes: int

    def compress(self, logits: Tensor, given: Tensor, merit: Tensor | None = None) -> Columns:
        """Columns for logits [B, C]. The given class [B], if there is one, is always kept.

        The classes left out share their total probability equally, so the kept ones keep theirs.
        They are kept by their `merit` [B, C], which by default is their logit.
        """
        logits = logits.float()
        if self.classes <= DENSE_CLASSES:
            return {"logits": logits}
        is_given = torch.arange(self.classes, device=logits.device) == given[:, None]
        merit = logits if merit is None else merit
        kept = merit.masked_fill(is_given, torch.inf).topk(TOP_CLASSES).indices
        rest = logits.scatter(1, kept, -torch.inf).logsumexp(1)
        return {
            "logits": logits.gather(1, kept),
            "classes": kept.int(),
            "rest": rest - math.log(self.classes - TOP_CLASSES),
        }

    def expand(self, rows: Columns) -> Tensor:
        """Logits [B, C] from the columns that `compress` made."""
        if self.classes <= DENSE_CLASSES:
            return rows["logits"]
        full = rows["rest"][:, None].repeat(1, self.classes)
        return full.scatter_(1, rows["classes"].long(), rows["logits"])

    def best(self, rows: Columns) -> Tensor:
        """The likeliest class [B] of each row."""
        place = rows["logits"].argmax(1)
        if self.classes <= DENSE_CLASSES:
            return place
        return rows["classes"].gather(1, place[:, None])[:, 0].long()

    def candidates(self, rows: Columns) -> tuple[Tensor, Tensor, Tensor]:
        """The probabilities [n, k] of the kept classes [n, k], and that of all the others [n]."""
        logits = rows["logits"]
        if self.classes <= DENSE_CLASSES:
            return (
                logits.softmax(1),
                torch.arange(self.classes).expand_as(logits),
                logits.new_zeros(len(logits)),
            )
        rest = rows["rest"][:, None] + math.log(self.classes - TOP_CLASSES)
        p = torch.cat([logits, rest], 1).softmax(1)
        return p[:, :-1], rows["classes"].long(), p[:, -1]

    def map(self, function: Callable[..., Tensor], given: Tensor, *tables: Columns) -> Columns:
        """Columns for a function of the tables' full logits, a chunk of rows at a time."""

        def mapped(rows: slice) -> Columns:
            return self.compress(
                function(*(self.expand(take(t, rows)) for t in tables)), given[rows]
            )

        return self.build(mapped, len(given))

    def build(self, function: Callable[[slice], Columns], rows: int) -> Columns:
        """The columns that a function gives for each chunk of so many rows."""
        return assemble(map(function, self.chunks(rows)), rows)

    def certain(self, labels: Tensor, logit: float = 30.0) -> Columns:
        """Rows with this logit for their label [n], and 0 for every other class."""
        if self.classes <= DENSE_CLASSES:
            return {"logits": logit * one_hot(labels, self.classes)}
        first = torch.arange(TOP_CLASSES, dtype=torch.int32)
        classes = (labels.clamp(min=0).int()[:, None] + first).remainder_(self.classes)
        logits = logit * one_hot(labels.clamp(max=0), TOP_CLASSES)
        return {"logits": logits, "classes": classes, "rest": torch.zeros(len(labels))}

    def chunks(self, rows: int, copies: int = 1) -> list[slice]:
        """Slices of rows that are small enough to expand at once. One, if there are no rows."""
        step = max(256, (1 << 22) // (self.classes * copies))
        return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """float32 [B, C]; all zero for a negative label."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def take(columns: Columns, rows: slice | Tensor) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def prefixed(prefix: str, columns: Columns) -> Columns:
    """A copy of a table's label columns, under names that let it lie beside the table."""
    return {prefix + name: columns[name].clone() for name in _LABEL_COLUMNS if name in columns}


def section(prefix: str, columns: Columns) -> Columns:
    """The label columns that `prefixed` made, under their plain names."""
    return {name: columns[prefix + name] for name in _LABEL_COLUMNS if prefix + name in columns}


def join(chunks: list[Columns]) -> Columns:
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def assemble(chunks: Iterable[Columns], rows: int) -> Columns:
    """`join` onto the CPU for chunks that are made one by one, in half the memory."""
    result: Columns = {}
    done = 0
    for chunk in chunks:
        for name, part in chunk.items():
            if name not in result:
                result[name] = torch.empty(rows, *part.shape[1:], dtype=part.dtype)
            result[name][done : done + len(part)] = part
        done += len(part)
    return result
