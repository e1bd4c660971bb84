"""One training step: gather rows, take the stage's loss, update the network and the rows."""

import warnings
from collections.abc import Callable

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from distlnl.data.augment import Finisher
from distlnl.engine.optimiser import Optimiser
from distlnl.engine.replay import Replay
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


class Stepper:
    """Takes the steps of one stage."""

    def __init__(self, work: RankWorkspace, stage: Stage) -> None:
        self._work, self._stage = work, stage
        config, compute = work.config, work.compute
        self.views = (config.data.view,)
        self.optimiser = Optimiser(
            work.network, config.optim, pretrained=bool(config.model.pretrained)
        )
        self.table: Columns = {}
        self._facts: Columns = {}
        self._finish = Finisher(work.record.preprocessing, compute.device)
        self._scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self._progress = torch.zeros((), device=compute.device)
        self._objective: nn.Module = _Objective(work.network, stage)
        if work.group.size > 1:
            # Newer torch has a second name for `broadcast_buffers`, which torch 2.11 lacks.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._objective = DistributedDataParallel(
                    self._objective,
                    broadcast_buffers=False,
                    init_sync=False,
                    gradient_as_bucket_view=True,
                )
        self._take: Callable[[Columns], None] = self._step
        self._layout: object = None

    def hold(self, table: Columns, facts: Columns, lanes: int) -> None:
        """Move an epoch's borrowed rows to the device: into the old tensors, if they fit."""
        compute = self._work.compute
        layout = lanes, {name: column.shape for name, column in (table | facts).items()}
        if compute.on_gpu and layout == self._layout:
            for name, column in (self.table | self._facts).items():
                column.copy_((table | facts)[name])
            return
        self._layout = layout
        self.table = {name: column.to(compute.device) for name, column in table.items()}
        self._facts = {name: column.to(compute.device) for name, column in facts.items()}
        if compute.on_gpu and self._work.group.size == 1 and not self._scaler.is_enabled():
            self._take = Replay(self._step)

    def __call__(self, batch: Columns, progress: float) -> None:
        self._progress.fill_(progress)
        self.optimiser.set_rate(self._stage.lr(progress))
        self._take(batch)

    def _step(self, supply: Columns) -> None:
        slots, table = supply["slots"], self.table
        facts, rows = take(self._facts, slots), take(table, slots)
        source = supply["pixels"] if "pixels" in supply else facts["inputs"]
        if source.is_floating_point():
            inputs = [source]
        else:
            inputs = [
                self._finish(
                    source[:, at] if source.ndim == 5 else source, view, supply["dice"][:, at]
                )
                for at, view in enumerate(self.views)
            ]
        weight = facts["weight"] / supply["total"].clamp(min=1)
        with self._work.compute.autocast():
            outcome = self._objective(Batch(inputs, facts["given"], weight, rows, self._progress))
        self.optimiser.torch.zero_grad()
        # DDP averages over the ranks, and the weights already sum to 1 over all of them.
        self._scaler.scale((outcome.loss * weight).sum() * self._work.group.size).backward()
        self._scaler.step(self.optimiser.torch)
        self._scaler.update()

        # Padding points at the stand-in, the last row; updates for trusted rows go there too.
        free = slots.masked_fill(facts["pinned"], len(table["loss"]) - 1)
        for name, values in outcome.rows.items():
            table[name][free] = values
        table["visits"][slots] = rows["visits"] + 1
        table["predicted"][slots] = outcome.logits.argmax(1).int()
        table["loss"][slots] = outcome.loss.detach().float()
