"""Sel-CL and Sel-CL+ (Li et al., CVPR 2022): contrast on pairs that neighbours vouch for."""

from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from distlnl.labelling.table import Columns
from distlnl.labelling.verdicts import Findings
from distlnl.methods import correcting
from distlnl.methods.base import (
    Method,
    Recipe,
    Stage,
    Workspace,
    apportion,
    constant,
    cosine,
    stepped,
)
from distlnl.methods.selcl.memory import WIDTH, Memory
from distlnl.methods.selcl.stages import FineTune, Selection, Selective, Unsupervised
from distlnl.models.network import Network


class SelCl(Method):
    passes: ClassVar[float] = 6
    judges: ClassVar[bool] = True

    alpha: float = Field(default=0.5, ge=0, le=1)
    """Each class's quota of confident rows is this quantile of the classes' agreeing rows."""
    beta: float = Field(default=0.25, ge=0, le=1)
    """Two rows of a class also pair if their cosine passes this quantile of confident pairs'."""
    selector: Literal["quota", "learned"] = "quota"
    """Choose confident rows by that quota, or by a model of the neighbours' evidence."""
    proportions: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 249, 70)
    """How `epochs` is split among warm-up, selective learning and fine-tuning."""
    warmup: Literal["unsupervised", "supervised"] = "supervised"
    """The paper's Uns-CL, or pairs by the given labels, which short runs need."""
    finetune: bool = True
    """End with Sel-CL+: a fresh classifier, and all weights tuned on the confident rows."""
    finetune_lr: PositiveFloat | None = None
    """A constant rate for that. Default: a cosine from a third of `optim.lr`."""
    bootstrap_from: float = Field(default=3 / 7, ge=0, le=1)
    """The point of fine-tuning from which a fifth of each target is the network's own choice."""
    lr_drops: tuple[float, ...] | None = None
    """Points, from 0 to 1, at which the rate is divided by 10. Default: a cosine."""
    momentum: float | None = Field(default=None, ge=0, le=1)
    """Of the momentum encoder. Default: a memory of two and a half epochs, and 0.999 at most."""
    queue: NonNegativeInt | None = None
    """Entries in the pair queue; the key queue has half. Default: 20,000, or 40% of the rows."""
    min_area: float = Field(default=0.2, gt=0, le=1)
    """The smallest share of a picture that a contrastive view keeps."""

    def extras(self, network: Network, recipe: Recipe) -> nn.Module:
        queue = min(20_000, recipe.rows * 2 // 5) if self.queue is None else self.queue
        momentum = min(0.999, 1 - min(recipe.batch_size / recipe.rows, 1) / 2.5)
        return Memory(network, max(queue, 2 * recipe.batch_size), self.momentum or momentum)

    def start(self, work: Workspace) -> Columns:
        rows = len(work.given)
        return {
            "confident": (work.given >= 0) & (self.warmup == "supervised"),
            "embedding": torch.zeros(rows, WIDTH, dtype=torch.float16),
            "own_choice": work.given.clamp(min=0).int(),
        }

    def stages(self, recipe: Recipe) -> list[Stage]:
        warmup, selective, *tune = apportion(recipe.epochs, self.proportions[: 2 + self.finetune])
        both = warmup + selective
        later = (
            cosine(recipe.lr, 0.02) if self.lr_drops is None else stepped(recipe.lr, self.lr_drops)
        )

        def lr(epoch: float) -> float:
            rise = 1 if self.lr_drops is None else min(1, 0.01 + 0.99 * epoch / 5)
            return rise * later(epoch / both)

        strong = replace(recipe.view, augment="crop", min_area=self.min_area, colour=True)
        views = strong, strong
        selection = Selection(recipe.knn, self.alpha, self.beta, self.selector == "learned")
        stages: list[Stage] = [
            (Unsupervised if self.warmup == "unsupervised" else Selective)(
                name="warm-up",
                epochs=warmup,
                lr=lambda at: lr(at * warmup),
                views=views,
                holds_out=True,
            ),
            Selective(
                name="select and contrast",
                epochs=selective,
                lr=lambda at: lr(warmup + at * selective),
                views=views,
                holds_out=True,
                selection=selection,
            ),
        ]
        rate = constant(self.finetune_lr) if self.finetune_lr else cosine(recipe.lr / 3)
        return stages + [
            FineTune(
                name="fine-tune",
                epochs=epochs,
                lr=rate,
                bootstrap_from=self.bootstrap_from,
                blank=recipe.pretrained,
            )
            for epochs in tune
        ]

    def conclude(self, work: Workspace) -> Findings:
        correcting.probe_network(work)
        return correcting.findings(work, None)
