"""One rank's home rows of a split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.index import Split
from distlnl.data.stream import EXTENT, Pictures, Stream, Window

_WINDOW_BYTES = 8 << 20


@dataclass(slots=True)
class Samples:
    split: Split
    home: range
    given: Tensor
    """[n] class ids, negative where there is no label."""
    extents: Tensor
    """[n, 4] where each image lies."""
    sound: Tensor
    """[n] False where a row is known to have no usable image."""
    resident: Tensor | None = None
    """What the network is fed, where it is kept in memory: features [n, D] or small pictures."""

    @classmethod
    def load(cls, split: Split, group: Group) -> "Samples":
        split.check_shards(group.home(len(split.shards())))
        home = group.home(len(split))
        table = split.read(["label", *EXTENT], home)
        values = torch.from_numpy(
            np.stack([c.to_numpy() for c in table.columns], 1, dtype=np.int64)
        )
        return cls(split, home, values[:, 0].clone(), values[:, 1:].clone(), values[:, 3] > 0)

    @property
    def total(self) -> int:
        return len(self.split)

    @property
    def ids(self) -> Tensor:
        return torch.arange(self.home.start, self.home.stop)

    def subset(self, rows: Tensor) -> "Samples":
        """The rows in a mask [n], for a pass over them alone."""
        kept = None if self.resident is None else self.resident[rows]
        count = range(int(rows.sum()))
        return Samples(
            self.split, count, self.given[rows], self.extents[rows], self.sound[rows], kept
        )

    def keep(self, inputs: Tensor, sound: Tensor) -> None:
        self.resident, self.sound = inputs, self.sound & sound

    def pictures(
        self, stream: Stream, batch_size: int, rows: slice = slice(None)
    ) -> Iterator[Pictures]:
        """The home rows' pictures, or some of them, in order."""
        extents = self.extents[rows]
        batch_bytes = batch_size * int(extents[:, 2].sum()) // max(len(extents), 1)
        step = batch_size * min(max(1, _WINDOW_BYTES // max(batch_bytes, 1)), 16)
        windows = (
            Window(extents[at : at + step], batch_size) for at in range(0, len(extents), step)
        )
        return stream.from_shards([place for place, _ in self.split.shards()], windows)
