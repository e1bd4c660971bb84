"""Approximate search for large sets: k-means cells, each matched against nearby cells at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.plan import class_places
from distlnl.neighbors.exact import Neighbours, usable
from distlnl.neighbors.kernel import Kernel

_TRAINING_ROWS = 32
"""Rows for each centre that k-means sees."""
_BALLOT = 16
"""Nearest centres that each member of a cell votes for."""
_MOST_CELLS = 512
"""The most cells that one cell is matched against. With sqrt(N) rows each, time stays N^1.5."""
_WAVE_VALUES = 1 << 25


@dataclass(frozen=True, slots=True)
class Cells:
    of_row: Tensor
    """[n] each home row's cell; -1 for a row without a vector."""
    sizes: Tensor
    """[cells]"""
    nearby: Tensor
    """[cells, most] for each cell the others, best first, starting with itself."""

    def reach(self, cells: Tensor) -> Tensor:
        """[M, most] for cells [M], how many rows are matched before each nearby cell."""
        sizes = self.sizes[self.nearby[cells]]
        return sizes.cumsum(1) - sizes


def make_cells(group: Group, vectors: Tensor, total: int, seed: int) -> Cells:
    count = max(1, min(round(2 * math.sqrt(total)), total // _TRAINING_ROWS))
    centres = _centres(group, vectors, total, count, seed)
    count, rows = len(centres), usable(vectors).nonzero()[:, 0]
    of_row = torch.full((len(vectors),), -1)
    # Where a cell's members have their next-nearest centres is where their neighbours are.
    votes, kernel = torch.zeros(count * count), Kernel(group.device, _BALLOT)
    for part in rows.split(65536):
        ballots = kernel(vectors[part], centres)[1]
        of_row[part] = ballots[:, 0]
        points = torch.arange(2 * _BALLOT, 0, -1.0)[: ballots.shape[1]].expand_as(ballots)
        votes.index_add_(0, (ballots[:, :1] * count + ballots).flatten(), points.flatten())
    sizes = group.sum(torch.bincount(of_row[rows], minlength=count))
    merit = group.sum(votes).view(count, count).add_(centres @ centres.T).fill_diagonal_(torch.inf)
    return Cells(of_row, sizes, merit.topk(min(count, _MOST_CELLS)).indices)


def _centres(group: Group, vectors: Tensor, total: int, count: int, seed: int) -> Tensor:
    """Unit centres from a sample, numbered so that near ones tend to land on the same rank."""
    import faiss

    home = group.home(total)
    drawn = chance.uniform(seed, "cells", torch.arange(home.start, home.stop))
    mine = vectors[usable(vectors) & (drawn < count * _TRAINING_ROWS / total)]
    sample = group.send(torch.zeros(len(mine), dtype=torch.int64), mine)[0].float()
    count = group.share(min(count, len(sample)))
    centres = torch.empty(count, vectors.shape[1])
    if group.rank == 0:

        def cluster(points: Tensor, clusters: int) -> Tensor:
            gpu = group.device.type == "cuda" and min(faiss.get_num_gpus(), 1)
            means = faiss.Kmeans(
                points.shape[1],
                clusters,
                niter=8,
                spherical=True,
                min_points_per_centroid=1,
                gpu=gpu,
            )
            means.train(points.numpy())
            return torch.from_numpy(means.centroids)

        centres = cluster(sample, count)
        regions = (centres @ cluster(centres, math.isqrt(count)).T).argmax(1)
        centres = centres[regions.argsort(stable=True)]
    return group.broadcast(centres)


def join_cells(
    group: Group, vectors: Tensor, total: int, cells: Cells, k: int, budget: int
) -> Neighbours:
    """Each row's k nearest others, among about `budget` rows of the cells near its own."""
    home, starts = group.home(total), cells.sizes.cumsum(0) - cells.sizes
    # Sort all rows by cell across the ranks: a cell is then a range, and a rank owns whole runs.
    rows, count = usable(vectors), int(cells.sizes.sum())
    places = (starts[cells.of_row] + class_places(group, cells.of_row, len(starts))[0])[rows]
    mine = group.home(count)
    ordered, ids = (
        vectors.new_empty(len(mine), vectors.shape[1]),
        torch.empty(len(mine), dtype=torch.int32),
    )
    group.store(ordered, places, vectors if rows.all() else vectors[rows], count)
    group.store(ids, places, torch.arange(home.start, home.stop, dtype=torch.int32)[rows], count)

    result, kernel = Neighbours.none(len(vectors), k), Kernel(group.device, k + 1)
    waves = _waves(
        cells, starts, mine, budget, max(_WAVE_VALUES // vectors.shape[1], 2 * budget), k
    )
    for number in range(int(group.max(torch.tensor(len(waves))))):
        wave = waves[number] if number < len(waves) else []
        wanted = torch.cat([starts[:0], *(near for _, near in wave)]).unique()
        sizes = cells.sizes[wanted]
        fetched = _ranges(starts[wanted], sizes)
        pool, pool_ids = group.fetch(ordered, fetched, count), group.fetch(ids, fetched, count)
        span = slice(wave[0][0].start, wave[-1][0].stop) if wave else slice(0, 0)
        found = Neighbours.none(span.stop - span.start, k + 1)
        for queries, near in wave:
            at = torch.searchsorted(wanted, near)
            candidates = _ranges((sizes.cumsum(0) - sizes)[at], sizes[at])
            cosines, best = kernel(ordered[queries], pool.index_select(0, candidates))
            target = (
                slice(queries.start - span.start, queries.stop - span.start),
                slice(best.shape[1]),
            )
            found.ids[target], found.cosines[target] = pool_ids[candidates][best], cosines
        found = found.without(ids[span])
        group.store(result.ids, ids[span].long(), found.ids, total)
        group.store(result.cosines, ids[span].long(), found.cosines, total)
    return result


def _waves(
    cells: Cells, starts: Tensor, mine: range, budget: int, pool_rows: int, k: int
) -> list[list[tuple[slice, Tensor]]]:
    """This rank's work: (its sorted rows of one cell, the cells to match), in groups that fit."""
    waves: list[list[tuple[slice, Tensor]]] = [[]]
    pooled = torch.zeros(len(starts), dtype=torch.bool)
    for cell, (start, size) in enumerate(zip(starts.tolist(), cells.sizes.tolist(), strict=True)):
        first, stop = max(start, mine.start) - mine.start, min(start + size, mine.stop) - mine.start
        if first >= stop:
            continue
        near = cells.nearby[cell][cells.reach(torch.tensor([cell]))[0] < budget]
        pooled[near] = True
        if waves[-1] and (
            cells.sizes[pooled].sum() > pool_rows
            or (stop - waves[-1][0][0].start) * k > _WAVE_VALUES // 8
        ):
            waves.append([])
            pooled.zero_()[near] = True
        waves[-1].append((slice(first, stop), near))
    return waves


def _ranges(starts: Tensor, sizes: Tensor) -> Tensor:
    """All the numbers of several ranges, one range after another."""
    shift = (starts - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    return shift + torch.arange(len(shift))
