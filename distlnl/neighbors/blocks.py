"""Approximate search, cell by cell: a cell meets all the queries that probe it in one product.

A query has a fixed number of tiles for its scores, which its nearest cells fill in turn. So the
scores of a wave of queries are one dense matrix, and one selection finds all their neighbours.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.neighbors.cells import Cells
from distlnl.neighbors.exact import Neighbours

_TILE_BITS = 5
TILE = 1 << _TILE_BITS
MOST_PROBES = 512
"""With about sqrt(N) rows in a cell, this keeps the time within N^1.5."""
_WAVE_SCORES = 1 << 26
_POOL_VALUES = 1 << 21


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` along rows, on the CPU. There, NumPy's vectorised partition is three times as fast."""
    if scores.is_cuda:
        values, places = scores.topk(k)
        return values.cpu(), places.cpu()
    rows = len(scores)
    values, places = torch.empty(rows, k), torch.empty(rows, k, dtype=torch.int64)

    def select(part: slice) -> None:
        matrix = scores.numpy()[part]
        line = np.arange(len(matrix))[:, None]
        best = np.argpartition(matrix, -k, axis=1)[:, -k:]
        found = matrix.take(best + line * matrix.shape[1])
        order = np.argsort(-found, axis=1) + line * k
        values.numpy()[part], places.numpy()[part] = found.take(order), best.take(order)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(select, (slice(start, start + 128) for start in range(0, rows, 128))))
    return values, places


def tiles_of(cells: Cells) -> Tensor:
    return -(-cells.sizes // TILE)


def probes(cells: Cells, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest cells [M, count], and how many tiles are filled after each."""
    centres, count = cells.centres.to(queries.device).T, min(count, len(cells.sizes))
    nearest = torch.cat([largest(part @ centres, count)[1] for part in queries.split(2048)])
    return nearest, tiles_of(cells)[nearest].cumsum(1)


def join_cells(group: Group, cells: Cells, total: int, k: int, tiles: int) -> Neighbours:
    """Each home row's k nearest others, among the so many tiles nearest to it. Collective."""
    result = Neighbours.none(len(cells.of_row), k)
    count = min(int(1.5 * tiles / tiles_of(cells).float().mean()) + 8, MOST_PROBES)
    step = max(1, _WAVE_SCORES // max(tiles * TILE, len(cells.sizes)))
    step = min(step, int(group.max(torch.tensor(len(cells.ids)))))
    scores = torch.empty(step * tiles + 1, TILE, device=group.device)
    for start in range(0, -(-int(cells.sizes.sum()) // group.size), step):
        ids, queries = cells.ids[start : start + step], cells.vectors[start : start + step]
        found = _wave(
            group, cells, queries.to(group.device).float(), scores, tiles, count, k + 1
        ).without(ids)
        group.store(ids.long(), total, (result.ids, found.ids), (result.cosines, found.cosines))
    return result


def _wave(
    group: Group, cells: Cells, queries: Tensor, scores: Tensor, tiles: int, count: int, k: int
) -> Neighbours:
    """`scores` is room for the queries' tiles, and one more that takes what does not fit."""
    device, rows, lengths = queries.device, len(queries), tiles_of(cells)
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

    work = zip(
        query.to(device).split(askers.tolist()),
        place.to(device).split((askers * padded).tolist()),
        strict=True,
    )
    pools = sizes.cumsum(0) * queries.shape[1] // _POOL_VALUES
    for pool in range(int(group.max(torch.cat([pools, pools.new_zeros(1)]).max())) + 1):
        vectors = cells.fetch(group, cells.vectors, wanted[pools == pool]).to(device).float()
        for block in vectors.split(sizes[pools == pool].tolist()) if len(vectors) else ():
            asking, target = next(work)
            product = queries.new_empty(len(asking), -(-len(block) // TILE) * TILE)
            product[:, len(block) :] = -torch.inf
            torch.mm(queries.index_select(0, asking), block.T, out=product[:, : len(block)])
            scores.index_copy_(0, target, product.view(-1, TILE))

    cosines, best = largest(scores[: rows * tiles].view(rows, tiles * TILE), k)
    # Each tile's shift from its place in the query's row to its place among the members.
    shift = (source[: rows * tiles].view(rows, tiles) % len(members) - torch.arange(tiles)) * TILE
    return Neighbours(members.take(best.add_(shift.gather(1, best >> _TILE_BITS))), cosines)
