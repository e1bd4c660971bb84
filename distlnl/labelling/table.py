"""The label table in memory: one row of logits for each sample.

A row holds k classes and one logit shared by all the rest, so that its size does not grow with
the number of classes. Up to `DENSE_CLASSES` k is all of them, and the row is exact.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

DENSE_CLASSES = 128
TOP_CLASSES = 16

Columns = dict[str, Tensor]
"""Named tensors whose first dimension runs over the same rows."""


@dataclass(frozen=True, slots=True)
class LabelCodec:
    """Turns full rows of logits into table columns, and back."""

    classes: int

    def compress(self, logits: Tensor, given: Tensor) -> Columns:
        """Columns for logits [B, C]. The given class [B], if there is one, is always kept.

        The classes left out share their total probability equally, so the kept ones keep theirs.
        """
        logits = logits.float()
        if self.classes <= DENSE_CLASSES:
            return {"logits": logits}
        is_given = torch.arange(self.classes, device=logits.device) == given[:, None]
        kept = logits.masked_fill(is_given, torch.inf).topk(TOP_CLASSES).indices
        rest = logits.scatter(1, kept, -torch.inf).logsumexp(1)
        return {
            "logits": logits.gather(1, kept),
            "classes": kept.int(),
            "rest": rest - torch.tensor(self.classes - TOP_CLASSES).log().item(),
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

    def chunks(self, rows: int) -> list[slice]:
        """Slices of rows that are small enough to expand at once. One, if there are no rows."""
        step = max(1, (1 << 22) // self.classes)
        return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def take(columns: Columns, rows: slice | Tensor) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def join(chunks: list[Columns]) -> Columns:
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
