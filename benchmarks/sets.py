"""The public data sets that the benchmarks run on, packed on first use."""

import csv
import gzip
from pathlib import Path

import cv2
import numpy as np

import distlnl

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write_rows(path, names, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names, *rows])
    return path


def cifar(data, work, column, rows=20_000, tail=False):
    """A dataset of the first rows of CIFAR-10N, and the arguments that score it."""
    source, name = data / "cifar10n", f"{column}-{rows}" + "-tail" * tail
    train, test = (
        list(csv.DictReader((source / f"{s}.csv").read_text().splitlines()))
        for s in ("train", "test")
    )
    train, classes = train[:rows], sorted({r["clean"] for r in train})
    if tail:
        drawn = np.random.default_rng(0).random(rows)
        train = [
            r
            for r, u in zip(train, drawn, strict=True)
            if u < 50 ** (-classes.index(r["clean"]) / 9)
        ]
    if not (work / name / "dataset.json").exists():
        for split, listed in (
            ("train", [(r["file"], r[column]) for r in train]),
            ("test", [r.values() for r in test[:4000]]),
        ):
            labels = write_rows(work / f"{name}-{split}.csv", ["file", "label"], listed)
            distlnl.pack(source, work / name, labels=labels, split=split)
    truth = write_rows(
        work / f"{name}-truth.csv", ["key", "label"], [(r["file"], r["clean"]) for r in train]
    )
    return [work / name, "--truth", truth]


def fashion(work):
    if not (work / "fashion/dataset.json").exists():
        for split, prefix, count in ("train", "train", 10_000), ("test", "t10k", 2_000):
            images, labels = (
                np.frombuffer(
                    gzip.decompress((FASHION / f"{prefix}-{kind}-ubyte.gz").read_bytes()),
                    np.uint8,
                    offset=skip,
                )
                for kind, skip in (("images-idx3", 16), ("labels-idx1", 8))
            )
            names = [f"{split}/{number:05d}.png" for number in range(count)]
            listed = write_rows(
                work / f"fashion-files/{split}/labels.csv",
                ["file", "label"],
                zip(names, labels, strict=False),
            )
            for name, image in zip(names, images.reshape(-1, 28, 28), strict=False):
                cv2.imwrite(str(work / "fashion-files" / name), image)
            distlnl.pack(work / "fashion-files", work / "fashion", labels=listed, split=split)
    return [work / "fashion"]
