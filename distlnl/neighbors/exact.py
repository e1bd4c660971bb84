"""Exact search: the queries travel to every rank, and the vectors stay at home."""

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

    def best(self, k: int) -> "Neighbours":
        cosines, places = self.cosines.topk(k)
        return Neighbours(self.ids.gather(1, places), cosines)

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
    kernel, first = Kernel(group.device, k), group.home(total).start
    result, asked = Neighbours.none(len(queries), k), usable(queries).nonzero()[:, 0]
    step = max(1, _BLOCK_VALUES // (max(vectors.shape[1], k) * group.size))
    for start in range(0, int(group.max(torch.tensor(len(asked)))), step):
        rows = asked[start : start + step]
        here = _among(kernel, group.gather(queries[rows]).float(), vectors, first, k)
        askers, numbers = group.gather(torch.stack([rows * 0 + group.rank, rows], 1)).unbind(1)
        numbers, *found = group.send(askers, numbers, here.ids, here.cosines)
        order = numbers.argsort(stable=True)
        best = Neighbours(*(each[order].view(len(rows), group.size * k) for each in found)).best(k)
        result.ids[rows], result.cosines[rows] = best.ids, best.cosines
    return result


def _among(kernel: Kernel, queries: Tensor, vectors: Tensor, first: int, k: int) -> Neighbours:
    """The nearest among this rank's vectors, whose ids start at `first`."""
    best = Neighbours.none(len(queries), k)
    for rows in usable(vectors).nonzero()[:, 0].split(max(1, _BLOCK_VALUES // vectors.shape[1])):
        cosines, places = kernel(queries, vectors[rows])
        ids = torch.cat([best.ids, (rows + first).int()[places]], 1)
        best = Neighbours(ids, torch.cat([best.cosines, cosines], 1)).best(k)
    return best
