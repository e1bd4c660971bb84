"""Who reads what: the plan of an epoch.

The plan is a pure function of the index, each row's number of draws and a seed. Blocks of
neighbouring rows are shuffled and dealt to lanes; a step takes one sample from each lane. Ranks
only split the lanes, so the batches are the same for any number of them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.index import Split

_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_LANE = 64


@dataclass(frozen=True, slots=True)
class Plan:
    """One rank's lanes of one epoch."""

    ids: Tensor
    """[M + 1] the rows that this rank alone reads, then a stand-in that fills the padding."""
    slots: Tensor
    """[steps, lanes] indices into `ids`. M marks padding."""
    draws: Tensor
    """[steps, lanes] which of its row's draws a slot is, from 0."""

    @property
    def padding(self) -> int:
        return len(self.ids) - 1


def block_rows(split: Split, batch_size: int) -> int:
    """Rows in a block: one good read, but few enough that every lane gets many blocks."""
    rows = max(len(split), 1)
    by_bytes = _BLOCK_BYTES * rows // max(sum(part.image_bytes for part in split.parts), 1)
    # Long blocks of a tar sorted by class would give many steps in a row the same classes.
    longest = 256 if all(part.shuffled for part in split.parts) else 8
    return max(1, min(by_bytes, rows // (batch_size * _BLOCKS_PER_LANE), longest))


def steps_for(draws: int, batch_size: int) -> int:
    return -(-draws // batch_size)


def plan_epoch(
    group: Group, draws: Tensor, total: int, block: int, batch_size: int, seed: int
) -> Plan:
    """Plan an epoch in which each home row is read `draws` times. Collective."""
    ids, repeats = _shuffled_blocks(group, draws, total, block, seed)
    shares = group.gather(repeats.sum()[None])
    starts, count = shares[: group.rank].sum() + repeats.cumsum(0) - repeats, int(shares.sum())

    # No more lanes than the steps need: a small set gets even batches, not a last one of padding.
    lanes = max(1, -(-count // max(steps_for(count, batch_size), 1)))
    edges, mine = torch.arange(lanes + 1) * count // lanes, group.home(lanes)

    # A row belongs to the lane of its first draw: it has one writer, and is once in a batch.
    readers = group.owner(torch.searchsorted(edges, starts, right=True) - 1, lanes)
    ids, repeats, starts = group.send(readers, ids, repeats, starts)
    starts, order = starts.sort()
    ids, repeats = ids[order], repeats[order]
    slot = torch.repeat_interleave(repeats)
    draw = torch.arange(len(slot)) - (repeats.cumsum(0) - repeats)[slot]
    lane = torch.searchsorted(edges, starts, right=True)[slot] - 1 - mine.start
    lengths = torch.bincount(lane, minlength=max(len(mine), 1))
    steps, repeated = group.max(torch.stack([lengths.max(), draw.any()]))
    if repeated:
        mixed = chance.integers(seed, "draws", ids[slot], draw).argsort(stable=True)
        mixed = mixed[lane[mixed].argsort(stable=True)]
        slot, draw = slot[mixed], draw[mixed]

    # Each lane has its gaps at other steps, which keeps every batch nearly full.
    place = torch.arange(len(slot)) - (lengths.cumsum(0) - lengths)[lane]
    step = (place * lanes + lane + mine.start) * steps // (lengths[lane] * lanes)
    slots = torch.full((int(steps), len(lengths)), len(ids))
    numbers = torch.zeros_like(slots)
    slots[step, lane], numbers[step, lane] = slot, draw
    stand_in = ids[:1] if len(ids) else ids.new_zeros(1)
    return Plan(torch.cat([ids, stand_in]), slots, numbers)


def _shuffled_blocks(
    group: Group, draws: Tensor, total: int, block: int, seed: int
) -> tuple[Tensor, Tensor]:
    """This rank's stretch of the drawn rows in the order of their blocks' hashes, and their draws.

    Each rank sorts one range of hashes, so none holds anything of the size of the whole set.
    """
    rows = draws.nonzero()[:, 0]
    ids = rows + group.home(total).start
    keys = chance.integers(seed, "blocks", ids // block)
    ids, keys, repeats = group.send(group.owner(keys >> 31, 1 << 32), ids, keys, draws[rows])
    order = ids.argsort()
    order = order[keys[order].argsort(stable=True)]
    return ids[order], repeats[order]


def class_places(group: Group, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each home row's number among all rows of its class, and that class's size. Collective.

    Rows whose label is negative count as one more class.
    """
    labels = labels.clamp(min=-1) + 1
    counts = group.gather(torch.bincount(labels, minlength=classes + 1)[None])
    order = labels.argsort(stable=True)
    mine = counts[group.rank]
    offsets = counts[: group.rank].sum(0) - (mine.cumsum(0) - mine)
    places = torch.empty_like(labels)
    places[order] = torch.arange(len(labels)) + offsets[labels[order]]
    return places, counts.sum(0)[labels]


def balanced_draws(
    group: Group, labels: Tensor, classes: int, per_class: int | None, seed: int
) -> Tensor:
    """Pseudo-balanced sampling: draws for each home row, equally many for each given class.

    By default a class gets as many as the smallest has rows. Negative labels get none. Collective.
    """
    places, sizes = class_places(group, labels, classes)
    if per_class is None:
        smallest = torch.cat(
            [sizes[labels >= 0], torch.tensor([torch.iinfo(torch.int64).max])]
        ).min()
        per_class = -int(group.max(-smallest))
    extra = chance.shuffled(places, sizes, seed, "balance", labels) < per_class % sizes
    return (per_class // sizes + extra) * (labels >= 0)
