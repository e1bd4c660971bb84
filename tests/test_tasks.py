"""DLDL's four tasks from `pack` to `predict`, their public layouts, and every preset."""

import cv2
import numpy as np
import pytest
import torch
from pictures import SMALL, picture, train_on, write_csv
from PIL import Image

import distlnl
from distlnl import config
from distlnl.data.index import Dataset
from distlnl.models.backbones import BUILT_IN

SETTINGS = SMALL | {"epochs": 12, "data.augment": "none"}
COLUMNS = {
    "numeric": {"label_column": "a", "second_column": "b"},
    "grid": {"label_column": "a", "second_column": "b"},
    "multilabel": {"label_column": "a", "second_column": "b"},
    "pixel": {"label_column": "a"},
}


def annotated(task, root, name, rng):
    """Writes a 16 px picture that shows its annotation, and returns that."""
    pixels = rng.integers(0, 30, (16, 16, 3)).astype(np.uint8)
    if task == "numeric":
        age = rng.integers(10, 40)
        pixels[..., 0], cells = age * 6, (age, 2)
    elif task == "grid":
        pitch, yaw = rng.integers(-1, 2, 2)
        pixels[:, 7 + 5 * yaw : 9 + 5 * yaw, pitch + 1], cells = 255, (30 * pitch, 45 * yaw)
        pixels[:, :, pitch + 1] |= np.clip(128 + 14 * yaw * (np.arange(16) - 7), 0, 255).astype(
            np.uint8
        )
    elif task == "multilabel":
        marks = rng.choice([0, 0, 200, 200, 60], 3)
        pixels += marks.astype(np.uint8)
        cells = [";".join(np.array(["b", "g", "r"])[marks == level]) for level in (200, 60)]
    else:
        mask = np.zeros((16, 16), np.uint8)
        mask[:, : rng.integers(3, 13)] = rng.integers(1, 3)
        pixels += 200 * np.eye(3, dtype=np.uint8)[mask]
        mask[0] = 255
        cv2.imwrite(str(root / f"{name}-mask.png"), mask)
        cells = (f"{name}-mask.png", "")
    cv2.imwrite(str(root / f"{name}.png"), pixels)
    return f"{name}.png", *cells


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("tasks"), np.random.default_rng(0)
    for task, columns in COLUMNS.items():
        (source := root / f"{task}-files").mkdir()
        for split, count in ("train", 96), ("test", 24):
            rows = [annotated(task, source, f"{split}{number}", rng) for number in range(count)]
            labels = write_csv(root / f"{split}.csv", ["file", "a", "b"], rows)
            distlnl.pack(source, root / task, labels=labels, task=task, split=split, **columns)
    for classes in (10, 100):
        for number in range(max(classes, 40)):
            picture(root / f"{classes}-files/{number % classes}/{number}.png", (99, 99, 99), rng, 8)
        distlnl.pack(root / f"{classes}-files", root / str(classes))
    return root


@pytest.mark.parametrize(
    ("task", "metric", "good", "columns"),
    [
        ("numeric", "mae", lambda value: value < 2, ["value", "deviation"]),
        ("grid", "accuracy", lambda value: value > 0.9, ["pitch", "yaw", "deviation"]),
        (
            "multilabel",
            "map",
            lambda value: value > 0.9,
            ["label", "score_b", "score_g", "score_r"],
        ),
        ("pixel", "mean_iou", lambda value: value > 0.8, ["confidence", "mask"]),
    ],
)
def test_a_task_is_learnt_scored_and_predicted(packed, tmp_path, task, metric, good, columns):
    settings = (
        SETTINGS | {"data.image_size": 16} | ({"data.augment": "crop"} if task == "pixel" else {})
    )
    result = distlnl.train(packed / task, tmp_path / "run", overrides=settings)
    assert result.method == "dldl"
    assert good(result.scores["test"].metrics[metric]), result.scores
    assert distlnl.eval(tmp_path / "run", packed / task).metrics == pytest.approx(
        result.scores["test"].metrics, abs=0.01
    )
    table = distlnl.predict(
        tmp_path / "run", packed / f"{task}-files/test0.png", tmp_path / "out.csv"
    )
    assert table.column_names == ["key", *columns]
    if task == "pixel":
        found, truth = (
            np.array(Image.open(p))
            for p in (tmp_path / table["mask"][0].as_py(), packed / "pixel-files/test0-mask.png")
        )
        assert (found == truth)[1:].mean() > 0.85
    with pytest.raises(distlnl.RunError, match="no label table"):
        distlnl.labels(tmp_path / "run")


@pytest.mark.parametrize("task", COLUMNS)
def test_two_workers_score_a_task_as_one_does(packed, tmp_path, task):
    for workers in (1, 2):
        train_on(
            workers,
            packed / task,
            tmp_path / str(workers),
            SETTINGS | {"epochs": 1, "optim.name": "sgd", "optim.lr": 0.001},
        )
    one, two = (distlnl.inspect(tmp_path / name) for name in "12")
    assert two.epochs[0]["loss"] == pytest.approx(one.epochs[0]["loss"], rel=1e-4)
    assert two.result.scores["test"].metrics == pytest.approx(
        one.result.scores["test"].metrics, rel=1e-2
    )


@pytest.mark.parametrize(
    ("task", "cell", "message"),
    [
        ("numeric", "31,5", "'31,5' is not a number"),
        ("pixel", "none.png", "none.png"),
        ("pixel", "train1.png", "holds colours"),
    ],
)
def test_a_bad_annotation_is_named(packed, tmp_path, task, cell, message):
    labels = write_csv(tmp_path / "labels.csv", ["file", "label"], [("train0.png", cell)])
    with pytest.raises(distlnl.DataError, match=message):
        distlnl.pack(packed / f"{task}-files", tmp_path / "dataset", labels=labels, task=task)


def test_voc_has_two_tasks(tmp_path):
    root, rng = tmp_path / "VOC2007", np.random.default_rng(0)
    for folder in ("ImageSets/Main", "ImageSets/Segmentation", "SegmentationClass"):
        (root / folder).mkdir(parents=True)
    for name in "abc":
        picture(root / f"JPEGImages/{name}.jpg", (99, 99, 99), rng)
        mask = Image.fromarray(np.array([[0, 15, 255]] * 3, np.uint8), "P")
        mask.putpalette(rng.integers(0, 256, 768).tolist())
        mask.save(root / f"SegmentationClass/{name}.png")
    (root / "ImageSets/Main/cat_train.txt").write_text("a  1\nb -1\nc  0\n")
    (root / "ImageSets/Main/dog_train.txt").write_text("a\nb\n")
    (root / "ImageSets/Segmentation/train.txt").write_text("a\nb\n")
    with pytest.raises(distlnl.DataError, match="--task multilabel or pixel"):
        distlnl.pack(root, tmp_path / "either")
    for task, rows in ("multilabel", 3), ("pixel", 2):
        distlnl.pack(root, tmp_path / task, task=task)
        assert (
            distlnl.train(
                tmp_path / task, tmp_path / f"{task}-run", overrides=SMALL | {"epochs": 1}
            ).rows
            == rows
        )
    train = (
        Dataset.open(tmp_path / "multilabel").split("train").read(["key", "target"]).sort_by("key")
    )
    assert train["target"].to_pylist() == [[1, 2], [2], [-1]]
    assert distlnl.inspect(tmp_path / "pixel").classes[15] == "person"


def test_pointing04_poses_come_from_the_names(tmp_path):
    rng = np.random.default_rng(0)
    for number, pose in enumerate(["-30+15", "+0-90"] * 4):
        picture(tmp_path / f"poses/Personne01/personne011{number:02d}{pose}.jpg", (99, 99, 99), rng)
    result = distlnl.train(tmp_path / "poses", tmp_path / "run", overrides=SMALL | {"epochs": 1})
    assert (result.task, distlnl.inspect(tmp_path / "run").classes) == ("grid", ("-30,15", "0,-90"))


TASK_OF = {"age": "numeric", "pose": "grid", "multilabel": "multilabel", "segmentation": "pixel"}


@pytest.mark.parametrize("preset", sorted(path.stem for path in config.PRESETS.glob("*.yaml")))
def test_every_preset_runs(packed, tmp_path, preset):
    data = TASK_OF.get(preset.removeprefix("dldl-"), "100" if "cifar100" in preset else "10")
    settings = (
        SMALL
        | {"epochs": 1, "batch_size": 64}
        | ({"selcl.queue": 300} if "selcl" in preset else {})
    )
    distlnl.train(packed / data, tmp_path, config=preset, overrides=settings)
    assert all(0 <= epoch["loss"] < 50 for epoch in distlnl.inspect(tmp_path).epochs)


@pytest.mark.parametrize(
    ("name", "millions"), [("preact32", 1.85), ("preact18", 11.17), ("cifar_resnet34", 21.28)]
)
def test_built_in_networks_have_their_published_size(name, millions):
    encoder = BUILT_IN[name]()
    assert sum(p.numel() for p in encoder.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)
    assert encoder(torch.zeros(2, 3, 32, 32)).shape == (2, encoder.num_features)
