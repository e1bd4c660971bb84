from unittest.mock import patch

import faiss
import pytest
import torch
from ranks import on_ranks
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.neighbors import blocks, cells, select
from distlnl.neighbors.duplicates import copy_cosine, group_copies
from distlnl.neighbors.search import self_join
from distlnl.neighbors.select import Poll, by_quota, pair_cosine
from distlnl.neighbors.selector import by_selector


def clusters(rows, width=16, count=10, seed=0):
    generator = torch.Generator().manual_seed(seed)
    classes = torch.arange(rows) % count
    points = torch.randn(count, width, generator=generator)[classes]
    return functional.normalize(
        points + 0.5 * torch.randn(rows, width, generator=generator)
    ), classes


def mine(group, column):
    home = group.home(len(column))
    return column[home.start : home.stop]


def _search(group, vectors, k, exact_rows, cell_rows=32):
    with (
        patch.multiple(blocks, _WAVE_SCORES=1 << 18, _POOL_VALUES=1 << 12, _CACHED_SCORES=1 << 14),
        patch.object(cells, "_TRAINING_ROWS", cell_rows),
    ):
        column = mine(group, vectors)
        found, record = self_join(group, column, len(vectors), k, exact_rows=exact_rows)
    return group.gather(found.ids).long(), group.gather(found.cosines), record


def brute_force(vectors, k):
    cosines = (vectors @ vectors.T).nan_to_num(-torch.inf).fill_diagonal_(-torch.inf)
    return cosines, functional.pad(cosines, (0, k), value=-torch.inf).topk(k).values


def check_lists(vectors, ids, cosines):
    """Each list names other rows, once each, with their true cosines."""
    every = brute_force(vectors, 1)[0]
    torch.testing.assert_close(every.gather(1, ids.clamp(min=0))[ids >= 0], cosines[ids >= 0])
    assert torch.equal(ids < 0, cosines == -torch.inf)
    assert all(len(set(row[row >= 0].tolist())) == (row >= 0).sum() for row in ids)


@pytest.mark.parametrize(("workers", "rows", "k"), [(1, 60, 7), (3, 60, 45), (3, 2, 3)])
def test_exact_search_equals_brute_force(workers, rows, k):
    vectors = clusters(rows)[0]
    vectors[10:25], vectors[30:33] = vectors[0], torch.nan
    ids, cosines, record = on_ranks(workers, _search, vectors, k, 1000)[0]
    torch.testing.assert_close(cosines, brute_force(vectors, k)[1])
    check_lists(vectors, ids, cosines)
    assert record.exact


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("cell_rows", [32, 200])
def test_cell_search_reaches_the_recall_that_it_records(workers, cell_rows):
    vectors = clusters(3000)[0]
    vectors[100:200], vectors[2000:2400] = vectors[0], torch.nan
    ids, cosines, record = on_ranks(workers, _search, vectors, 20, 100, cell_rows)[0]
    check_lists(vectors, ids, cosines)
    recall = (
        (cosines >= brute_force(vectors, 20)[1][:, -1:] - 1e-5)[vectors[:, 0].isfinite()]
        .float()
        .mean()
    )
    assert not record.exact
    assert recall >= 0.93
    assert record.recall == pytest.approx(float(recall), abs=0.02)


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(
            "faiss-gpu",
            marks=pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu"),
        ),
        pytest.param(
            "torch",
            marks=pytest.mark.skipif(
                not torch.cuda.is_available() or faiss.get_num_gpus() > 0,
                reason="needs a GPU without faiss-gpu",
            ),
        ),
    ],
)
def test_gpu_search_equals_brute_force(kernel):
    vectors, group = clusters(3000)[0], Group(device=torch.device("cuda", 0))
    ids, cosines, record = _search(group, vectors, 20, 5000)
    assert record.kernel == kernel
    torch.testing.assert_close(cosines, brute_force(vectors, 20)[1])
    ids, cosines, record = _search(group, vectors, 20, 100)
    check_lists(vectors, ids, cosines)
    assert record.recall >= 0.93


@pytest.mark.parametrize("width", [5, 64, 1000, 5000])
def test_packed_selection_finds_the_largest_values(width):
    values = torch.rand(9, width, generator=torch.Generator().manual_seed(width)) * 2 - 1
    values[:, 0], values[:4, 1:3], values[5] = 1.001, -torch.inf, -1
    found, places = blocks.largest(values, k := min(width, 40))
    torch.testing.assert_close(found, values.topk(k).values, atol=width * 2**-29, rtol=0)
    assert all(len(set(row)) == k for row in places.tolist())


def test_a_capped_search_records_the_lower_recall_that_it_reached():
    vectors = functional.normalize(
        torch.randn(3000, 64, generator=torch.Generator().manual_seed(0))
    )
    with patch("distlnl.neighbors.search.most_candidates", return_value=600):
        _, cosines, record = _search(Group(), vectors, 20, 100)
    recall = (cosines >= brute_force(vectors, 20)[1][:, -1:] - 1e-5).float().mean()
    assert record.recall == pytest.approx(float(recall), abs=0.03)
    assert record.recall < 0.8


def _copies(group, vectors):
    found = self_join(group, mine(group, vectors), len(vectors), 6)[0]
    return [
        group.gather(each)
        for each in group_copies(group, found, copy_cosine(group, found), len(vectors))
    ]


@pytest.mark.parametrize("workers", [1, 2])
def test_copies_form_one_group_even_if_they_outnumber_the_neighbours(workers):
    vectors = clusters(200, width=64)[0]
    vectors[5::10] = vectors[3]
    vectors[199] = functional.normalize(vectors[0] + 0.005 * torch.ones(64), dim=0)
    first, sizes = on_ranks(workers, _copies, vectors)[0]
    expected = torch.arange(200)
    expected[5::10], expected[199] = 3, 0
    assert torch.equal(first, expected)
    assert sizes[[0, 1, 3, 5]].tolist() == [2, 1, 21, 21]


def _select(group):
    vectors, truth = clusters(1500)
    generator = torch.Generator().manual_seed(1)
    spoilt = torch.rand(1500, generator=generator) < 0.4
    given = torch.where(
        spoilt, (truth + torch.randint(1, 10, (1500,), generator=generator)) % 10, truth
    )
    vectors = mine(group, vectors)
    poll = Poll(group, 1500, 10, self_join(group, vectors, 1500, 50)[0].ids, mine(group, given))
    return spoilt, group.gather(by_quota(poll, 0.5)), group.gather(by_selector(poll, vectors, 0))


def test_both_selectors_choose_clean_rows_on_any_workers():
    spoilt, *chosen = _select(Group())
    for confident, on_two in zip(chosen, on_ranks(2, _select)[0][1:], strict=True):
        assert spoilt[confident].float().mean() < 0.08
        assert confident[~spoilt].float().mean() > 0.85
        assert torch.equal(confident, on_two)


def test_sampled_pairs_give_nearly_the_exact_cosine(monkeypatch):
    vectors, given = clusters(2000)
    arguments = Poll(Group(), 2000, 10, given[:, None], given), vectors, given >= 0, 0.25, 0
    exact = pair_cosine(*arguments)
    monkeypatch.setattr(select, "_EXACT_PAIRS", 40_000)
    assert pair_cosine(*arguments) == pytest.approx(exact, abs=0.005)
