"""Several classes for each picture, some of them difficult.

A target lists class ids from 1: positive if present, negative if difficult, then NaN.
"""

import pyarrow as pa
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.samples import Samples
from distlnl.tasks.base import Logits, Spread, Task, scored
from distlnl.tasks.scores import Measures

_LISTED = 0.25
"""`predict` lists the classes with at least this share of the likeliest one's score."""


def average_precision(scores: Tensor, present: Tensor, recall_points: int | None) -> float:
    hits = present[scores.argsort(descending=True, stable=True)]
    found = hits.cumsum(0).double()
    precision = found / torch.arange(1, len(hits) + 1)
    if recall_points is None:
        return float(precision[hits].mean())
    reached = found / found[-1] >= torch.linspace(0, 1, recall_points).double()[:, None] - 1e-6
    return float((precision * reached).amax(1).mean())


class MultiLabel(Task):
    def _marks(self, target: Tensor) -> Tensor:
        """[B, C]: 1 present, -1 difficult, 0 absent."""
        target = target.nan_to_num().float()
        marks = target.new_zeros(len(target), len(self.outputs) + 1)
        return marks.scatter_(1, target.abs().long(), target.sign())[:, 1:]

    def distribution(self, target: Tensor, spread: Spread) -> Tensor:
        marks = self._marks(target)
        weights = torch.where(marks < 0, spread.difficult, marks)
        weights = torch.where(weights.sum(1, keepdim=True) > 0, weights, 1)
        shares = weights / weights.sum(1, keepdim=True)
        return (1 - spread.epsilon) * shares + spread.epsilon / len(self.outputs)

    def score(self, group: Group, batches: Logits, samples: Samples) -> Measures:
        pairs = [(logits.log_softmax(1), self._marks(t)) for logits, t in scored(batches, samples)]
        pairs.append((torch.zeros(0, len(self.outputs)),) * 2)
        scores, marks = (group.gather(torch.cat(each)) for each in zip(*pairs, strict=True))
        each = [
            average_precision(score[mark >= 0], mark[mark >= 0] > 0, self.settings.recall_points)
            for score, mark in zip(scores.T, marks.T, strict=True)
            if (mark > 0).any()
        ]
        return Measures(len(marks), {"map": sum(each) / max(len(each), 1)})

    def columns(self, logits: Tensor) -> dict[str, pa.Array]:
        scores = logits.softmax(1).cpu()
        ranked, order = scores.sort(descending=True)
        counts = (ranked >= _LISTED * ranked[:, :1]).sum(1).tolist()
        listed = [
            ";".join(self.outputs[number] for number in row[:count])
            for row, count in zip(order.tolist(), counts, strict=True)
        ]
        each = zip(self.outputs, scores.T.contiguous().numpy(), strict=True)
        return {
            "label": pa.array(listed),
            **{f"score_{name}": pa.array(values) for name, values in each},
        }
