"""`predict` and `eval` for the class task."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from finished import SETTINGS, by_key, train_once
from pictures import COLOURS, colour_folders, picture, truth_of
from ranks import on_ranks

import distlnl
from distlnl.data.index import Dataset
from distlnl.data.sources import list_images
from distlnl.engine.infer import Inference
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.results.classifier import predict_files, predict_splits, score_split


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`source`, `data` packed from it, and a `run` whose own copy of the data has gone."""
    root = tmp_path_factory.mktemp("predict")
    distlnl.pack(colour_folders(root / "source"), root / "data")
    shutil.rmtree(train_once(root, root / "source") / "data")
    return root


def assert_alike(ours, theirs):
    assert ours.drop_columns("confidence") == theirs.drop_columns("confidence")
    assert ours["confidence"].to_pylist() == pytest.approx(theirs["confidence"].to_pylist(), 1e-4)


def test_a_file_a_folder_and_a_dataset_agree(root, tmp_path):
    folder = distlnl.predict(root / "run", root / "source", tmp_path / "out.csv")
    assert folder.column_names == ["key", "label", "confidence"]
    assert all(row["label"] == truth_of(row) for row in folder.to_pylist())
    assert len((tmp_path / "out.csv").read_text().splitlines()) == len(folder) + 1 == 103
    assert_alike(distlnl.predict(root / "run", root / "data").sort_by("key"), folder)
    assert_alike(distlnl.predict(root / "run", root / "data", split="test"), folder[:12])
    part = distlnl.predict(root / "run", root / "source", split="test")
    assert part["label"] == folder["label"][:12]
    (row,) = distlnl.predict(root / "run", root / "source/test/red/red-0.png").to_pylist()
    assert (row["key"], row["label"]) == ("red-0.png", "red")


def test_an_unreadable_image_keeps_its_row(root, tmp_path):
    whole = (root / "source/test/red/red-0.png").read_bytes()
    for name, content in {"a-cut": whole[:60], "b-red": whole, "c-empty": b""}.items():
        (tmp_path / f"{name}.png").write_bytes(content)
    rows = by_key(distlnl.predict(root / "run", tmp_path))
    assert [row["label"] for row in rows.values()] == [None, "red", None]
    assert rows["a-cut.png"]["confidence"] is None


def test_the_network_sees_the_pixels_that_training_saw(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number, size in enumerate([(200, 90), (70, 130), (6, 5), (64, 64)]):
        path = tmp_path / f"source/{number % 2}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), cv2.resize(rng.integers(0, 255, (5, 5, 3), np.uint8), size))
    seen, encode = [], Inference.encode

    def watched(self, batches):
        batches = list(batches)
        seen.append(sorted(torch.cat([b.pixels for b in batches]).flatten(1).tolist()))
        return encode(self, batches)

    monkeypatch.setattr(Inference, "encode", watched)
    distlnl.train(tmp_path / "source", tmp_path / "run", overrides=SETTINGS)
    distlnl.predict(tmp_path / "run", tmp_path / "source")
    assert len(seen) == 2
    assert seen[0] == seen[1]


def test_eval_repeats_the_runs_scores_from_any_form_of_the_data(root):
    trained = distlnl.inspect(root / "run").result.scores["test"]
    for data in ("data", "source", "source/test"):
        assert distlnl.eval(root / "run", root / data) == trained
    assert distlnl.eval(root / "run", root / "data", split="train").rows == 90


def test_eval_matches_classes_by_name_and_counts_unknown_ones_as_missed(root, tmp_path):
    rng = np.random.default_rng(1)
    for name, count in {"red": 6, "gold": 2}.items():
        for number in range(count):
            picture(tmp_path / name / f"{number}.png", COLOURS[name], rng)
    (tmp_path / "red/bad.png").write_bytes(b"no picture")
    scores = distlnl.eval(root / "run", tmp_path)
    assert (scores.rows, scores.skipped, scores.per_class) == (8, 1, {"red": 1, "gold": 0})
    assert (scores.accuracy, scores.mean_per_class, scores.top5) == (0.75, 0.5, 0.75)
    assert scores.accuracy_interval == pytest.approx((0.4093, 0.9285), abs=1e-3)
    shutil.rmtree(tmp_path / "red")
    with pytest.raises(distlnl.DataError, match="is a class of the model"):
        distlnl.eval(root / "run", tmp_path)


def _everything(group, root):
    run, data, files = (
        Run.at(root / "run"),
        Dataset.open(root / "data"),
        list_images(root / "source"),
    )
    splits = [data.split("train"), data.split("test")]
    return (
        predict_files(group, Link(), run, files, None),
        predict_files(group, Link(), run, files[:1], None),
        predict_splits(group, Link(), run, splits, None),
        score_split(group, Link(), run, splits[1]),
    )


def test_several_ranks_give_what_one_does(root):
    (*alone, scores), (*together, joint) = (on_ranks(n, _everything, root)[0] for n in (1, 2))
    assert scores == joint
    for ours, theirs in zip(together, alone, strict=True):
        assert_alike(ours, theirs)


def test_ray_workers_return_the_table(root):
    alone = distlnl.predict(root / "run", root / "source")
    assert_alike(distlnl.predict(root / "run", root / "source", workers=2), alone)


def test_bad_input_is_named(root, tmp_path):
    with pytest.raises(distlnl.DataError, match="holds no images"):
        distlnl.predict(root / "run", tmp_path)
    with pytest.raises(distlnl.RunError, match="is not a run"):
        distlnl.predict(tmp_path, root / "source")
    with pytest.raises(distlnl.ConfigError, match=r"\.csv or \.parquet"):
        distlnl.predict(root / "run", root / "source", tmp_path / "out.txt")
    with pytest.raises(distlnl.ConfigError, match="--workers cannot be 0"):
        distlnl.eval(root / "run", root / "data", workers=0)
    with pytest.raises(distlnl.DataError, match="has no split 'val'"):
        distlnl.eval(root / "run", root / "data", split="val")
    copy = Path(shutil.copytree(root / "run", tmp_path / "run"))
    (copy / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(distlnl.RunError, match=r"model\.safetensors is damaged"):
        distlnl.predict(copy, root / "source")
