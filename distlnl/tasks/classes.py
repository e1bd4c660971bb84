"""One class for each picture. Verdicts belong to this task alone."""

import pyarrow as pa
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.samples import Samples
from distlnl.labelling.table import one_hot
from distlnl.tasks.base import Logits, Spread, Task
from distlnl.tasks.scores import Scores, score


class Classes(Task):
    def distribution(self, target: Tensor, spread: Spread) -> Tensor:
        count = len(self.outputs)
        return (1 - spread.epsilon) * one_hot(target, count) + spread.epsilon / count

    def score(self, group: Group, batches: Logits, samples: Samples) -> Scores:
        return score(group, batches, samples.given, samples.split.classes)

    def columns(self, logits: Tensor) -> dict[str, pa.Array]:
        confidence, label = (each.cpu().numpy() for each in logits.softmax(1).max(1))
        return {"label": pa.array(self.outputs).take(label), "confidence": pa.array(confidence)}
