"""Near-duplicates: rows far closer to each other than neighbours usually are."""

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.neighbors.exact import Neighbours

_SHARE_OF_USUAL = 0.2
_CLOSEST, _FARTHEST = 1e-3, 0.1


def copy_cosine(group: Group, found: Neighbours) -> float:
    """The cosine above which two rows are copies.

    It follows the usual distance to the fifth neighbour, which a few copies do not disturb, and so
    suits any encoder.
    """
    fifth = found.cosines[:, min(4, found.cosines.shape[1] - 1)]
    usual = group.quantile(1 - fifth[fifth.isfinite()], 0.5, 0, 2)
    return 1 - min(max(_SHARE_OF_USUAL * usual, _CLOSEST), _FARTHEST)


def group_copies(
    group: Group, found: Neighbours, cosine: float, total: int
) -> tuple[Tensor, Tensor]:
    """For each home row, the lowest id among its copies and itself, and how many they are."""
    home = group.home(total)
    rows, places = (found.cosines >= cosine).nonzero().unbind(1)
    others = found.ids[rows, places].long()
    # A row with many copies lists only some of them, so links must run both ways.
    back_from, back_to = group.send(group.owner(others, total), others, rows + home.start)
    rows, others = torch.cat([rows, back_from - home.start]), torch.cat([others, back_to])
    first = torch.arange(home.start, home.stop)
    while True:
        lower = first.scatter_reduce(0, rows, group.fetch(first, others, total), "amin")
        lower = group.fetch(lower, lower, total)
        if not group.sum((lower != first).sum()):
            break
        first = lower
    members = group.send(group.owner(first, total), first)[0] - home.start
    return first, group.fetch(torch.bincount(members, minlength=len(home)), first, total)
