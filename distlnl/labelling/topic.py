"""Off-topic pictures: those that belong to no class.

Two things must hold. The labels around such a picture say nothing about what they are on, and it
is unlike all the pictures whose labels do. Either alone holds for many that are only hard.
"""

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.plan import class_places
from distlnl.labelling.case import Case
from distlnl.neighbors.exact import Neighbours, nearest, usable

_UNINFORMED = 0.4
"""Of the usual information in a neighbourhood's labels."""
_UNLIKE, _ALIEN = 0.6, 0.45
"""Of the usual cosine to well-labelled pictures. Below the second, nothing else matters."""
_REFERENCE_ROWS, _REFERENCE_ROWS_A_CLASS = 20_000, 20
_SMALLEST_CLASS = 20
_CLOSEST = 5


def off_topic(case: Case, found: Neighbours, say: Tensor, information: Tensor) -> Tensor:
    """[n] rows to drop. Collective.

    Args:
        say: [n, k] the weight of each neighbour.
        information: [n] ln of how much likelier a row's label is given its picture than without.
    """
    group, others = case.group, found.ids.flatten().clamp(min=0).long()
    around = information
    for _ in range(2):
        around = (group.fetch(around, others, case.total).view_as(say) * say).sum(1)
    usual = group.quantile(around[case.weight > 0], 0.5, -10, 10)
    if usual <= 0:
        return torch.zeros_like(case.pinned)

    anchors = case.given.masked_fill(~case.pinned & ((around < usual / 2) | (information <= 0)), -1)
    each = max(_REFERENCE_ROWS // case.codec.classes, _REFERENCE_ROWS_A_CLASS)
    anchored = (anchors >= 0) & (class_places(group, anchors, case.codec.classes)[0] < each)
    # All anchors are at least as far from a row as its nearest neighbours, so few rows need a look.
    closeness = found.cosines[:, :_CLOSEST].mean(1)
    lonely = closeness < _UNLIKE * group.quantile(closeness[closeness.isfinite()], 0.5, -1, 1)
    suspect = (around < _UNINFORMED * usual) | (lonely & (information <= 0))
    suspect &= usable(case.vectors) & ~case.pinned
    suspect &= (case.given < 0) | (case.class_sizes[case.given] >= _SMALLEST_CLASS)
    typical = (chance.uniform(case.seed, "topic", case.ids) < 1000 / case.total) & (case.weight > 0)

    asked = suspect | typical
    # The anchors are few, so every rank takes a copy.
    reference, alone = group.gather(case.vectors[anchored]), Group(device=group.device)
    own = (anchored.cumsum(0) - 1 + group.place_of(int(anchored.sum())).start).where(anchored, -2)
    near = nearest(alone, case.vectors[asked], reference, len(reference), _CLOSEST + 1)
    cosines = near.without(own[asked]).cosines
    likeness = torch.full_like(around, torch.inf)
    likeness[asked] = cosines.mean(1).nan_to_num(neginf=torch.inf)
    common = group.quantile(likeness[typical], 0.5, -1, 1)
    return suspect & (
        likeness < common * torch.where(around < _UNINFORMED * usual, _UNLIKE, _ALIEN)
    )
