"""Exports as other tools read them, and our tables as we read them back."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import webdataset
from finished import ODD_CLASSES, by_key, odd_source, train_once
from pictures import COLOURS, FROZEN, SMALL, colour_folders, picture, write_csv

import distlnl
from distlnl.data.index import Dataset
from distlnl.results.export import dataset as exporting
from distlnl.results.export.soft import Known, soft_labels

STRANGER = """
import json, sys
from pathlib import Path
import timm, torch
from PIL import Image

images, found = sorted(Path(sys.argv[1]).iterdir()), []
for folder in map(Path, sys.argv[2:]):
    if (folder / "model.pt2").exists():
        config = json.loads((folder / "config.json").read_text())
        model, names = torch.export.load(folder / "model.pt2").module(), config["label_names"]
        settings = config["pretrained_cfg"]
    else:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        names = model.pretrained_cfg["label_names"]
        settings = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**settings)
    batch = torch.stack([transform(Image.open(path)) for path in images])
    p, best = torch.cat([model(batch[:1]), model(batch[1:])]).softmax(1).max(1)
    found.append([[names[n] for n in best], p.tolist()])
assert "distlnl" not in sys.modules
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    odd_source(root)
    distlnl.pack(root / "images", root / "data", labels=root / "labels.csv")
    train_once(root, root / "data")
    return root


def shards(folder, split="train"):
    files = sorted(map(str, folder.glob(f"{split}-*.tar")))
    return list(webdataset.WebDataset(files, shardshuffle=False).decode("rgb8"))


def stored_labels(dataset):
    split = Dataset.open(dataset).split("train")
    return {
        row["key"]: split.classes[row["label"]] for row in split.read(["key", "label"]).to_pylist()
    }


def test_the_model_predicts_the_same_without_distlnl(noisy, tmp_path):
    rng, names = np.random.default_rng(0), ["test_resnet", "test_vit", "small"]
    for name, colour in COLOURS.items():
        picture(tmp_path / f"images/{name}.png", colour, rng, side=32)
    for name in names:
        model = {"model.name": name, "model.pretrained": False, "precision": "float32"}
        settings = {**SMALL, **model, "method": "ce", "epochs": 1, "data.image_size": 32}
        distlnl.train(noisy, tmp_path / f"{name}-run", overrides=settings)
        distlnl.export(tmp_path / f"{name}-run", tmp_path / name)
        assert (tmp_path / name / "model.pt2").exists() == (name == "small")

    command = [sys.executable, "-c", STRANGER, "images", *names]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for name, (labels, confidences) in zip(names, json.loads(done.stdout), strict=True):
        ours = distlnl.predict(tmp_path / f"{name}-run", tmp_path / "images")
        assert labels == ours["label"].to_pylist()
        assert confidences == pytest.approx(ours["confidence"].to_pylist(), abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "pencil", "ce"])
def test_stock_webdataset_reads_hard_and_soft_labels(tmp_path, monkeypatch, method):
    source = colour_folders(tmp_path / "source", wrong=0.25)
    (source / "train/red/bad.png").write_bytes(b"no picture")
    shutil.copy(source / "test/red/red-0.png", source / "train/unlabelled.png")
    vouched = next(f"train/red/{path.name}" for path in source.glob("train/red/red-*"))
    trusted = write_csv(tmp_path / "trusted.csv", ["key", "label"], [[vouched, "blue"]])
    settings = {**FROZEN, "method": method, "epochs": 3}
    distlnl.train(source, tmp_path / "run", trusted=trusted, overrides=settings)
    monkeypatch.setattr(exporting, "SHARD_SAMPLES", 40)
    distlnl.export(tmp_path / "run", tmp_path / "out", format="dataset")

    info, rows = (
        json.loads((tmp_path / "out/_info.json").read_text()),
        by_key(distlnl.labels(tmp_path / "run")),
    )
    samples, classes = {s["json"]["key"]: s for s in shards(tmp_path / "out")}, info["classes"]
    assert set(samples) == {k for k, r in rows.items() if r["verdict"] != "drop" and r["label"]}
    assert info["splits"]["train"]["shard_lengths"] == [40, 40, len(samples) - 80]
    for key, sample in samples.items():
        row, soft = rows[key], dict(zip(classes, sample["npy"].tolist(), strict=True))
        assert (sample["json"], classes[sample["cls"]]) == (row, row["label"])
        colour = COLOURS[key.rpartition("/")[2].partition("-")[0]]
        assert np.abs(sample["png"].mean((0, 1))[::-1] - colour).max() < 30
        assert sum(soft.values()) == pytest.approx(1, abs=1e-5)
        assert soft[row["given"]] == pytest.approx(row["p_given"])
        assert soft[row["suggested"]] == pytest.approx(row["confidence"])
        assert row["verdict"] == "review" or sample["npy"].argmax() == sample["cls"]
    assert samples[vouched]["npy"].tolist() == [name == "blue" for name in classes]
    test = shards(tmp_path / "out", "test")
    assert len(test) == 12
    assert all(sample["npy"][sample["cls"]] == 1 for sample in test)


def test_soft_labels_follow_the_commit_but_never_overrule_the_suggestion():
    logits = torch.tensor([[1, 1, 6, 3, 1], [1, 1, 998, 1, 1.0]]).log()
    suggested = Known(torch.tensor([0, 0]), torch.tensor([0.7, 0.3]))
    soft = soft_labels(logits, suggested, Known(torch.tensor([1, 1]), torch.tensor([0.1, 0.1])))
    assert soft[0].tolist() == pytest.approx([0.7, 0.1, 0.12, 0.06, 0.02])
    assert soft[1].argsort(descending=True)[:2].tolist() == [0, 2]
    assert soft[1].sum() == pytest.approx(1)


def test_exported_shards_pack_again_with_their_class_names(odd, tmp_path):
    distlnl.export(odd / "run", tmp_path / "out", format="dataset")
    distlnl.pack(tmp_path / "out", tmp_path / "again")
    wanted = {sample["__key__"]: sample["json"]["label"] for sample in shards(tmp_path / "out")}
    assert all(key.isdecimal() for key in wanted)
    assert set(wanted.values()) == set(ODD_CLASSES.values())
    assert stored_labels(tmp_path / "again") == wanted


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("command", ["labels", "predict"])
def test_our_tables_come_back_unchanged(odd, tmp_path, command, suffix):
    file, images = tmp_path / f"table.{suffix}", [odd / "data"] * (command == "predict")
    table = getattr(distlnl, command)(odd / "run", *images, file)
    wanted = {key: row["label"] for key, row in by_key(table).items()}
    if suffix == "csv":
        with file.open(newline="", encoding="utf-8") as text:
            assert not any(
                cell.startswith(tuple("=+-@")) for line in csv.reader(text) for cell in line
            )
    distlnl.pack(odd / "images", tmp_path / "data", labels=file, file_column="key")
    assert stored_labels(tmp_path / "data") == wanted
    distlnl.train(odd / "data", tmp_path / "run", trusted=file, overrides=FROZEN)
    rows = distlnl.labels(tmp_path / "run").to_pylist()
    assert {row["key"]: row["label"] for row in rows if row["reason"] == "trusted"} == wanted


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_a_table_replaces_only_one_of_ours(odd, tmp_path, name):
    for _ in range(2):
        distlnl.labels(odd / "run", tmp_path / name)
    (tmp_path / name).write_text("key,label\nmy,work\n")
    with pytest.raises(distlnl.ConfigError, match="would replace"):
        distlnl.labels(odd / "run", tmp_path / name)
    assert "work" in (tmp_path / name).read_text()


def test_refusals_leave_everything_as_it_was(odd, noisy, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for dest in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(distlnl.ConfigError, match="new or empty"):
            distlnl.export(odd / "run", dest)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(distlnl.ConfigError, match="timm or dataset"):
        distlnl.export(odd / "run", tmp_path / "out", format="onnx")

    data = shutil.copytree(noisy, tmp_path / "data")
    distlnl.train(data, tmp_path / "run", overrides=FROZEN)
    next(data.glob("test-*/*.tar")).unlink()
    with pytest.raises(distlnl.DataError, match="is missing"):
        distlnl.export(tmp_path / "run", tmp_path / "out", format="dataset")
    assert not any((tmp_path / "out").iterdir())
