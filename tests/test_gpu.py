"""The CUDA path: equal to the CPU's, mixed precision and resuming."""

import pytest
import torch
from pictures import SMALL, committed, train_on

import distlnl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SETTINGS = SMALL | {
    "device": "cuda",
    "epochs": 6,
    "optim.name": "sgd",
    "optim.lr": 0.002,
    "precision": "float32",
}


def losses(run):
    return [epoch["loss"] for epoch in distlnl.inspect(run).epochs]


@pytest.mark.parametrize("method", ["ce", "pencil", "joint", "selcl", "dldl"])
def test_the_gpu_trains_as_the_cpu_does(noisy, tmp_path, monkeypatch, method):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = SETTINGS | {"method": method, "data.augment": "crop" if method == "ce" else "shift"}
    for device in ("cuda", "cpu"):
        distlnl.train(noisy, tmp_path / device, overrides=settings | {"device": device})
    assert losses(tmp_path / "cuda") == pytest.approx(losses(tmp_path / "cpu"), rel=0.02)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["pencil", "selcl"])
def test_mixed_precision_learns(noisy, tmp_path, method, precision):
    settings = SMALL | {"device": "cuda", "method": method, "epochs": 12, "precision": precision}
    result = distlnl.train(noisy, tmp_path, overrides=settings)
    assert result.scores["test"].accuracy > 0.8
    assert distlnl.eval(tmp_path, noisy).accuracy > 0.8


def test_a_run_stopped_on_the_gpu_resumes(noisy, tmp_path):
    settings = SMALL | {
        "device": "cuda",
        "method": "pencil",
        "epochs": 6,
        "commit.every_seconds": 0,
    }
    assert train_on(1, noisy, tmp_path, settings, stop_after=15) == "stopped"
    assert distlnl.train(noisy, tmp_path, overrides=settings).scores["test"].accuracy > 0.8
    assert committed(tmp_path)["visits"].tolist() == [6] * 90
