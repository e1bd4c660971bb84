"""An epoch's supply: a rank's plan, what is known of its rows, and its batches."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from distlnl.data import chance
from distlnl.data.augment import DICE, View
from distlnl.data.plan import block_rows, plan_epoch
from distlnl.data.stream import Pictures, Window
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns
from distlnl.methods.base import Stage

_RESIDENT_WINDOW = 256


class Feed:
    """The constructor and `facts` are collective."""

    def __init__(
        self, work: RankWorkspace, stage: Stage, views: tuple[View, ...], seed: int
    ) -> None:
        self._work, self._views, self._seed = work, views, seed
        self._block = block_rows(work.train.split, work.batch_size)
        self.plan = plan_epoch(
            work.group,
            work.draws(seed, stage.takes(work)),
            work.total,
            self._block,
            work.batch_size,
            seed,
        )
        weight = work.rows.get("weight", work.weight)
        self._weight = self._fetch(weight * ~work.held_out if stage.holds_out else weight)
        self._weight[-1] = 0
        self._totals = work.group.sum(self._weight[self.plan.slots].sum(1))
        kept = work.train.resident
        ready = kept is not None and (
            kept.is_floating_point() or all(v.decodes_alike for v in views)
        )
        self._extents = None if ready else self._fetch(work.train.extents)
        self._masks = self._fetch(work.train.mask_extents) if work.task.dense else None

    def __len__(self) -> int:
        return len(self.plan.slots)

    def _fetch(self, column: Tensor) -> Tensor:
        return self._work.group.fetch(column, self.plan.ids, self._work.total)

    def facts(self) -> Columns:
        """For the plan's rows, what a step reads of them beside the label table. On the device."""
        work = self._work
        columns = {"given": work.given.clamp(min=0), "pinned": work.pinned}
        if work.train.annotations is not None:
            columns["target"] = work.train.annotations
        if self._extents is None and work.train.resident is not None:
            columns["inputs"] = work.train.resident
        fetched = work.group.fetch_all([*columns.values()], self.plan.ids, work.total)
        facts = dict(zip(columns, fetched, strict=True), ids=self.plan.ids, weight=self._weight)
        if "inputs" in facts:
            facts["inputs"][-1].nan_to_num_()
        return {name: column.to(work.compute.device) for name, column in facts.items()}

    def batches(self, first: int = 0) -> Iterator[Columns]:
        """Each step's `slots`, `dice`, `coins` and `total` weight, and what is streamed for it."""
        plan, device = self.plan, self._work.compute.device
        length = _RESIDENT_WINDOW if self._extents is None else max(self._block, 2)
        spans = [slice(start, start + length) for start in range(first, len(self), length)]
        mask_view = replace(self._views[0], mask=True)
        sources = {"pixels": (self._extents, self._views), "mask": (self._masks, (mask_view,))}
        streams = {
            name: self._stream(e, views, spans)
            for name, (e, views) in sources.items()
            if e is not None
        }
        coins = chance.uniform(self._seed, "coins", torch.arange(len(self) * 4)).view(-1, 4)
        for span in spans:
            window = {
                "slots": plan.slots[span],
                "dice": self._dice(span),
                "coins": coins[span],
                "total": self._totals[span],
            }
            on_device = (values.to(device, non_blocking=True) for values in window.values())
            for values in zip(*on_device, strict=True):
                batch = dict(zip(window, values, strict=True))
                for name, stream in streams.items():
                    decoded = next(stream)
                    batch[name] = decoded.pixels.to(device, non_blocking=True)
                    sound = decoded.sound.to(device, non_blocking=True)
                    batch["slots"] = torch.where(sound, batch["slots"], plan.padding)
                yield batch

    def _stream(
        self, extents: Tensor, views: tuple[View, ...], spans: list[slice]
    ) -> Iterator[Pictures]:
        slots, work = self.plan.slots, self._work
        windows = (
            Window(extents[slots[s].flatten()], slots.shape[1], self._dice(s).flatten(0, 1))
            for s in spans
        )
        shards = [place for place, _ in work.train.split.shards()]
        return replace(work.inference.stream, views=views).from_shards(shards, windows)

    def _dice(self, steps: slice) -> Tensor:
        """[steps, lanes, views, DICE], from the row and its draw, whichever rank reads it."""
        ids, draws = self.plan.ids[self.plan.slots[steps]], self.plan.draws[steps]
        numbers = torch.arange(len(self._views) * DICE).view(-1, DICE)
        return chance.uniform(self._seed, ids[..., None, None], draws[..., None, None], numbers)
