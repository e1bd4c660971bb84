"""Joint Optimization (Tanaka et al., CVPR 2018): labels become the network's recent predictions.

A row holds its target t, as logits, and the predictions f of its last epochs.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from distlnl.collectives import Group
from distlnl.labelling.table import RESTING, Columns, LabelCodec, prefixed, section
from distlnl.labelling.verdicts import Findings
from distlnl.methods import correcting
from distlnl.methods.base import (
    Batch,
    Method,
    Outcome,
    Recipe,
    Stage,
    Workspace,
    apportion,
    constant,
    stepped,
)
from distlnl.models.network import Network

_LATEST = "latest_"


def _record(number: int) -> str:
    return f"{RESTING}epoch{number}_"


def soft_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """[B] -sum t ln f."""
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def regularisers(
    logits: Tensor, weight: Tensor, prior: Tensor, group: Group
) -> tuple[Tensor, Tensor]:
    """The prior loss KL(prior || mean f over the global batch) and the entropy H(f), each [B].

    The mean is summed over the ranks as a constant. Each sample then gets the loss's value, and
    its own exact share of the gradient.
    """
    log_f = logits.log_softmax(1)
    f = log_f.exp()
    mean = group.sum((f.detach() * weight[:, None]).sum(0)).clamp(min=1e-12)
    pull = -(f * prior / mean).sum(1)
    return torch.xlogy(prior, prior / mean).sum() + pull - pull.detach(), -(f * log_f).sum(1)


@dataclass(frozen=True, kw_only=True)
class Observe(Stage):
    """Learn with both regularisers, and record the predictions."""

    settings: "Joint"
    codec: LabelCodec
    prior: Tensor = field(compare=False)

    terms: ClassVar[tuple[str, ...]] = ("loss_prior", "loss_entropy")

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits = network(batch.inputs[0])
        balance, entropy = regularisers(logits, batch.weight, self.prior, batch.group)
        targets = self.codec.expand(batch.rows)
        loss = soft_cross_entropy(logits, targets)
        loss = loss + self.settings.alpha * balance + self.settings.beta * entropy
        latest = record(self.codec, logits.detach(), targets, batch.given)
        return Outcome(
            loss,
            logits,
            prefixed(_LATEST, latest) | {"loss_prior": balance, "loss_entropy": entropy},
        )

    def after_epoch(self, work: Workspace, epoch: int) -> None:
        number = len(work.notes["history"]) % self.settings.memory
        work.rows |= prefixed(_record(number), section(_LATEST, work.rows))

    def enough(self, metrics: dict[str, Any]) -> bool:
        return (
            self.settings.short_warmup and not self.moves_labels and correcting.memorising(metrics)
        )


@dataclass(frozen=True, kw_only=True)
class Alternate(Observe):
    """Before the first epoch and after each, the targets become the mean of the records."""

    moves_labels: ClassVar[bool] = True

    def begin(self, work: Workspace) -> None:
        correcting.probe_network(work)
        self._update(work)

    def after_epoch(self, work: Workspace, epoch: int) -> None:
        super().after_epoch(work, epoch)
        self._update(work)

    def _update(self, work: Workspace) -> None:
        records = [section(_record(number), work.rows) for number in range(self.settings.memory)]
        targets = self.codec.map(mean_prediction, work.given, *filter(None, records))
        if self.settings.update == "hard":
            targets = self.codec.certain(self.codec.best(targets))
        for name, column in targets.items():
            work.rows[name][~work.pinned] = column[~work.pinned]


def record(codec: LabelCodec, logits: Tensor, targets: Tensor, given: Tensor) -> Columns:
    """ln f. A short row keeps the classes that lead in the target too, or their mean would sag."""
    log_f = logits.log_softmax(1)
    return codec.compress(log_f, given, log_f.logaddexp(targets.log_softmax(1) + 1))


def mean_prediction(*records: Tensor) -> Tensor:
    """ln of the mean of the softmax of several logits [B, C]."""
    total = sum((record.softmax(1) for record in records), torch.tensor(1e-30))
    return (total / len(records)).log()


@dataclass(frozen=True, kw_only=True)
class Retrain(Stage):
    """A fresh network learns the final targets."""

    codec: LabelCodec

    def begin(self, work: Workspace) -> None:
        work.renew("encoder", "head")
        work.rows = {n: c for n, c in work.rows.items() if not n.startswith((RESTING, _LATEST))}

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits = network(batch.inputs[0])
        return Outcome(soft_cross_entropy(logits, self.codec.expand(batch.rows)), logits)


class Joint(Method):
    tables: ClassVar[int] = 13

    alpha: float = Field(default=0.8, ge=0)
    """The weight of the prior loss, which keeps all labels from going to one class."""
    beta: float = Field(default=0.4, ge=0)
    """The weight of the entropy loss."""
    update: Literal["soft", "hard"] = "soft"
    """Targets become the mean prediction, or its likeliest class."""
    memory: int = Field(default=10, ge=1, le=100)
    """Epochs whose predictions are averaged."""
    prior: Literal["given", "uniform"] = "given"
    """The class shares that predictions are held to: those of the given labels, or equal ones."""
    proportions: tuple[PositiveInt, PositiveInt, PositiveInt] = (70, 130, 120)
    """How `epochs` is split: before labels move, while they do, and for the fresh network."""
    short_warmup: bool = True
    """Let labels move as soon as the network starts to memorise."""
    retrain_lr: PositiveFloat | None = None
    """The fresh network's first rate. Default: `optim.lr`."""
    retrain_drops: tuple[float, ...] = (1 / 3, 2 / 3)
    """Points of retraining, from 0 to 1, at which that rate is divided by 10."""

    def start(self, work: Workspace) -> Columns:
        targets = work.codec.certain(work.given)
        return targets | prefixed(_LATEST, targets)

    def stages(self, recipe: Recipe) -> list[Stage]:
        observe, alternate, retrain = apportion(recipe.epochs, self.proportions)
        shares = recipe.class_shares if self.prior == "given" else recipe.class_shares.sign()
        shared: dict[str, Any] = {
            "settings": self,
            "codec": recipe.codec,
            "prior": shares / shares.sum(),
        }
        shared |= {"lr": constant(recipe.lr), "holds_out": True}
        lr = stepped(self.retrain_lr or recipe.lr, self.retrain_drops)
        return [
            Observe(name="warm-up", epochs=observe, **shared),
            Alternate(name="update labels", epochs=alternate, **shared),
            Retrain(name="retrain", epochs=retrain, lr=lr, codec=recipe.codec),
        ]

    def conclude(self, work: Workspace) -> Findings:
        return correcting.findings(work, work.rows)
