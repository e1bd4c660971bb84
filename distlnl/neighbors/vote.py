"""What a row's neighbours say of it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from distlnl.collectives import Group

_VALUES = 1 << 21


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

    Collective: every rank must run it to its end.

    Args:
        ids, weights: [n, k] neighbours, and what each one's ballot counts. An id of -1 has none.
        choices, shares: columns [n, j]: the classes on each row's ballot, and their shares of it.
    """
    step = max(1, _VALUES // max(classes, ids.shape[1] * choices.shape[1]))
    for start in range(0, -(-total // group.size), step):
        rows = slice(start, start + step)
        asked, layout = (
            ids[rows].flatten().clamp(min=0).long(),
            (*ids[rows].shape, choices.shape[1]),
        )
        chosen, mass = (
            each.view(layout) for each in group.fetch_all([choices, shares], asked, total)
        )
        mass = mass * (weights[rows] * (ids[rows] >= 0))[:, :, None]
        tally = torch.zeros(len(mass), classes)
        yield rows, tally.scatter_add_(1, chosen.flatten(1).long(), mass.flatten(1))
