"""Made-up sources for the tests of packing, and a plain way to read a dataset back."""

import io
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from distlnl.data.index import Dataset
from distlnl.data.summary import summarise


class Row(NamedTuple):
    key: str
    label: str | None
    image: bytes
    problem: str | None = None


def picture(seed: int, kind: str = "JPEG", size: tuple[int, int] = (12, 8)) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return encode(Image.fromarray(pixels), kind)


def encode(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write(root: Path, files: Mapping[str, bytes | str]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pictures(names: Iterable[str]) -> dict[str, bytes]:
    return {name: picture(seed) for seed, name in enumerate(names)}


def tar(members: Iterable[tuple[str | tarfile.TarInfo, bytes | str]]) -> bytes:
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name) if isinstance(name, str) else name
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


def shard(numbers: Iterable[int], classes: int = 2) -> bytes:
    return tar(
        member
        for n in numbers
        for member in ((f"{n:03d}.jpg", picture(n)), (f"{n:03d}.cls", str(n % classes)))
    )


def rows(dataset: Dataset, name: str = "train") -> list[Row]:
    """The split in source order, each image read from the byte range that the index gives."""
    split = dataset.split(name)
    shards = [place.read() for place, _ in split.shards()]
    index = split.read(["row", "key", "position", "label", "shard", "offset", "size", "problem"])
    assert index["row"].to_pylist() == sorted(index["position"].to_pylist()) == [*range(len(split))]
    return [
        Row(
            row["key"],
            split.classes[row["label"]] if row["label"] >= 0 else None,
            shards[row["shard"]][row["offset"] :][: row["size"]],
            row["problem"],
        )
        for row in index.sort_by("position").to_pylist()
    ]


def labels(dataset: Dataset, name: str = "train") -> list[tuple[str, str | None]]:
    return [(row.key, row.label) for row in rows(dataset, name)]


def notes(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    return {note.kind: note.examples for note in summarise(dataset).notes}
