"""Whatever goes wrong, a run recovers or says why, and its last commit stays whole."""

import resource
import shutil
from pathlib import Path

import psutil
import pytest
import torch
from kills import crash_and_resume
from pictures import SMALL, colour_folders, committed, train_on

import distlnl
from distlnl.engine import lease
from distlnl.storage import Location

SETTINGS = SMALL | {
    "method": "pencil",
    "epochs": 4,
    "commit.every_seconds": 0,
    "data.augment": "crop",
}


def flip_bit(path, at=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture(scope="module")
def runs(noisy, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    train_on(1, noisy, root / "whole", SETTINGS)
    train_on(1, noisy, root / "half", SETTINGS, stop_after=9)
    return root


@pytest.fixture
def half(runs, tmp_path):
    return shutil.copytree(runs / "half", tmp_path / "run")


def assert_resumes_as_unbroken(noisy, run, runs):
    distlnl.train(noisy, run, overrides=SETTINGS, progress=True)
    torch.testing.assert_close(committed(run), committed(runs / "whole"), atol=0, rtol=0)


@pytest.mark.parametrize(("method", "workers"), [("pencil", 1), ("joint", 2)])
def test_kill_9_at_random_points_loses_nothing(noisy, tmp_path, method, workers):
    assert len(crash_and_resume(noisy, tmp_path, method, workers, kills=3, seed=0)) == 3


@pytest.mark.parametrize("damage", [flip_bit, cut])
@pytest.mark.parametrize("pattern", ["*.json", "*/labels-*", "*/optimiser.*"])
def test_a_damaged_newest_commit_falls_back_and_says_so(noisy, runs, half, capfd, pattern, damage):
    file = max((half / "commits").glob(pattern))
    damage(file)
    with pytest.raises(distlnl.DataError, match=file.name):
        distlnl.inspect(half, verify=True)
    assert_resumes_as_unbroken(noisy, half, runs)
    assert f"{file.name} is damaged. Falling back" in capfd.readouterr().err


def test_a_run_with_no_whole_commit_is_not_started_afresh(noisy, half):
    for file in (half / "commits").glob("*/labels-*"):
        file.unlink()
    with pytest.raises(distlnl.RunError, match="No commit of this run is whole"):
        distlnl.train(noisy, half, overrides=SETTINGS)


@pytest.mark.parametrize("damage", [cut, Path.unlink, lambda path: flip_bit(path, 600)])
def test_a_damaged_shard_is_named(noisy, half, tmp_path, damage):
    dataset = shutil.copytree(noisy, tmp_path / "dataset")
    shard = next(dataset.glob("train-*/*.tar"))
    damage(shard)
    for attempt in (
        lambda: distlnl.train(dataset, half, overrides=SETTINGS),
        lambda: distlnl.inspect(dataset, verify=True),
    ):
        with pytest.raises(distlnl.DataError, match=str(shard)):
            attempt()
    assert distlnl.inspect(half, verify=True).epochs


def test_a_disk_that_takes_no_more_leaves_the_last_commit_whole(noisy, runs, half):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(
            distlnl.RunError, match=r"could not be read or written.*last commit is whole"
        ):
            distlnl.train(noisy, half, overrides=SETTINGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_resumes_as_unbroken(noisy, half, runs)


def test_a_loss_that_is_not_a_number_is_never_committed(noisy, tmp_path):
    settings = SETTINGS | {"optim.name": "sgd", "optim.lr": 1e12}
    with pytest.raises(distlnl.RunError, match="stopped being a number"):
        distlnl.train(noisy, tmp_path, overrides=settings)
    assert all(values.isfinite().all() for values in committed(tmp_path).values())


def test_a_second_job_on_the_same_run_is_refused(noisy, runs, half):
    with lease.hold(Location.of(half)), pytest.raises(distlnl.RunError, match="Another job"):
        distlnl.train(noisy, half, overrides=SETTINGS)
    assert_resumes_as_unbroken(noisy, half, runs)


def test_only_two_commits_are_kept_and_a_frozen_encoder_once(noisy, tmp_path):
    distlnl.train(noisy, tmp_path, overrides=SETTINGS | {"model.frozen": True})
    assert [
        len(list((tmp_path / "commits").glob(p))) for p in ("*.json", "*/labels-*", "*/encoder.*")
    ] == [2, 2, 1]


def test_a_job_that_cannot_fit_is_refused_with_the_numbers(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(total=2_000_000))
    with pytest.raises(distlnl.RunError, match=r"needs \d+ MB of memory, and there is 2 MB"):
        distlnl.train(colour_folders(tmp_path / "source"), tmp_path / "run", overrides=SETTINGS)
