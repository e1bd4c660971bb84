"""What a method is: a list of stages, and the columns that it keeps for each row.

The training loop knows only what this file defines.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.data.augment import View
from distlnl.labelling.noise import Evidence
from distlnl.labelling.table import Columns, LabelCodec
from distlnl.labelling.verdicts import Findings
from distlnl.models.network import Network
from distlnl.neighbors.search import KnnSettings
from distlnl.progress import Report
from distlnl.settings import Settings
from distlnl.tasks.base import Task

Schedule = Callable[[float], float]
"""A value for each point of a stage, from 0 at its first step to 1 after its last."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """What a method may know when it lays out its stages."""

    epochs: int
    lr: float
    codec: LabelCodec
    pretrained: bool
    frozen: bool
    task: Task
    view: View
    """How the `data.*` settings vary a picture."""
    knn: KnnSettings
    rows: int
    """Draws in an epoch."""
    batch_size: int
    class_shares: Tensor
    """[C] of those draws, on the device."""
    visits: float
    """How often an epoch draws a row, on average."""


class Workspace(Protocol):
    """A rank's part of a run, as a method sees it between epochs. Columns cover its n home rows.

    Its functions are collective.
    """

    group: Group
    codec: LabelCodec
    network: Network
    report: Report
    seed: int
    total: int
    """Rows on all ranks together."""
    given: Tensor
    """[n] labels to learn from; negative for rows with no label or no image."""
    class_sizes: Tensor
    """[C] rows of each of those labels, on all ranks together."""
    pinned: Tensor
    """[n] trusted rows: their label is right, and no stage changes their columns."""
    weight: Tensor
    """[n] what each row counts. A column `weight` in the label table takes its place."""
    held_out: Tensor
    """[n] rows that stages which hold out do not learn from."""
    rows: Columns
    """The label table. Committed."""
    notes: dict[str, Any]
    """JSON values that all ranks hold alike. Committed."""

    def features(self) -> Tensor:
        """[n, D] from the encoder as it is now, unaugmented. NaN for rows with no image."""

    def evidence(self, rows: Tensor | None = None) -> Evidence:
        """The network's logits for the unaugmented rows, or for those in a mask [n]."""

    def renew(self, *parts: str) -> None:
        """Give the `encoder` or the `head` the weights that a new run would start with."""

    def find_test_copies(self, vectors: Tensor, centre: Tensor, cosine: float) -> None:
        """Report `val` and `test` pictures that are this close to a train row's direction."""


@dataclass(frozen=True, slots=True)
class Batch:
    """A rank's share of a step."""

    group: Group
    inputs: list[Tensor]
    """For each view, images [B, 3, S, S] or cached features [B, D]."""
    given: Tensor
    """[B] class ids."""
    target: Tensor
    """[B, ...] the annotation in the task's own form, moved and mirrored as the first view is."""
    ids: Tensor
    """[B] row ids."""
    luck: Tensor
    """[B, views, 2] uniform random numbers that belong to the samples, whichever rank has them."""
    coins: Tensor
    """[4] uniform random numbers that belong to the step."""
    weight: Tensor
    """[B] each sample's share of the global batch; 0 for padding and held-out rows."""
    rows: Columns
    """The samples' rows of the label table."""
    progress: float
    """How far the stage has come, from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Outcome:
    loss: Tensor
    """[B] unreduced. The loop takes the weighted mean over the global batch."""
    logits: Tensor
    """[B, C]"""
    rows: Columns = field(default_factory=dict)
    """New values for columns of the label table."""
    clipped: tuple[Tensor, float] | None = None
    """A further loss [B], and the norm that its global gradient is cut to before it is added."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Some epochs with one loss. By default, cross-entropy on the given labels."""

    name: str
    epochs: int
    lr: Schedule
    holds_out: bool = False
    """Whether the held-out rows stay out of the loss."""
    views: tuple[View, ...] | None = None
    """Default: one, as the `data.*` settings say."""

    terms: ClassVar[tuple[str, ...]] = ()
    """Parts of the loss that `step` returns among its rows, for the metrics."""
    idle: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the parameters that this stage does not train."""
    moves_labels: ClassVar[bool] = False
    """Whether the collapse guard watches this stage."""

    def begin(self, work: Workspace) -> None:
        """Work before the first epoch. It is done once, and its result is committed."""

    def takes(self, work: Workspace) -> Tensor:
        """[n] the rows that an epoch may draw."""
        return work.given >= 0

    def step(self, network: Network, batch: Batch) -> Outcome:
        """The loss and the row update."""
        logits = network(batch.inputs[0])
        return Outcome(functional.cross_entropy(logits, batch.given, reduction="none"), logits)

    def after_epoch(self, work: Workspace, epoch: int) -> None:
        """Work after epoch `epoch` of this stage, counted from 1."""

    def enough(self, metrics: dict[str, Any]) -> bool:
        """Whether to end after the epoch with these metrics. The next stage gets what is left."""
        return False


class Method(Settings):
    """A method's fields are its settings, under its name in the config."""

    tables: ClassVar[int] = 0
    """For the estimate: rows of label logits that it keeps for each sample."""
    passes: ClassVar[float] = 1
    """For the estimate: the work of a step, as a multiple of plain training's."""
    judges: ClassVar[bool] = False
    """For the estimate: whether it holds every row's features and neighbours."""

    def default_epochs(self, *, pretrained: bool) -> int:
        return 30 if pretrained else 60

    def extras(self, network: Network, recipe: Recipe) -> nn.Module:
        """State that all ranks hold alike. It is committed as `network.extras`, and not shipped."""
        return nn.Module()

    def start(self, work: Workspace) -> Columns:
        """The label table of a new run."""
        return {}

    def stages(self, recipe: Recipe) -> list[Stage]:
        raise NotImplementedError

    def conclude(self, work: Workspace) -> Findings:
        """What the finished run believes about each row."""
        raise NotImplementedError


def apportion(epochs: int, proportions: Sequence[int]) -> list[int]:
    """Split epochs among stages in proportion, with at least one for each."""
    shares = [1] * len(proportions)
    for _ in range(epochs - len(shares)):
        behind = max(range(len(shares)), key=lambda at: proportions[at] / (shares[at] + 0.5))
        shares[behind] += 1
    return shares


def constant(value: float) -> Schedule:
    return lambda progress: value


def stepped(value: float, drops: Sequence[float]) -> Schedule:
    """Divided by 10 at each of the points `drops`."""
    return lambda progress: value * 0.1 ** sum(progress >= drop for drop in drops)


def cosine(value: float, ramp: float = 0.05) -> Schedule:
    """A short linear rise, then half a cosine down to 0."""
    return lambda at: value * min(1, (at + 1e-3) / ramp) * (1 + math.cos(math.pi * at)) / 2
