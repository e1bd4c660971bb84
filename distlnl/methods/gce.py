"""Generalised cross-entropy (Zhang and Sabuncu, NeurIPS 2018): a loss that is bounded.

A sample's gradient is cross-entropy's times p^q, so labels that the network disbelieves count less.
"""

from dataclasses import dataclass

from pydantic import Field
from torch import Tensor

from distlnl.methods.base import Batch, Outcome, Recipe, Stage
from distlnl.methods.ce import CrossEntropy
from distlnl.models.network import Network


def gce_loss(logits: Tensor, given: Tensor, q: float) -> Tensor:
    """(1 - p^q) / q, with p the probability of the given class.

    Args:
        logits: [B, C] network outputs.
        given: [B] class ids.

    Returns:
        [B] losses. Going by way of ln p keeps the gradient finite where p rounds to 0.
    """
    log_p = logits.log_softmax(1).gather(1, given[:, None])[:, 0]
    return -(q * log_p).expm1() / q


@dataclass(frozen=True, kw_only=True)
class Bounded(Stage):
    q: float

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits = network(batch.inputs[0])
        return Outcome(gce_loss(logits, batch.given, self.q), logits)


class Gce(CrossEntropy):
    q: float = Field(default=0.7, gt=0, le=1)
    """Near 0 the loss is cross-entropy. At 1 it is the absolute error: robust, but slow."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        return [Bounded(name="train", epochs=recipe.epochs, lr=self.schedule(recipe), q=self.q)]
