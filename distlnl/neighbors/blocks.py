"""Approximate search, cell by cell: a cell meets all the queries that probe it in one product.

A query has a fixed number of tiles for its scores, which its nearest cells fill in turn. So the
scores of a wave of queries are one dense matrix, and one selection finds all their neighbours.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.hardware import core_pool
from distlnl.neighbors.cells import Cells
from distlnl.neighbors.exact import Neighbours

T = TypeVar("T")

_TILE_BITS = 5
TILE = 1 << _TILE_BITS
MOST_PROBES = 512
_WAVE_SCORES, _CACHED_SCORES = 1 << 26, 1 << 19
_POOL_VALUES = 1 << 24


def largest(cosines: Tensor, k: int, *, ordered: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along rows of values from -1 to 1, or -inf.

    On a CPU, a value and its place are packed into one integer, as NumPy partitions plain integers
    five times as fast as it finds places. So values within 2^-29 times a row's length may swap.
    """
    if cosines.is_cuda:
        return cosines.topk(k, sorted=ordered)
    line = torch.arange(cosines.shape[1], dtype=torch.int32)
    low = (1 << (len(line) - 1).bit_length()) - 1
    keys = cosines.clamp(min=-1.5).mul_(2.0**30).int().bitwise_and_(~low).bitwise_or_(line).numpy()
    keys.partition(-k)
    best = np.sort(keys[:, -k:])[:, ::-1] if ordered else keys[:, -k:]
    places = torch.from_numpy((best & low).astype(np.int64, order="C"))
    return cosines.gather(1, places), places


def _each(work: Callable[[T], object], pieces: Iterable[T], device: torch.device) -> None:
    with core_pool() as pool:
        list((map if device.type == "cuda" else pool.map)(work, pieces))


def _slices(rows: int, width: int, device: torch.device) -> list[slice]:
    """Few enough rows at a time that their scores stay in a core's cache, or fill a GPU."""
    step = max(1, (_WAVE_SCORES if device.type == "cuda" else _CACHED_SCORES) // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def tiles_of(cells: Cells) -> Tensor:
    return -(-cells.sizes // TILE)


def probes(cells: Cells, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest cells [M, count], and how many tiles are filled after each."""
    centres, count = cells.centres.to(queries.device).T, min(count, len(cells.sizes))
    nearest = torch.empty(len(queries), count, dtype=torch.int64)

    def choose(rows: slice) -> None:
        nearest[rows] = largest(queries[rows] @ centres, count)[1].cpu()

    _each(choose, _slices(len(queries), len(cells.sizes), queries.device), queries.device)
    return nearest, tiles_of(cells)[nearest].cumsum(1)


@dataclass(frozen=True, slots=True)
class _Budget:
    tiles: int
    """Of candidates that a query meets."""
    probes: int
    """Cells that are enough for those."""
    kept: int | None
    """Where k is small beside a cell: the tiles of best scores that a visit leaves. Else, all."""

    @classmethod
    def of(cls, cells: Cells, tiles: int, k: int) -> "_Budget":
        usual, needed = float(tiles_of(cells).float().mean()), k // TILE + 1
        count = min(int(1.5 * tiles / usual) + 8, MOST_PROBES)
        return cls(tiles, count, needed if 4 * needed <= usual else None)

    @property
    def room(self) -> int:
        """Tiles in a query's row of scores."""
        return self.probes * self.kept if self.kept else self.tiles


def join_cells(group: Group, cells: Cells, total: int, k: int, tiles: int) -> Neighbours:
    """Each home row's k nearest others, among the so many tiles nearest to it. Collective."""
    result, budget = Neighbours.none(len(cells.of_row), k), _Budget.of(cells, tiles, k)
    step = max(1, _WAVE_SCORES // (budget.room * TILE * (2 if budget.kept else 1)))
    step = min(step, int(group.max(torch.tensor(len(cells.ids)))))
    scores = torch.empty(step * budget.room + 1, TILE, device=group.device)
    for start in range(0, -(-int(cells.sizes.sum()) // group.size), step):
        ids, queries = cells.ids[start : start + step], cells.vectors[start : start + step]
        wave = _Wave(cells, queries.to(group.device).float(), budget, scores)
        wave.multiply(group)
        found = wave.select(ids, k)
        group.store(ids.long(), total, (result.ids, found.ids), (result.cosines, found.cosines))
    return result


class _Wave:
    """Some queries and their visits to cells."""

    def __init__(self, cells: Cells, queries: Tensor, budget: _Budget, scores: Tensor) -> None:
        """`scores` is room for the queries' tiles, and one more that takes what does not fit."""
        self._cells, self._queries, self._budget, self._scores = cells, queries, budget, scores
        lengths = tiles_of(cells)
        nearest, ends = probes(cells, queries, budget.probes)
        probed = (ends - lengths[nearest] < budget.tiles) & (lengths[nearest] > 0)
        lengths = lengths.clamp(max=budget.kept) if budget.kept else lengths
        query, probe = probed.nonzero().unbind(1)
        cell, order = nearest[query, probe].sort(stable=True)
        query, begin = query[order], _starts(lengths[nearest])[query, probe][order]
        self._wanted, askers = cell.unique_consecutive(return_counts=True)

        # One entry for each tile of each visit, in the order in which the products come out.
        visit, widths = torch.repeat_interleave(lengths[cell]), lengths[self._wanted]
        within = torch.arange(len(visit)) - _starts(lengths[cell])[visit]
        place = begin[visit] + within
        place = torch.where(
            place < budget.room, query[visit] * budget.room + place, len(scores) - 1
        )

        # The ids behind the tiles: a list for each visit if it is cut, else one for each cell.
        listed = askers * widths if budget.kept else widths
        self._members = torch.full((int(listed.sum()) + 1, TILE), -1, dtype=torch.int32)
        self._source = torch.full((len(scores),), len(self._members) - 1)
        """For each tile of the scores, its tile of the members. The last one has none."""
        self._source[place] = (
            torch.arange(len(visit))
            if budget.kept
            else _starts(widths).repeat_interleave(askers)[visit] + within
        )
        scores[
            (self._source == len(self._members) - 1).nonzero()[:, 0].to(scores.device)
        ] = -torch.inf
        self._visits = zip(
            query.to(scores.device).split(askers.tolist()),
            place.to(scores.device).split((askers * widths).tolist()),
            self._members[:-1].split(listed.tolist()),
            strict=True,
        )

    def multiply(self, group: Group) -> None:
        """Fill in the scores, with a bounded pool of cells here at a time. Collective."""
        cells, device, sizes = self._cells, self._scores.device, self._cells.sizes[self._wanted]
        pools = sizes.cumsum(0) * self._queries.shape[1] // _POOL_VALUES
        for pool in range(int(group.max(torch.cat([pools, pools.new_zeros(1)]).max())) + 1):
            vectors, ids = cells.fetch(group, self._wanted[pools == pool])
            if parts := sizes[pools == pool].tolist():
                blocks = zip(vectors.to(device).split(parts), ids.split(parts), strict=True)
                work = zip(blocks, self._visits, strict=False)
                _each(lambda each: self._visit(*each[0], *each[1]), work, device)

    def _visit(
        self, block: Tensor, ids: Tensor, asking: Tensor, places: Tensor, listed: Tensor
    ) -> None:
        ids = functional.pad(ids, (0, -len(ids) % TILE), value=-1)
        vectors, places = block.float().T, places.view(len(asking), -1)
        if not self._budget.kept:
            listed.view(-1).copy_(ids)
        for part in _slices(len(asking), len(ids), block.device):
            queries = self._queries.index_select(0, asking[part])
            product = queries.new_empty(len(queries), len(ids))
            product[:, len(block) :] = -torch.inf
            torch.mm(queries, vectors, out=product[:, : len(block)])
            if self._budget.kept:
                product, best = largest(product, places.shape[1] * TILE, ordered=False)
                listed.view(len(asking), -1)[part] = ids.take(best.cpu())
            self._scores.index_copy_(0, places[part].flatten(), product.view(-1, TILE))

    def select(self, own: Tensor, k: int) -> Neighbours:
        """The nearest k but for each query's `own` id."""
        rows, room, device = len(own), self._budget.room, self._scores.device
        matrix, found = (
            self._scores[: rows * room].view(rows, room * TILE),
            Neighbours.none(rows, k),
        )
        # Each tile's shift from its place in the query's row to its place among the members.
        shift = (self._source[: rows * room].view(rows, room) - torch.arange(room)) * TILE

        def choose(part: slice) -> None:
            cosines, best = (each.cpu() for each in largest(matrix[part], k + 1))
            best += shift[part].gather(1, best >> _TILE_BITS)
            others = Neighbours(self._members.take(best), cosines).without(own[part])
            found.ids[part], found.cosines[part] = others.ids, others.cosines

        _each(choose, _slices(rows, room * TILE, device), device)
        return found


def _starts(lengths: Tensor) -> Tensor:
    return lengths.cumsum(-1) - lengths
