"""The Python batches of CIFAR-10 and CIFAR-100, and the CIFAR-N label files for them."""

import io
import posixpath
from typing import Any

import numpy as np
from PIL import Image

from distlnl.data.sources.listing import Listing, Request, Sample, class_name, distinct_keys
from distlnl.data.sources.pickles import read_dictionary
from distlnl.data.sources.scratch import spill
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.storage import Location

LABEL_SUFFIXES = (".pt", ".npy")


def batches_of(tree: Tree) -> dict[str, list[str]] | None:
    """The files of the class names (`meta`) and of each split, if the tree holds CIFAR."""
    ten = tree.named("batches.meta")
    meta = ten or tree.named("meta")
    if meta is None:
        return None
    folder = meta.removesuffix(posixpath.basename(meta))
    train = [f"{folder}data_batch_{n}" for n in range(1, 6)] if ten else [f"{folder}train"]
    test = f"{folder}test_batch" if ten else f"{folder}test"
    if train[0] not in tree.files:
        return None
    return {"meta": [meta], "train": train, "test": [test] if test in tree.files else []}


def read(tree: Tree, batches: dict[str, list[str]], request: Request) -> Listing:
    meta = tree.place(batches["meta"][0])
    names = read_dictionary(meta)
    grain = "coarse_" if "coarse" in request.label_column else "fine_"
    grain = "" if "label_names" in names else grain
    classes = _field(names, f"{grain}label_names", meta)
    listing = Listing()
    for split in ("train", "test"):
        found = {name: _batch(tree, name, grain, classes, request) for name in batches[split]}
        listing.splits[split] = distinct_keys(found, listing.notes)
    if request.labels is not None and request.labels.name.endswith(LABEL_SUFFIXES):
        listing.splits["train"] = _relabelled(listing.splits["train"], grain, classes, request)
    return listing


def _batch(tree: Tree, name: str, grain: str, classes: list[str], request: Request) -> list[Sample]:
    place = tree.place(name)
    batch = read_dictionary(place)
    pixels, keys, labels = (
        _field(batch, f, place) for f in ("data", "filenames", f"{grain}labels")
    )
    if np.shape(pixels) != (len(labels), 3 * 32 * 32) or len(keys) != len(labels):
        raise DataError(f"{place} does not hold a 32 x 32 image for each label. Download it again.")
    pictures = np.asarray(pixels, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    file, spans = spill(map(_png, pictures), tree.files[name], request.scratch)
    return [
        Sample.at(key, class_name(str(label), classes, place), file, span)
        for key, label, span in zip(keys, labels, spans, strict=True)
    ]


def _relabelled(
    samples: list[Sample], grain: str, classes: list[str], request: Request
) -> list[Sample]:
    place = request.labels
    assert place is not None
    if place.name.endswith(".npy"):
        raise DataError(
            f"{place}: the .npy labels of CIFAR-N are in the order of TensorFlow Datasets, not of "
            "these batches. Use CIFAR-10_human.pt or CIFAR-100_human.pt."
        )
    columns = read_dictionary(place)
    if request.label_column not in columns:
        raise DataError(
            f"{place} has no column {request.label_column!r}. Choose one of "
            f"{', '.join(columns)} with --label-column."
        )
    clean = _field(columns, "clean_coarse_label" if grain == "coarse_" else "clean_label", place)
    given = columns[request.label_column]
    numbers = {name: number for number, name in enumerate(classes)}
    own = [numbers[sample.label] for sample in samples if sample.label is not None]
    if not np.array_equal(clean, own) or np.shape(given) != np.shape(clean):
        raise DataError(
            f"{place}: its clean labels are not those of these batches, so it belongs to another "
            "set or another order. Use the .pt file of the same CIFAR."
        )
    return [
        sample._replace(label=class_name(str(label), classes, place))
        for sample, label in zip(samples, given, strict=True)
    ]


def _field(content: dict[str, Any], name: str, place: Location) -> Any:
    if name not in content:
        raise DataError(f"{place} has no {name!r}, as CIFAR's has. Download it again.")
    return content[name]


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
