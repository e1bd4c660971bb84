"""DLDL beside one-hot targets on each task, at a size that two cores finish.

Pixels and multi-label come from DATA/aerial-small. For a number, DATA/clothing's photos are rotated
by up to 45 degrees; for a grid, they are tilted about two axes. Multi-label trains a head on a
frozen ResNet-18, and the others `small` from scratch. Other keys may follow as KEY=VALUE.
"""

import argparse
import statistics
from pathlib import Path

import cv2
import numpy as np
from common import hardware, header, row
from sets import write_rows

import distlnl

SIDE = 128
ONE_HOT = ["method=dldl", "dldl.sigma=0", "dldl.difficult=0", "dldl.epsilon=0"]


def turned(photo, pitch, yaw, roll):
    """The middle of a square photo, seen from a camera that has moved around it."""
    rotation = cv2.Rodrigues(np.radians([pitch, yaw, roll]).astype(float))[0]
    half = min(photo.shape[:2]) / 2
    to_plane = np.array([[1, 0, -photo.shape[1] / 2], [0, 1, -photo.shape[0] / 2], [0, 0, half]])
    camera = np.array([[1.4 * SIDE, 0, SIDE / 2], [0, 1.4 * SIDE, SIDE / 2], [0, 0, 1]])
    view = camera @ np.column_stack([rotation[:, :2], [0, 0, 2]]) @ to_plane
    return cv2.warpPerspective(photo, view, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


def pack_turned(data, work, task):
    rng, source = np.random.default_rng(0), work / f"{task}-files"
    source.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        rows = []
        for number, path in enumerate(sorted((data / "clothing" / split).glob("*/*"))):
            angles = (
                [0, 0, rng.integers(-45, 46)]
                if task == "numeric"
                else [*(10 * rng.integers(-4, 5, 2)), 0]
            )
            photo = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2)
            cv2.imwrite(str(source / f"{split}{number}.png"), turned(photo, *angles))
            rows.append(
                [f"{split}{number}.png", *([angles[2], ""] if task == "numeric" else angles[:2])]
            )
        labels = write_rows(work / f"{task}-{split}.csv", ["file", "label", "second"], rows)
        distlnl.pack(
            source, work / task, labels=labels, second_column="second", task=task, split=split
        )


def pack_aerial(data, work, task):
    columns = (
        {"label_column": "mask"}
        if task == "pixel"
        else {"label_column": "labels", "second_column": "difficult"}
    )
    for split in ("train", "test"):
        source = data / "aerial-small"
        distlnl.pack(
            source, work / task, labels=source / f"{split}.csv", task=task, split=split, **columns
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A folder for datasets and runs.")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(hardware())
    header("Task", "Metric", "DLDL", "One-hot")
    for task in ("numeric", "grid", "multilabel", "pixel"):
        aerial = task in ("multilabel", "pixel")
        if not (options.work / task / "dataset.json").exists():
            (pack_aerial if aerial else pack_turned)(options.data, options.work, task)
        words = ["model.name=small", "data.image_size=32", "epochs=20"]
        if task == "multilabel":
            words = ["model.name=resnet18.a1_in1k", "model.frozen=true", "data.image_size=128"]
        if not aerial:
            words += ["data.augment=shift", "data.flip=false"]
        cells = []
        for name, targets in ("dldl", []), ("one-hot", ONE_HOT):
            runs = [
                distlnl.train(
                    options.work / task,
                    options.work / f"runs/{task}-{name}-{seed}",
                    overrides=[*words, *targets, f"seed={seed}", *options.overrides],
                )
                for seed in range(options.seeds)
            ]
            metrics, values = zip(*(run.scores["test"].headline for run in runs), strict=True)
            cells.append(f"{statistics.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")
        row(task, metrics[0], *cells)


if __name__ == "__main__":
    main()
