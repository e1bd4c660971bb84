"""k-means cells, and the rows of all ranks sorted by them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.plan import class_places
from distlnl.neighbors.exact import usable
from distlnl.neighbors.kernel import Kernel

_TRAINING_ROWS = 32
"""Rows for each centre that k-means sees."""


@dataclass(frozen=True, slots=True)
class Cells:
    """In the sorted order a cell is a range, and each rank keeps a stretch of that order."""

    centres: Tensor
    """[cells, D]"""
    sizes: Tensor
    """[cells]"""
    of_row: Tensor
    """[n] each home row's cell; -1 for a row without a vector."""
    vectors: Tensor
    """This rank's stretch of the sorted vectors."""
    ids: Tensor
    """int32: their row ids."""

    def fetch(self, group: Group, cells: Tensor) -> list[Tensor]:
        """The vectors and the ids of some cells, one cell after another. Collective."""
        sizes, starts = self.sizes[cells], (self.sizes.cumsum(0) - self.sizes)[cells]
        shift = (starts - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
        places = shift + torch.arange(len(shift))
        return group.fetch_all([self.vectors, self.ids], places, int(self.sizes.sum()))


def make_cells(group: Group, vectors: Tensor, total: int, seed: int) -> Cells:
    """Collective."""
    count = max(1, min(2 * math.isqrt(total), total // _TRAINING_ROWS))
    centres = _centres(group, vectors, total, count, seed)
    rows, of_row, kernel = usable(vectors), torch.full((len(vectors),), -1), Kernel(group.device, 1)
    for part in rows.nonzero()[:, 0].split(65536):
        of_row[part] = kernel(vectors[part], centres)[1][:, 0]
    sizes = group.sum(torch.bincount(of_row[rows], minlength=len(centres)))
    places = ((sizes.cumsum(0) - sizes)[of_row] + class_places(group, of_row, len(sizes))[0])[rows]
    home, count = group.home(total), int(sizes.sum())
    ordered = vectors.new_empty(len(group.home(count)), vectors.shape[1])
    ids = torch.empty(len(ordered), dtype=torch.int32)
    own = torch.arange(home.start, home.stop, dtype=torch.int32)[rows]
    group.store(places, count, (ordered, vectors if rows.all() else vectors[rows]), (ids, own))
    return Cells(centres, sizes, of_row, ordered, ids)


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
