"""The self-join: every row's nearest other rows, by cosine. Neighbour lists stay on their rank."""

import math
import time
from dataclasses import dataclass

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.neighbors.blocks import MOST_PROBES, TILE, join_cells, probes
from distlnl.neighbors.cells import Cells, make_cells
from distlnl.neighbors.exact import Neighbours, nearest, usable
from distlnl.neighbors.kernel import kernel_name
from distlnl.settings import Settings

EXACT_ROWS = 50_000
RECALL = 0.95
_SAMPLE = 400


class KnnSettings(Settings):
    k: PositiveInt | None = None
    """Neighbours that vote in Sel-CL. Default: half the median class, and 250 at most."""
    every: PositiveInt = 1
    """Epochs between Sel-CL's selections."""
    recall: float = Field(default=RECALL, gt=0, le=1)
    """The share of true neighbours that Sel-CL's search of a large set aims to find. Where
    vectors hardly cluster, it stops short to bound its time."""


@dataclass(frozen=True, slots=True)
class SearchRecord:
    kernel: str
    """What multiplied the blocks. FAISS makes the cells of a large set in any case."""
    exact: bool
    recall: float
    """The share of true neighbours found, measured on a sample of rows."""
    seconds: float


def self_join(
    group: Group,
    vectors: Tensor,
    total: int,
    k: int,
    *,
    seed: int = 0,
    recall: float = RECALL,
    exact_rows: int = EXACT_ROWS,
) -> tuple[Neighbours, SearchRecord]:
    """Search a column of unit vectors [n, D] on the CPU. NaN rows take no part. Collective.

    A large set is searched just widely enough to reach `recall` on one sample of rows, within
    `most_candidates`. The recall is then measured on another.
    """
    home, kernel = group.home(total), kernel_name(group.device, k + 1)
    started = time.monotonic()
    ids = torch.arange(home.start, home.stop)

    def exactly(rows: Tensor | slice) -> Neighbours:
        return nearest(group, vectors[rows], vectors, total, k + 1).without(ids[rows])

    if group.sum(usable(vectors).sum()) <= exact_rows:
        return exactly(slice(None)), SearchRecord(kernel, True, 1.0, time.monotonic() - started)
    cells = make_cells(group, vectors, total, seed)
    drawn = chance.uniform(seed, "recall", ids) * total / _SAMPLE
    sample = (usable(vectors) & (drawn < 2)).nonzero()[:, 0]
    truth, tuning = exactly(sample), drawn[sample] < 1
    tiles = _tiles(group, cells, vectors[sample[tuning]], truth.ids[tuning], total, recall)
    tiles = min(tiles, most_candidates(total, k, recall) // TILE)
    found = join_cells(group, cells, total, k, max(tiles, 2 * k // TILE + 1))
    # By cosine and not by id, as any of several copies is as good a neighbour as another.
    hits = found.cosines[sample[~tuning]] >= truth.cosines[~tuning, -1:] - 1e-5
    hit, wanted = group.sum(torch.tensor([hits.sum(), hits.numel()])).tolist()
    return found, SearchRecord("torch", False, hit / max(wanted, 1), time.monotonic() - started)


def most_candidates(total: int, k: int, recall: float) -> int:
    """Rows that a query may meet, so that time grows as N^1.5 even where vectors do not cluster.

    A wish for higher recall raises it.
    """
    effort = max((1 - RECALL) / max(1 - recall, 1e-6), 1)
    return int(effort * max(24 * math.sqrt(total), 16_384, 64 * k))


def _tiles(
    group: Group, cells: Cells, queries: Tensor, truth: Tensor, total: int, recall: float
) -> int:
    """How many tiles a query needs to find that share of these true neighbours."""
    theirs = group.fetch(cells.of_row, truth.flatten().clamp(min=0).long(), total).view_as(truth)
    nearest, ends = probes(cells, queries.float(), MOST_PROBES)
    needed = ends[:, -1:].repeat(1, len(cells.sizes)).scatter_(1, nearest, ends)
    needed = group.gather(needed.gather(1, theirs.clamp(min=0))[truth >= 0]).sort().values
    return int(needed[int(recall * (len(needed) - 1))])
