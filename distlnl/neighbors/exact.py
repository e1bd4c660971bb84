"""Exact search: the ranks' vectors pass by every rank, a block at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.neighbors.kernel import Kernel

_BLOCK_VALUES = 1 << 24


@dataclass(frozen=True, slots=True)
class Neighbours:
    ids: Tensor
    """int32 [n, k] row ids, nearest first; -1 where there are fewer than k."""
    cosines: Tensor
    """[n, k]; -inf beside an id of -1."""

    @classmethod
    def none(cls, rows: int, k: int) -> "Neighbours":
        return cls(torch.full((rows, k), -1, dtype=torch.int32), torch.full((rows, k), -torch.inf))

    def without(self, own: Tensor) -> "Neighbours":
        """One column fewer: each row's own id [n] goes, or else its last neighbour.

        Among copies a row need not be its own first hit, or a hit at all.
        """
        is_self = self.ids == own[:, None]
        passed = is_self[:, :-1].cumsum(1, dtype=torch.int16) > 0
        return Neighbours(
            *(torch.where(passed, t[:, 1:], t[:, :-1]) for t in (self.ids, self.cosines))
        )


def usable(vectors: Tensor) -> Tensor:
    """[n] rows that have a vector. The others are NaN."""
    return ~vectors[:, 0].isnan()


def nearest(group: Group, queries: Tensor, vectors: Tensor, total: int, k: int) -> Neighbours:
    """The k nearest among all ranks' vectors (a column) for each of this rank's queries."""
    kernel, asked = Kernel(group.device, k), usable(queries)
    queries = queries[asked].float()
    best = Neighbours.none(len(queries), k)
    step = max(1, _BLOCK_VALUES // vectors.shape[1])
    for source in range(group.size):
        home = group.home(total, source)
        for start in range(0, len(home), step):
            count = min(step, len(home) - start)
            mine = source == group.rank
            block = (
                vectors[start : start + count]
                if mine
                else vectors.new_empty(count, vectors.shape[1])
            )
            block = group.broadcast(block, source)
            rows = usable(block).nonzero()[:, 0]
            cosines, places = kernel(queries, block[rows])
            ids = (rows + home.start + start).int()[places]
            cosines, places = torch.cat([best.cosines, cosines], 1).topk(k)
            best = Neighbours(torch.cat([best.ids, ids], 1).gather(1, places), cosines)
    result = Neighbours.none(len(asked), k)
    result.ids[asked], result.cosines[asked] = best.ids, best.cosines
    return result
