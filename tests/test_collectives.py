import pytest
import torch
from ranks import on_ranks

from distlnl import collectives
from distlnl.collectives import Group
from distlnl.engine import shared_sum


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


def _average(group, apart):
    shared_sum._SLOT = 64
    if apart and group.rank == 2:
        shared_sum.Client = lambda *_: open("/no/such/socket")  # noqa: PTH123, SIM115
    if (shared := shared_sum.SharedSum.among(group)) is None:
        return None
    for length in (1, 2, 64, 1000):
        values = torch.arange(float(length)) * (group.rank + 1)
        shared.average(values)
        torch.testing.assert_close(values, torch.arange(float(length)) * 2)
    return values.tolist()


def test_ranks_on_one_machine_average_through_memory_and_others_do_not():
    first, *others = on_ranks(3, _average, False)
    assert first
    assert others == [first, first]
    assert on_ranks(3, _average, True) == [None] * 3
