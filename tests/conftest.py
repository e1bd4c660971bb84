import os

import pytest
import torch
from pictures import colour_folders

import distlnl

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)
# Tiny networks gain nothing from more threads, and lose much on a busy machine.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DISTLNL_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def noisy(tmp_path_factory):
    """A packed dataset of 90 pictures in three classes, a quarter of them mislabelled."""
    root = tmp_path_factory.mktemp("noisy")
    distlnl.pack(colour_folders(root / "source", wrong=0.25), root / "dataset")
    return root / "dataset"
