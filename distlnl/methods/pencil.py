"""PENCIL (Yi and Wu, CVPR 2019): each sample's label is a parameter, learnt by gradient descent.

A row holds label logits u; d = softmax(u) is its label, and f the network's prediction.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from distlnl.labelling.table import Columns, LabelCodec, one_hot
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
from distlnl.progress import Event

Form = Literal["code", "paper"]

START_LOGIT = 10.0


def network_loss(logits: Tensor, label_logits: Tensor, beta: float) -> Tensor:
    """(KL(f || d) + beta H(f)) / C: the terms of PENCIL's loss that reach the network.

    Args:
        logits: [B, C] network outputs.
        label_logits: [B, C] labels, before softmax.

    Returns:
        [B] losses.
    """
    log_f = logits.log_softmax(1)
    return (log_f.exp() * ((1 - beta) * log_f - label_logits.log_softmax(1))).mean(1)


def label_gradient(
    logits: Tensor, label_logits: Tensor, given: Tensor, alpha: float, form: Form
) -> Tensor:
    """dL/du [B, C] of each sample's own loss, so that no batch size or loss scale enters it.

    The compatibility term is -ln softmax(d)[given] in the authors' code and -ln d[given] in the
    paper, where it undoes every correction at the published alpha.
    """
    classes = logits.shape[1]
    d, target = label_logits.softmax(1), one_hot(given, classes)
    if form == "code":
        pull = d.softmax(1) - target
        pull = d * (pull - (d * pull).sum(1, keepdim=True))
    else:
        pull = d - target
    return (d - logits.softmax(1)) / classes + alpha * pull


def default_rate(visits: float) -> float:
    """lambda / (B_ref C) for so many label steps a row.

    The curve passes through 0.47 at the published 130 steps and 3 at 12. Past 4, steps overshoot.
    """
    return min(0.47 * (130 / visits) ** 0.78, 4.0)


@dataclass(frozen=True, kw_only=True)
class WarmUp(Stage):
    """Cross-entropy on the given labels, until the network starts to learn them by heart."""

    ends_early: bool = True

    def enough(self, metrics: dict[str, Any]) -> bool:
        return self.ends_early and correcting.memorising(metrics)


@dataclass(frozen=True, kw_only=True)
class LearnLabels(Stage):
    """The network and the labels learn together."""

    codec: LabelCodec
    alpha: float
    beta: float
    form: Form
    rates: tuple[float, ...]
    """lambda / B_ref, for equal parts of the stage."""
    decays: bool = False

    terms: ClassVar[tuple[str, ...]] = ("loss_kl", "loss_entropy")
    moves_labels: ClassVar[bool] = True

    def begin(self, work: Workspace) -> None:
        correcting.probe_network(work)
        if self.alpha * self.codec.classes >= (2 if self.form == "code" else 1):
            text = f"With alpha {self.alpha:g} and {self.codec.classes} classes no label can flip."
            work.report(Event(f"{text} Lower pencil.alpha to correct labels."))

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits, labels = network(batch.inputs[0]), self.codec.expand(batch.rows)
        with torch.no_grad():
            gradient = label_gradient(logits, labels, batch.given, self.alpha, self.form)
            rows = self.codec.compress(labels - self._rate(batch.progress) * gradient, batch.given)
            entropy = torch.special.entr(logits.softmax(1)).sum(1)
        loss = network_loss(logits, labels, self.beta)
        divergence = loss.detach() * self.codec.classes - self.beta * entropy
        return Outcome(loss, logits, rows | {"loss_kl": divergence, "loss_entropy": entropy})

    def _rate(self, progress: float) -> float:
        rate = self.rates[int(progress * len(self.rates))]
        return rate * (1 - progress) if self.decays else rate


@dataclass(frozen=True, kw_only=True)
class FitLabels(Stage):
    """The labels stand still and the network learns them."""

    codec: LabelCodec

    def step(self, network: Network, batch: Batch) -> Outcome:
        logits = network(batch.inputs[0])
        return Outcome(network_loss(logits, self.codec.expand(batch.rows), 0), logits)


class Pencil(Method):
    tables: ClassVar[int] = 2

    alpha: float | None = Field(default=None, ge=0)
    """The pull toward the given label. Default: 1 / classes."""
    beta: float = Field(default=0.4, ge=0)
    """The weight of the entropy loss, which makes predictions decisive."""
    label_lr: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    """The paper's lambda; a list gives one for each equal part of the stage. Default: derived from
    the number of classes and of visits."""
    label_lr_decays: bool = False
    """Let `label_lr` fall linearly to 0."""
    reference_batch: PositiveInt = 128
    """The batch size that `label_lr` was published with. The real one does not affect labels."""
    form: Form = "code"
    """The compatibility loss of the authors' code, or the one in the paper."""
    proportions: tuple[PositiveInt, PositiveInt, PositiveInt] = (70, 130, 120)
    """How `epochs` is split among warm-up, label learning and fine-tuning."""
    short_warmup: bool = True
    """End the warm-up once the network starts to memorise; label learning gets its epochs."""
    learn_lr: PositiveFloat | None = None
    """The network's rate while labels learn. Default: `optim.lr`."""
    finetune_lr: PositiveFloat | None = None
    """The network's first rate in fine-tuning. Default: `optim.lr`."""
    finetune_drops: tuple[float, ...] = (1 / 3, 2 / 3)
    """Points of fine-tuning, from 0 to 1, at which that rate is divided by 10."""

    def start(self, work: Workspace) -> Columns:
        return work.codec.certain(work.given, START_LOGIT)

    def stages(self, recipe: Recipe) -> list[Stage]:
        warmup, learn, finetune = apportion(recipe.epochs, self.proportions)
        codec = recipe.codec
        rates: tuple[float, ...]
        if self.label_lr is None:
            rates = (default_rate(learn * recipe.visits) * codec.classes,)
        else:
            listed = self.label_lr if isinstance(self.label_lr, tuple) else (self.label_lr,)
            rates = tuple(value / self.reference_batch for value in listed)
        return [
            WarmUp(
                name="warm-up",
                epochs=warmup,
                lr=constant(recipe.lr),
                holds_out=True,
                ends_early=self.short_warmup,
            ),
            LearnLabels(
                name="learn labels",
                epochs=learn,
                lr=constant(self.learn_lr or recipe.lr),
                holds_out=True,
                codec=codec,
                alpha=1 / codec.classes if self.alpha is None else self.alpha,
                beta=self.beta,
                form=self.form,
                rates=rates,
                decays=self.label_lr_decays,
            ),
            FitLabels(
                name="fine-tune",
                epochs=finetune,
                lr=stepped(self.finetune_lr or recipe.lr, self.finetune_drops),
                codec=codec,
            ),
        ]

    def conclude(self, work: Workspace) -> Findings:
        return correcting.findings(work, work.rows)
