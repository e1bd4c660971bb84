"""Parquet files with the images inside, as Hugging Face Datasets writes them."""

import json
import posixpath
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from distlnl.data.sources.label_files import shard_label
from distlnl.data.sources.listing import Listing, Request, Sample, class_name, distinct_keys
from distlnl.data.sources.scratch import spill
from distlnl.data.sources.tree import Tree, by_split
from distlnl.errors import DataError


def read(tree: Tree, names: list[str], request: Request) -> Listing:
    listing = Listing()
    for split, group in by_split(names).items():
        found = {}
        for name in group:
            try:
                with tree.place(name).open() as source:
                    found[name] = _samples(pq.ParquetFile(source), tree, name, request)
            except (pa.ArrowException, ValueError) as error:
                raise DataError(
                    f"{tree.place(name)} is cut short or damaged ({error}). Download it again."
                ) from None
        listing.splits[split] = distinct_keys(found, listing.notes)
    return listing


def _samples(file: pq.ParquetFile, tree: Tree, name: str, request: Request) -> list[Sample]:
    place, schema = tree.place(name), file.schema_arrow
    images = [
        column.name
        for column in schema
        if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0
    ]
    if request.file_column in images:
        images = [request.file_column]
    if len(images) != 1:
        raise DataError(
            f"{place} has {len(images)} columns of images among {', '.join(schema.names)}. Name "
            "one with --file-column. If it is a label file, pass it as --labels."
        )
    if request.labels is not None:
        labels: list[str | None] = [None] * file.metadata.num_rows
    elif request.label_column in schema.names:
        labels = _labels(file, request.label_column, place)
    else:
        raise DataError(
            f"{place} has no column {request.label_column!r}. Choose one of "
            f"{', '.join(schema.names)} with --label-column."
        )
    keys: list[str] = []

    def contents() -> Iterator[bytes]:
        for batch in file.iter_batches(256, columns=images):
            for image in batch.column(0).to_pylist():
                image = image or {}
                keys.append(image.get("path") or f"{posixpath.splitext(name)[0]}/{len(keys)}")
                yield image.get("bytes") or b""

    spilled, spans = spill(contents(), tree.files[name], request.scratch)
    return [
        Sample.at(key, label, spilled, span)
        for key, label, span in zip(keys, labels, spans, strict=True)
    ]


def _labels(file: pq.ParquetFile, column: str, place: object) -> list[str | None]:
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    classes = described.get("info", {}).get("features", {}).get(column, {})
    names = classes.get("names") if isinstance(classes, dict) else None
    labels = [shard_label(value, place) for value in file.read([column]).column(0).to_pylist()]
    return [class_name(label, names, place) for label in labels] if names else labels
