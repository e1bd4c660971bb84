"""DLDL (Gao et al., IEEE TIP 2017): learn a distribution around each annotation, not a point."""

from dataclasses import dataclass

from pydantic import Field

from distlnl.methods.base import Batch, Outcome, Recipe, Schedule, Stage, cosine
from distlnl.methods.ce import CrossEntropy
from distlnl.models.network import Network
from distlnl.tasks.base import Spread, Task


@dataclass(frozen=True, kw_only=True)
class FitDistribution(Stage):
    task: Task
    spread: Spread

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits = network(batch.inputs[0])
        return Outcome(self.task.loss(logits, batch.target, self.spread), logits)


class Dldl(CrossEntropy):
    sigma: float | None = Field(default=None, ge=0)
    """The width of the distribution, in the target's units or in pixels; 0 is one-hot. Default: a
    row's own sigma, or two bins, or one step of a grid, or 3 pixels."""
    difficult: float = Field(default=0.3, ge=0, le=1)
    """What a difficult class counts beside a present one."""
    epsilon: float = Field(default=0.01, ge=0, lt=1)
    """The share of a class or multi-label target that is spread over all classes."""
    expectation: float = Field(default=0, ge=0)
    """DLDL-v2: the weight of the distance between the expected and the annotated number."""
    lr_falls_by: float | None = Field(default=None, ge=1)
    """Let the rate fall by this factor, evenly on a log scale."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        lr: Schedule = cosine(recipe.lr)
        if falls := self.lr_falls_by:
            lr = lambda progress: recipe.lr / falls**progress  # noqa: E731
        spread = Spread(self.sigma, self.difficult, self.epsilon, self.expectation)
        return [
            FitDistribution(
                name="train", epochs=recipe.epochs, lr=lr, task=recipe.task, spread=spread
            )
        ]
