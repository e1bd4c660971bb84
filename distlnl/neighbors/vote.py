"""What a row's neighbours say of it. Both functions are collective: run them to their end."""

from collections.abc import Iterator

import torch
from torch import Tensor

from distlnl.collectives import Group

_VALUES = 1 << 21


def _visit(
    group: Group, ids: Tensor, weights: Tensor, total: int, width: int, *columns: Tensor
) -> Iterator[tuple[slice, Tensor, list[Tensor]]]:
    """Slices of the home rows, their neighbours' weights [m, k, 1] and entries [m, k, j]."""
    step = max(1, _VALUES // width)
    for start in range(0, -(-total // group.size), step):
        rows = slice(start, start + step)
        asked = ids[rows].flatten().clamp(min=0).long()
        entries = [group.fetch(c, asked, total).view(*ids[rows].shape, c.shape[1]) for c in columns]
        yield rows, (weights[rows] * (ids[rows] >= 0))[:, :, None], entries


def votes(
    group: Group,
    ids: Tensor,
    weights: Tensor,
    choices: Tensor,
    shares: Tensor,
    total: int,
    classes: int,
) -> Iterator[tuple[slice, Tensor]]:
    """For slices of the home rows, the weighted sum [m, C] of their neighbours' ballots.

    Args:
        ids, weights: [n, k] neighbours, and what each one's ballot counts. An id of -1 has none.
        choices, shares: columns [n, j]: the classes on each row's ballot, and their shares of it.
    """
    width = max(classes, ids.shape[1] * choices.shape[1])
    for rows, say, (chosen, mass) in _visit(group, ids, weights, total, width, choices, shares):
        tally = torch.zeros(len(say), classes)
        yield rows, tally.scatter_add_(1, chosen.flatten(1).long(), (mass * say).flatten(1))


def mean_of_neighbours(
    group: Group, ids: Tensor, weights: Tensor, vectors: Tensor, total: int
) -> Iterator[tuple[slice, Tensor]]:
    """For slices of the home rows, the weighted sum [m, D] of their neighbours' vectors."""
    for rows, say, (theirs,) in _visit(
        group, ids, weights, total, ids.shape[1] * vectors.shape[1], vectors
    ):
        yield rows, (say.mT @ theirs.float().nan_to_num_())[:, 0]
