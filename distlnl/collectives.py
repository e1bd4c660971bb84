"""What the ranks of a job do together. With one rank every call is local and cheap.

Rows are numbered 0..N-1 and each has a home: rank r keeps the r-th of `size` equal ranges. A
*column* is a tensor whose first dimension runs over the calling rank's home rows.

Every method but `home` is collective: all ranks call it, in the same order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

_MESSAGE_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Group:
    """The ranks of the default process group. Results lie on the device of their input."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def home(self, total: int, rank: int | None = None) -> range:
        """The share of `total` things that a rank keeps. It may be empty."""
        rank = self.rank if rank is None else rank
        return range(total * rank // self.size, total * (rank + 1) // self.size)

    def sum(self, values: Tensor) -> Tensor:
        return self._reduce(values, dist.ReduceOp.SUM)

    def max(self, values: Tensor) -> Tensor:
        return self._reduce(values, dist.ReduceOp.MAX)

    def _reduce(self, values: Tensor, operation: Any) -> Tensor:
        if self.size == 1:
            return values
        result = values.detach().to(self.device, copy=True).contiguous()
        dist.all_reduce(result, operation)
        return result.to(values.device)

    def quantile(self, values: Tensor, share: float, low: float, high: float) -> float:
        """A quantile of all ranks' values, to a 65,536th of the range that they lie in."""
        bins = 1 << 16
        places = ((values.double() - low) / (high - low) * bins).long().clamp(0, bins - 1)
        below = self.sum(torch.bincount(places, minlength=bins)).cumsum(0)
        return low + (high - low) * float((below < share * below[-1]).sum() + 0.5) / bins

    def gather(self, values: Tensor) -> Tensor:
        """All ranks' tensors joined along the first dimension, whose lengths may differ.

        Gradients flow back to the rank that a row came from.
        """
        if self.size == 1:
            return values
        if values.requires_grad:
            return _Gather.apply(values, self)
        return self._swap(torch.cat([values] * self.size), [len(values)] * self.size)[0]

    def place_of(self, rows: int) -> slice:
        """Where this rank's so many rows lie in what `gather` returns."""
        start = int(self.gather(torch.tensor([rows]))[: self.rank].sum())
        return slice(start, start + rows)

    def collect(self, value: T) -> list[T]:
        """Every rank's small Python value, in rank order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def share(self, value: T) -> T:
        """Rank 0's small Python value."""
        return self.collect(value)[0]

    def broadcast(self, values: Tensor, source: int = 0) -> Tensor:
        """The source rank's tensor. The others pass one of the same shape and type."""
        if self.size == 1:
            return values
        result = values.detach().to(self.device, copy=True).contiguous()
        dist.broadcast(result, source)
        return result.to(values.device)

    def barrier(self) -> None:
        self.sum(torch.zeros(1))

    def send(self, destination: Tensor, *values: Tensor) -> list[Tensor]:
        """Send row i of each tensor to rank `destination[i]`, and return the rows that arrive."""
        if self.size == 1:
            return list(values)
        arrived = [
            [self._swap(each.index_select(0, rows), counts)[0] for each in values]
            for rows, counts in self._rounds(destination, *values)
        ]
        return [torch.cat(parts) for parts in zip(*arrived, strict=True)]

    def deal(self, letters: list[bytes]) -> list[bytes]:
        """Send `letters[r]` to rank r, and return the one from each rank."""
        if self.size == 1:
            return letters
        joined = torch.frombuffer(bytearray(b"".join(letters)), dtype=torch.uint8)
        arrived, sizes = self._swap(joined, [len(letter) for letter in letters])
        return [part.numpy().tobytes() for part in arrived.split(sizes)]

    def fetch(self, column: Tensor, ids: Tensor, total: int) -> Tensor:
        """The entries of a column of `total` rows for any row ids [M], from their homes."""
        return self.fetch_all([column], ids.to(column.device), total)[0]

    def fetch_all(self, columns: Sequence[Tensor], ids: Tensor, total: int) -> list[Tensor]:
        """`fetch` for several columns, which share the work of routing."""
        if self.size == 1:
            return [column.index_select(0, ids) for column in columns]
        results = [column.new_empty((len(ids), *column.shape[1:])) for column in columns]
        for rows, _, places, counts in self._routes(ids, total, columns):
            for column, result in zip(columns, results, strict=True):
                result.index_copy_(0, rows, self._swap(column.index_select(0, places), counts)[0])
        return results

    def store(self, ids: Tensor, total: int, *pairs: tuple[Tensor, Tensor]) -> None:
        """For each (column, values), write the values at the homes of `ids`, on the CPU.

        No two ranks name one row.
        """
        if self.size == 1:
            for column, values in pairs:
                column.index_copy_(0, ids, values)
            return
        for rows, counts, places, _ in self._routes(ids, total, [pair[0] for pair in pairs]):
            for column, values in pairs:
                column.index_copy_(0, places, self._swap(values.index_select(0, rows), counts)[0])

    def owner(self, ids: Tensor, total: int) -> Tensor:
        """The home rank of each row. Not collective."""
        return ((ids + 1) * self.size - 1) // max(total, 1)

    def _routes(
        self, ids: Tensor, total: int, columns: Sequence[Tensor]
    ) -> Iterator[tuple[Tensor, list[int], Tensor, list[int]]]:
        """`_rounds` toward the homes of `ids`, and the home rows that each round names here."""
        for rows, counts in self._rounds(self.owner(ids, total), *columns):
            named, named_counts = self._swap(ids[rows], counts)
            yield rows, counts, named - self.home(total).start, named_counts

    def _rounds(self, destination: Tensor, *like: Tensor) -> Iterator[tuple[Tensor, list[int]]]:
        """Cut an exchange into messages of bounded size: row numbers by rank, and their counts."""
        row_bytes = sum(each.element_size() * each.shape[1:].numel() for each in like)
        step = max(1, _MESSAGE_BYTES // max(row_bytes, 8))
        longest = int(self.max(torch.tensor(len(destination))))
        for start in range(0, max(longest, 1), step):
            ranks = destination[start : start + step]
            counts = torch.bincount(ranks, minlength=self.size).tolist()
            yield start + torch.argsort(ranks.short(), stable=True), counts

    def _swap(self, rows: Tensor, counts: list[int]) -> tuple[Tensor, list[int]]:
        """One all-to-all of rows that are sorted by rank. They travel as bytes, whatever type."""
        sizes = torch.tensor(counts, device=self.device)
        incoming = torch.empty_like(sizes)
        dist.all_to_all_single(incoming, sizes)
        received = incoming.tolist()
        result = rows.new_empty((sum(received), *rows.shape[1:]), device=self.device)
        width = rows.element_size() * rows.shape[1:].numel()
        dist.all_to_all_single(
            _as_bytes(result),
            _as_bytes(rows.to(self.device)),
            [count * width for count in received],
            [count * width for count in counts],
        )
        return result.to(rows.device), received


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, group: Group) -> Tensor:
        context.group, context.mine = group, group.place_of(len(values))
        return group.gather(values.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.group.sum(gradients[0])[context.mine], None


def _as_bytes(values: Tensor) -> Tensor:
    if not values.numel():
        return values.new_empty(0, dtype=torch.uint8)
    return values.contiguous().view(-1).view(torch.uint8)
