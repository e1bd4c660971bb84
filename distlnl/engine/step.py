"""One training step: gather rows, take the stage's loss, update the network and the rows."""

import warnings
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from distlnl.collectives import Group
from distlnl.data.augment import SPARE, Finisher, mirrored, moved
from distlnl.engine.optimiser import Optimiser
from distlnl.engine.shared_sum import SharedSum, average_bucket
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns, take
from distlnl.methods.base import Batch, Outcome, Stage
from distlnl.models.network import Network


def tracked_columns(rows: int) -> Columns:
    """The loop's own columns of the label table: what happened at a row's latest visit."""
    return {
        "visits": torch.zeros(rows, dtype=torch.int32),
        "predicted": torch.full((rows,), -1, dtype=torch.int32),
        "loss": torch.zeros(rows),
    }


class _Objective(nn.Module):
    """A stage's whole step as one forward pass, which is the unit that DDP synchronises."""

    def __init__(self, network: Network, stage: Stage) -> None:
        super().__init__()
        self.network, self.stage = network, stage

    def forward(self, batch: Batch) -> Outcome:
        return self.stage.step(self.network, batch)


def _synchronised(module: nn.Module, group: Group) -> nn.Module:
    if group.size == 1:
        return module
    # Newer torch has a second name for `broadcast_buffers`, which torch 2.11 lacks.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        parallel = DistributedDataParallel(
            module, broadcast_buffers=False, init_sync=False, gradient_as_bucket_view=True
        )
    if group.device.type == "cpu" and (shared := SharedSum.among(group)):
        parallel.register_comm_hook(shared, average_bucket)
    return parallel


class Stepper:
    """Takes the steps of one stage."""

    def __init__(self, work: RankWorkspace, stage: Stage) -> None:
        self._work, self._stage = work, stage
        config, compute = work.config, work.compute
        self.views = stage.views or (config.data.view,)
        for name, parameter in work.network.named_parameters():
            parameter.requires_grad_(name in work.trainable and not name.startswith(stage.idle))
        self.optimiser = Optimiser(
            work.network, config.optim, pretrained=bool(config.model.pretrained)
        )
        self._finish = Finisher(work.record.preprocessing, compute.device)
        self._scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self._objective = _synchronised(_Objective(work.network, stage), work.group)

    def _batch(self, supply: Columns, facts: Columns, rows: Columns, progress: float) -> Batch:
        source, dice, first = (
            supply.get("pixels", facts.get("inputs")),
            supply["dice"],
            self.views[0],
        )
        assert source is not None
        target = facts.get("target", facts["given"])
        if source.is_floating_point():
            inputs = [source] * len(self.views)
        else:
            inputs = [
                self._finish(source[:, at] if source.ndim == 5 else source, view, dice[:, at])
                for at, view in enumerate(self.views)
            ]
            target = self._work.task.flipped(target, mirrored(first, dice[:, 0]))
        if "mask" in supply:
            target = moved(supply["mask"][:, 0], replace(first, mask=True), dice[:, 0])[..., 0]
        return Batch(
            group=self._work.group,
            inputs=inputs,
            given=facts["given"],
            target=target,
            ids=facts["ids"],
            luck=dice[:, :, SPARE],
            coins=supply["coins"],
            weight=facts["weight"] / supply["total"].clamp(min=1),
            rows=rows,
            progress=progress,
        )

    def _learn(self, outcome: Outcome, weight: Tensor) -> None:
        group, scale = self._work.group, self._scaler.scale
        parameters = [p for p in self._work.network.parameters() if p.requires_grad]
        self.optimiser.zero_grad()
        if outcome.clipped:
            loss = scale((outcome.clipped[0] * weight).sum())
            parts = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            extra = group.sum(torch.cat([part.flatten() for part in parts]))
            extra *= (scale(extra.new_full((), outcome.clipped[1])) / (extra.norm() + 1e-12)).clamp(
                max=1
            )
        # DDP averages over the ranks, and the weights already sum to 1 over all of them.
        scale((outcome.loss * weight).sum() * group.size).backward()
        if outcome.clipped:
            for parameter, part in zip(
                parameters, extra.split([p.numel() for p in parameters]), strict=True
            ):
                cast(Tensor, parameter.grad).add_(part.view(parameter.shape))
        self._scaler.step(cast(torch.optim.Optimizer, self.optimiser))
        self._scaler.update()

    def __call__(self, supply: Columns, facts: Columns, table: Columns, progress: float) -> None:
        """`supply` names the batch's slots in an epoch's `facts` and its borrowed `table`."""
        self.optimiser.rate = self._stage.lr(progress)
        slots = supply["slots"]
        facts = take(facts, slots)
        batch = self._batch(supply, facts, take(table, slots), progress)
        with self._work.compute.autocast():
            outcome = self._objective(batch)
        self._learn(outcome, batch.weight)

        # Padding points at the stand-in, the last row; updates for trusted rows go there too.
        free = slots.masked_fill(facts["pinned"], len(table["loss"]) - 1)
        for name, values in outcome.rows.items():
            table[name][slots if name in self._stage.terms else free] = values.detach()
        table["visits"][slots] = batch.rows["visits"] + 1
        table["predicted"][slots] = outcome.logits.flatten(1).argmax(1).int()
        table["loss"][slots] = outcome.loss.detach().float()
