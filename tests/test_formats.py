"""Datasets and runs that a release stored must open in every later one.

Each archive in `released` holds made-up pictures as `data`, an `auto` run that finished and a
`pencil` run stopped mid-epoch, with what that release said of them. Never rewrite one.
"""

import json
import shutil
from pathlib import Path

import pytest
from pictures import committed

import distlnl


@pytest.fixture(
    params=sorted(Path(__file__).with_name("released").glob("*.tar.xz")), ids=lambda path: path.name
)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path, json.loads((tmp_path / "expected.json").read_text())


def test_a_stored_dataset_and_finished_run_open_whole(stored):
    root, expected = stored
    assert distlnl.inspect(root / "data", verify=True).classes == tuple(expected["classes"])
    assert distlnl.inspect(root / "finished", verify=True).result.verdicts == expected["verdicts"]
    assert (
        distlnl.labels(root / "finished").select(expected["labels"]).to_pydict()
        == expected["labels"]
    )
    assert (
        distlnl.predict(root / "finished", root / "data")["label"].to_pylist()
        == expected["predicted"]
    )


def test_a_stored_run_resumes(stored):
    root, expected = stored
    distlnl.train(root / "data", root / "stopped", overrides=expected["settings"])
    assert committed(root / "stopped")["visits"].unique().tolist() == [
        expected["settings"]["epochs"]
    ]
    assert distlnl.inspect(root / "stopped").epochs[0] == expected["first_epoch"]
