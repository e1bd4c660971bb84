"""Approximate search, cell by cell: a cell meets all the queries that probe it in one product.

A query has a fixed number of tiles for its scores, which its nearest cells fill in turn. So the
scores of a wave of queries are one dense matrix, and one selection finds all their neighbours.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.hardware import core_pool
from distlnl.neighbors.cells import Cells
from distlnl.neighbors.exact import Neighbours

T = TypeVar("T")

_TILE_BITS = 5
TILE = 1 << _TILE_BITS
MOST_PROBES = 512
"""With about sqrt(N) rows in a cell, this keeps the time within N^1.5."""
_WAVE_SCORES, _CACHED_SCORES = 1 << 26, 1 << 19
_POOL_VALUES = 1 << 23


def largest(cosines: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` along rows of values from -1 to 1, or -inf. The results are on the CPU.

    There, a value and its place are packed into one integer, as NumPy partitions plain integers
    five times as fast as it finds places. So values within 2^-29 times a row's length may swap.
    """
    if cosines.is_cuda:
        values, places = cosines.topk(k)
        return values.cpu(), places.cpu()
    line = torch.arange(cosines.shape[1], dtype=torch.int32)
    low = (1 << (len(line) - 1).bit_length()) - 1
    keys = cosines.clamp(min=-1.5).mul_(2.0**30).int().bitwise_and_(~low).bitwise_or_(line).numpy()
    keys.partition(-k)
    places = torch.from_numpy(np.sort(keys[:, -k:])).flip(1).bitwise_and_(low).long()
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
        nearest[rows] = largest(queries[rows] @ centres, count)[1]

    _each(choose, _slices(len(queries), len(cells.sizes), queries.device), queries.device)
    return nearest, tiles_of(cells)[nearest].cumsum(1)


def join_cells(group: Group, cells: Cells, total: int, k: int, tiles: int) -> Neighbours:
    """Each home row's k nearest others, among the so many tiles nearest to it. Collective."""
    result = Neighbours.none(len(cells.of_row), k)
    step = max(1, _WAVE_SCORES // max(tiles * TILE, len(cells.sizes)))
    step = min(step, int(group.max(torch.tensor(len(cells.ids)))))
    scores = torch.empty(step * tiles + 1, TILE, device=group.device)
    for start in range(0, -(-int(cells.sizes.sum()) // group.size), step):
        ids, queries = cells.ids[start : start + step], cells.vectors[start : start + step]
        found = _wave(group, cells, queries.to(group.device).float(), ids, scores, tiles, k)
        group.store(ids.long(), total, (result.ids, found.ids), (result.cosines, found.cosines))
    return result


def _wave(
    group: Group, cells: Cells, queries: Tensor, own: Tensor, scores: Tensor, tiles: int, k: int
) -> Neighbours:
    """The nearest k but for each query's `own` id.

    `scores` is room for the queries' tiles, and one more that takes what does not fit.
    """
    device, rows, lengths = queries.device, len(queries), tiles_of(cells)
    count = min(int(1.5 * tiles / lengths.float().mean()) + 8, MOST_PROBES)
    nearest, ends = probes(cells, queries, count)
    begins = ends - lengths[nearest]
    query, probe = ((begins < tiles) & (ends > begins)).nonzero().unbind(1)
    cell, order = nearest[query, probe].sort(stable=True)
    query, begin = query[order], begins[query, probe][order]
    wanted, askers = cell.unique_consecutive(return_counts=True)

    # One entry for each tile of each visit, in the order in which the products come out.
    visit = torch.repeat_interleave(lengths[cell])
    within = torch.arange(len(visit)) - (lengths[cell].cumsum(0) - lengths[cell])[visit]
    place = begin[visit] + within
    place = torch.where(place < tiles, query[visit] * tiles + place, len(scores) - 1)
    padded = lengths[wanted]
    source = torch.full((len(scores),), -1)
    source[place] = (padded.cumsum(0) - padded).repeat_interleave(askers)[visit] + within
    scores[(source < 0).nonzero()[:, 0].to(device)] = -torch.inf

    # The ids of the wanted cells' rows, tile by tile, and a last tile of none.
    sizes = cells.sizes[wanted]
    members = torch.full((int(padded.sum()) + 1, TILE), -1, dtype=torch.int32)
    shift = (TILE * padded - sizes).cumsum(0) - (TILE * padded - sizes)
    members.view(-1)[torch.arange(int(sizes.sum())) + shift.repeat_interleave(sizes)] = cells.fetch(
        group, cells.ids, wanted
    )

    def multiply(visits: tuple[Tensor, Tensor, Tensor]) -> None:
        block, asking, target = visits
        product = queries.new_empty(len(asking), -(-len(block) // TILE) * TILE)
        product[:, len(block) :] = -torch.inf
        torch.mm(queries.index_select(0, asking), block.float().T, out=product[:, : len(block)])
        scores.index_copy_(0, target, product.view(-1, TILE))

    asking = iter(query.to(device).split(askers.tolist()))
    targets = iter(place.to(device).split((askers * padded).tolist()))
    pools = sizes.cumsum(0) * queries.shape[1] // _POOL_VALUES
    for pool in range(int(group.max(torch.cat([pools, pools.new_zeros(1)]).max())) + 1):
        vectors = cells.fetch(group, cells.vectors, wanted[pools == pool]).to(device)
        blocks = vectors.split(sizes[pools == pool].tolist()) if len(vectors) else ()
        _each(multiply, zip(blocks, asking, targets, strict=False), device)

    # Each tile's shift from its place in the query's row to its place among the members.
    shift = (source[: rows * tiles].view(rows, tiles) % len(members) - torch.arange(tiles)) * TILE
    found, matrix = Neighbours.none(rows, k), scores[: rows * tiles].view(rows, tiles * TILE)

    def select(part: slice) -> None:
        cosines, best = largest(matrix[part], k + 1)
        best += shift[part].gather(1, best >> _TILE_BITS)
        others = Neighbours(members.take(best), cosines).without(own[part])
        found.ids[part], found.cosines[part] = others.ids, others.cosines

    _each(select, _slices(rows, tiles * TILE, device), device)
    return found
