"""Faults under a private Ray."""

import shutil

import torch
from commands import Command, words
from pictures import SMALL, committed, train_on

import distlnl
from distlnl.engine.commit import history, newest
from distlnl.engine.run import Run

SETTINGS = SMALL | {"method": "pencil", "epochs": 20, "commit.every_seconds": 0}


def test_a_killed_worker_and_a_sigterm_change_no_label(noisy, tmp_path):
    run = Run.at(tmp_path / "run")

    def commits():
        return found.number if (found := newest(run)) else 0

    with Command("train", noisy, "--out", run.root, "--workers", 2, *words(SETTINGS)) as train:
        train.until(lambda: commits() > 8, "some commits")
        workers = [p for p in train.family() if "RayTrainWorker" in " ".join(p.info["cmdline"])]
        assert len(workers) == 2
        workers[1].kill()
        train.until(lambda: "A worker was lost" in train.output, "the restart")
        at_restart = commits()
        train.until(lambda: commits() > at_restart + 3, "commits of the new workers")
        train.process.terminate()
        assert train.end() == 130
    assert not run.result.exists()

    train_on(2, noisy, run.root.uri, SETTINGS | {"commit.every_seconds": 600})
    train_on(2, noisy, tmp_path / "whole", SETTINGS | {"commit.every_seconds": 600})
    torch.testing.assert_close(committed(run.root), committed(tmp_path / "whole"), atol=0, rtol=0)
    assert distlnl.labels(run.root.uri) == distlnl.labels(tmp_path / "whole")


def test_sigterm_commits_and_bad_data_is_not_retried(noisy, tmp_path):
    data, run = shutil.copytree(noisy, tmp_path / "data"), Run.at(tmp_path / "run")
    settings = SMALL | {"method": "ce", "epochs": 100_000, "commit.every_seconds": 600}
    arguments = ["train", data, "--out", run.root, "--workers", 2, *words(settings)]
    with Command(*arguments) as train:
        train.until(run.metrics.exists, "the first epoch")
        assert newest(run) is None
        train.process.terminate()
        assert train.end() == 130
    assert len(history(run)) == len(run.metrics.read().splitlines())

    shard = next(data.glob("train-*/*.tar"))
    shard.write_bytes(bytes(shard.stat().st_size))
    with Command(*arguments) as train:
        assert train.end() == 2
        assert "is cut or damaged" in train.output
        assert "Starting again" not in train.output
        assert "Traceback" not in train.output
