"""One rank's home rows of a split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.index import Split
from distlnl.data.stream import EXTENT, Pictures, Stream, Window

_WINDOW_BYTES = 8 << 20
_COLUMNS = ("given", "extents", "sound", "resident", "annotations")


def padded(lists: pa.ChunkedArray, width: int) -> Tensor:
    """float64 [n, width] from lists of numbers, with NaN where a list is short or null."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    result = np.full((len(lengths), width), np.nan)
    result[np.arange(width) < lengths[:, None]] = pc.list_flatten(lists).to_numpy()
    return torch.from_numpy(result)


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

    annotations: Tensor | None = None
    """[n, k] the index's `target` column, padded with NaN, for tasks other than `class`."""

    @classmethod
    def load(cls, split: Split, group: Group) -> "Samples":
        split.check_shards(group.home(len(split.shards())))
        home = group.home(len(split))
        table = split.read(["label", *EXTENT], home)
        values = torch.from_numpy(
            np.stack([c.to_numpy() for c in table.columns], 1, dtype=np.int64)
        )
        samples = cls(split, home, values[:, 0].clone(), values[:, 1:].clone(), values[:, 3] > 0)
        if split.task != "class":
            lists = split.read(["target"], home)["target"]
            longest = torch.tensor(pc.max(pc.list_value_length(lists)).as_py() or 1)
            samples.annotations = padded(
                lists, max(int(group.max(longest)), 3 if split.task == "pixel" else 2)
            )
        return samples

    @property
    def target(self) -> Tensor:
        return self.given if self.annotations is None else self.annotations

    @property
    def mask_extents(self) -> Tensor:
        """[n, 4] where each mask lies."""
        return torch.cat([self.extents[:, :1], self.target.nan_to_num().long()], 1)

    @property
    def total(self) -> int:
        return len(self.split)

    @property
    def ids(self) -> Tensor:
        return torch.arange(self.home.start, self.home.stop)

    def subset(self, rows: Tensor) -> "Samples":
        """The rows in a mask [n], for a pass over them alone."""
        columns = {
            name: value[rows] for name in _COLUMNS if (value := getattr(self, name)) is not None
        }
        return replace(self, home=range(int(rows.sum())), **columns)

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
