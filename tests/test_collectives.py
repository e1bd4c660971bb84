import pytest
import torch
from ranks import on_ranks

from distlnl import collectives
from distlnl.collectives import Group


def test_every_row_has_the_home_that_owns_it():
    for size in range(1, 8):
        for total in range(30):
            homes = [rank for rank in range(size) for _ in Group(rank, size).home(total)]
            assert Group(0, size).owner(torch.arange(total), total).tolist() == homes


def _exchange(group, total):
    collectives._MESSAGE_BYTES = 64 if group.size > 1 else collectives._MESSAGE_BYTES
    whole = torch.arange(total * 3).view(total, 3).half()
    home = group.home(total)
    column = whole[home.start : home.stop].clone()
    ids = torch.randint(total, (17 * group.rank,))
    assert torch.equal(group.fetch(column, ids, total), whole[ids])
    mine = torch.arange(total)[group.rank :: group.size]
    group.store(mine, total, (column, -whole[mine]))
    return torch.equal(group.gather(column), -whole)


@pytest.mark.parametrize("total", [2, 50])
def test_rows_travel_to_and_from_their_homes(total):
    assert on_ranks(3, _exchange, total) == [True] * 3
