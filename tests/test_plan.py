import random

import pytest
import torch
from ranks import on_ranks

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.plan import balanced_draws, plan_epoch


def _cases():
    """Draws for each row, the block and the batch size: tiny, odd and repeated ones among them."""
    rng = random.Random(0)
    for _ in range(60):
        rows = rng.choice([1, 2, 7, rng.randint(3, 300)])
        counts = rng.choice([[1], [1], [0, 1], [0, 1, 2, 9]])
        draws = torch.tensor([1] + [rng.choice(counts) for _ in range(rows - 1)])
        yield draws, rng.choice([1, 3, 16]), rng.choice([1, 2, 8, 64])


def _mine(group, column):
    home = group.home(len(column))
    return column[home.start : home.stop]


def _batches(group):
    result = []
    for draws, block, batch_size in _cases():
        plan = plan_epoch(group, _mine(group, draws), len(draws), block, batch_size, seed=5)
        slots = zip(plan.slots, plan.draws, plan.slots != plan.padding, strict=True)
        steps = [
            list(zip(plan.ids[s[ok]].tolist(), d[ok].tolist(), strict=True)) for s, d, ok in slots
        ]
        result.append((steps, plan.ids[:-1].tolist()))
    return result


def test_each_row_is_drawn_as_planned_and_never_twice_in_a_batch():
    for (draws, _, batch_size), (steps, _) in zip(_cases(), _batches(Group()), strict=True):
        planned = [(row, draw) for row, count in enumerate(draws) for draw in range(count)]
        assert sorted(visit for step in steps for visit in step) == planned
        assert all(len({row for row, _ in step}) == len(step) <= batch_size for step in steps)


@pytest.mark.parametrize("workers", [2, 3])
def test_any_number_of_workers_takes_the_same_batches_with_one_owner_a_row(workers):
    cases = zip(_batches(Group()), *on_ranks(workers, _batches), strict=True)
    for (steps, rows), *ranks in cases:
        together = zip(*(rank_steps for rank_steps, _ in ranks), strict=True)
        assert [[visit for part in step for visit in part] for step in together] == steps
        assert sorted(row for _, held in ranks for row in held) == sorted(rows)


def test_the_order_is_the_one_that_stored_runs_resume_in():
    for draws, block, batch_size in _cases():
        keys = chance.integers(5, "blocks", torch.arange(len(draws)) // block).tolist()
        expected = sorted(draws.nonzero()[:, 0].tolist(), key=keys.__getitem__)
        assert (
            plan_epoch(Group(), draws, len(draws), block, batch_size, 5).ids[:-1].tolist()
            == expected
        )


def test_batches_are_even_and_differ_between_epochs():
    plans = [plan_epoch(Group(), torch.ones(1030).long(), 1030, 4, 128, seed) for seed in (0, 1)]
    sizes = (plans[0].slots != plans[0].padding).sum(1)
    assert sizes.max() - sizes.min() <= 2
    assert not torch.equal(plans[0].ids, plans[1].ids)


LABELS = torch.tensor([0] * 50 + [1] * 7 + [3] * 20 + [-1] * 3)[torch.arange(80) * 37 % 80]


def _balanced(group, per_class, seed):
    return group.gather(balanced_draws(group, _mine(group, LABELS), 4, per_class, seed))


@pytest.mark.parametrize(("per_class", "each"), [(None, 7), (30, 30)])
def test_balanced_sampling_draws_equally_from_each_class(per_class, each):
    draws = _balanced(Group(), per_class, 0)
    assert [int(draws[c == LABELS].sum()) for c in (-1, 0, 1, 2, 3)] == [0, each, each, 0, each]
    assert draws[LABELS == 0].max() == 1
    assert not torch.equal(draws, _balanced(Group(), per_class, 1))
    assert torch.equal(draws, on_ranks(2, _balanced, per_class, 0)[0])


@pytest.mark.parametrize("length", [1, 2, 5, 16, 17, 1000])
def test_a_stateless_shuffle_is_a_permutation(length):
    places = chance.shuffled(torch.arange(length), torch.full((length,), length), 3)
    assert sorted(places.tolist()) == list(range(length))
