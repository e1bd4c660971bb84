"""Each epoch's metrics, as JSON lines and for TensorBoard."""

import json

import pytest
from pictures import SMALL, train_on
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_both_logs_have_each_epoch_once_after_a_resume(noisy, tmp_path):
    settings = SMALL | {"method": "pencil", "epochs": 4, "eval_every": 1, "commit.every_seconds": 0}
    assert train_on(1, noisy, tmp_path, settings, stop_after=14) == "stopped"
    train_on(1, noisy, tmp_path, settings)
    lines = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert [line["epoch"] for line in lines] == [1, 2, 3, 4]
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    names = "loss loss_kl test_accuracy labels_changed images_per_second waiting_seconds"
    for name in names.split():
        expected = {line["epoch"]: line[name] for line in lines if name in line}
        assert [event.step for event in board.Scalars(name)] == list(expected)
        assert [event.value for event in board.Scalars(name)] == pytest.approx([*expected.values()])
