"""Results do not depend on the number of workers, nor on where a run was interrupted."""

import pytest
import torch
from pictures import FROZEN, SMALL, colour_folders, committed, train_on

import distlnl
from distlnl.data import parts
from distlnl.engine import commit

# SGD, as AdamW would blow rounding errors up on weights whose gradient is nearly 0.
EXACT = {**SMALL, "epochs": 4, "optim.name": "sgd", "optim.lr": 0.01}
METHODS = {
    "ce": {"method": "ce", "data.augment": "crop"},
    "gce": {"method": "gce"},
    "pencil": {"method": "pencil"},
    "joint": {"method": "joint", "data.sampling": "balanced", "data.per_class": 40},
    "selcl": {"method": "selcl", "epochs": 6, "selcl.warmup": "unsupervised", "optim.lr": 0.001},
    "dldl": {"method": "dldl"},
}


def losses(run):
    return [epoch["loss"] for epoch in distlnl.inspect(run).epochs]


@pytest.mark.parametrize("method", METHODS)
def test_two_workers_match_one(noisy, tmp_path, method):
    # Where all rows vote, rounding cannot decide who is the last neighbour, and so who is chosen.
    steady = {"knn.k": 89, "selcl.alpha": 0.8} if method == "selcl" else {}
    for workers in (1, 2):
        train_on(workers, noisy, tmp_path / str(workers), EXACT | METHODS[method] | steady)
    assert losses(tmp_path / "2") == pytest.approx(losses(tmp_path / "1"), rel=1e-3)
    one, two = committed(tmp_path / "1"), committed(tmp_path / "2")
    for state in (one, two):
        # The last place of a queue takes the padding, which differs.
        state |= {
            name: value[:-1]
            for name, value in state.items()
            if value.ndim and (".pairs." in name or ".keys." in name)
        }
    torch.testing.assert_close(two, one, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_stopped_at_any_step_resumes_bit_for_bit(noisy, tmp_path, method):
    settings = SMALL | {"epochs": 4} | METHODS[method]
    train_on(1, noisy, tmp_path / "whole", settings)
    stops = 0
    while (
        train_on(1, noisy, tmp_path / "cut", settings | {"commit.every_seconds": 0}, 3 + stops)
        == "stopped"
    ):
        stops += 1
    assert stops >= 4
    torch.testing.assert_close(
        committed(tmp_path / "cut"), committed(tmp_path / "whole"), atol=0, rtol=0
    )
    assert distlnl.labels(tmp_path / "cut") == distlnl.labels(tmp_path / "whole")


def test_batch_norm_resumes_bit_for_bit_on_two_workers(noisy, tmp_path):
    settings = SMALL | {"method": "pencil", "epochs": 3, "model.name": "preact32", "batch_size": 32}
    train_on(2, noisy, tmp_path / "whole", settings)
    assert (
        train_on(2, noisy, tmp_path / "cut", settings | {"commit.every_seconds": 0}, 5) == "stopped"
    )
    train_on(2, noisy, tmp_path / "cut", settings)
    torch.testing.assert_close(
        committed(tmp_path / "cut"), committed(tmp_path / "whole"), atol=0, rtol=0
    )


def test_a_table_in_many_parts_resumes_whole(noisy, tmp_path, monkeypatch):
    settings = EXACT | {"method": "pencil", "commit.every_seconds": 0}
    train_on(1, noisy, tmp_path / "whole", settings)
    monkeypatch.setattr(commit, "PART_ROWS", 16)
    assert train_on(1, noisy, tmp_path / "cut", settings, 15) == "stopped"
    assert len(list(max((tmp_path / "cut/commits").glob("*/")).glob("labels-*"))) == 6
    train_on(1, noisy, tmp_path / "cut", settings)
    torch.testing.assert_close(
        committed(tmp_path / "cut"), committed(tmp_path / "whole"), atol=0, rtol=0
    )


def test_changing_workers_mid_epoch_gives_each_row_its_visits(noisy, tmp_path):
    settings = EXACT | {"method": "pencil", "commit.every_seconds": 0}
    ends = [
        train_on(workers, noisy, tmp_path, settings, stop)
        for workers, stop in [(2, 4), (1, 5), (3, None)]
    ]
    assert ends == ["stopped", "stopped", "finished"]
    assert committed(tmp_path)["visits"].tolist() == [4] * 90


@pytest.mark.parametrize(
    ("rows", "shard_rows", "workers"), [(7, 100, 2), (2, 1, 3), (50, 3, 3), (33, 8, 1)]
)
def test_each_row_is_visited_for_any_shards_rows_and_workers(
    tmp_path, monkeypatch, rows, shard_rows, workers
):
    monkeypatch.setattr(parts, "SHARD_SAMPLES", shard_rows)
    source = colour_folders(tmp_path / "source", {"red": rows - 1, "blue": 1}, test=1)
    train_on(
        workers,
        source,
        tmp_path / "run",
        SMALL | {"method": "pencil", "epochs": 3, "data.augment": "crop"},
    )
    assert committed(tmp_path / "run")["visits"].tolist() == [3] * rows
    assert len(distlnl.labels(tmp_path / "run")) == rows


def test_auto_gives_the_same_verdicts_on_any_workers(tmp_path):
    source = colour_folders(
        tmp_path / "source", dict.fromkeys(["red", "green", "blue"], 100), wrong=0.3
    )
    (source / "train/red/copy.png").write_bytes(
        next((source / "train/blue").iterdir()).read_bytes()
    )
    for workers in (1, 3):
        train_on(workers, source, tmp_path / str(workers), FROZEN)
    one, three = (
        distlnl.labels(tmp_path / name).drop_columns(["confidence", "p_given"]) for name in "13"
    )
    assert one == three
    assert one["duplicate_of"].null_count == 300
