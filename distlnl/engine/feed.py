"""An epoch's supply: the rows that a rank borrows from their homes, and its batches."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import tee

import torch
from torch import Tensor

from distlnl.data import chance
from distlnl.data.augment import DICE, View
from distlnl.data.plan import block_rows, plan_epoch
from distlnl.data.stream import Window
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns
from distlnl.methods.base import Stage

_RESIDENT_WINDOW = 256


class Feed:
    """The constructor, `borrow` and `give_back` are collective."""

    def __init__(
        self, work: RankWorkspace, stage: Stage, views: tuple[View, ...], seed: int
    ) -> None:
        self._work, self._views, self._seed = work, views, seed
        self._block = block_rows(work.train.split, work.batch_size)
        self.plan = plan_epoch(
            work.group, work.draws(seed), work.total, self._block, work.batch_size, seed
        )
        weight = work.rows.get("weight", work.weight)
        self._weight = self._fetch(weight * ~work.held_out if stage.holds_out else weight)
        self._weight[-1] = 0
        self._totals = work.group.sum(self._weight[self.plan.slots].sum(1))
        self._extents = self._fetch(work.train.extents) if work.train.resident is None else None

    def __len__(self) -> int:
        return len(self.plan.slots)

    def _fetch(self, column: Tensor) -> Tensor:
        return self._work.group.fetch(column, self.plan.ids, self._work.total)

    def borrow(self) -> tuple[Columns, Columns]:
        """For the plan's rows, their part of the label table and what else a step reads of them."""
        work = self._work
        facts = {
            "given": self._fetch(work.given).clamp(min=0),
            "pinned": self._fetch(work.pinned),
            "weight": self._weight,
        }
        if work.train.resident is not None:
            facts["inputs"] = self._fetch(work.train.resident)
            facts["inputs"][-1].nan_to_num_()
        return {name: self._fetch(column) for name, column in work.rows.items()}, facts

    def give_back(self, table: Columns) -> None:
        work = self._work
        for name, column in work.rows.items():
            work.group.store(column, self.plan.ids[:-1], table[name][:-1], work.total)

    def batches(self, first: int) -> Iterator[Columns]:
        """For each step from `first` on: `slots`, `dice`, `total`, and `pixels` if they are streamed."""
        work, plan, device = self._work, self.plan, self._work.compute.device
        length = _RESIDENT_WINDOW if self._extents is None else max(self._block, 2)
        spans = (slice(start, start + length) for start in range(first, len(self), length))
        windows = ((span, self._dice(span)) for span in spans)
        pictures = None
        if (extents := self._extents) is not None:
            windows, ahead = tee(windows)
            lanes = plan.slots.shape[1]
            wanted = (
                Window(extents[plan.slots[s].flatten()], lanes, d.flatten(0, 1)) for s, d in ahead
            )
            stream = replace(work.inference.stream, views=self._views)
            pictures = stream.from_shards([place for place, _ in work.train.split.shards()], wanted)
        for span, dice in windows:
            on_device = (
                t.to(device, non_blocking=True)
                for t in (plan.slots[span], dice, self._totals[span])
            )
            for slots, rolls, total in zip(*on_device, strict=True):
                batch = {"slots": slots, "dice": rolls, "total": total}
                if pictures:
                    decoded = next(pictures)
                    batch["pixels"] = decoded.pixels.to(device, non_blocking=True)
                    batch["slots"] = torch.where(
                        decoded.sound.to(device, non_blocking=True), slots, plan.padding
                    )
                yield batch

    def _dice(self, steps: slice) -> Tensor:
        """[steps, lanes, views, DICE], from the row and its draw, whichever rank reads it."""
        ids, draws = self.plan.ids[self.plan.slots[steps]], self.plan.draws[steps]
        numbers = torch.arange(len(self._views) * DICE).view(-1, DICE)
        return chance.uniform(self._seed, ids[..., None, None], draws[..., None, None], numbers)
