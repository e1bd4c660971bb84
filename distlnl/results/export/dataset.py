"""The corrected data as WebDataset shards."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import webdataset
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.decode import SIGNATURE_BYTES, suffix_of
from distlnl.data.index import Split
from distlnl.data.parts import SHARD_BYTES, SHARD_SAMPLES
from distlnl.data.samples import Samples
from distlnl.data.stream import contents
from distlnl.engine.run import Run
from distlnl.labelling.table import Columns, LabelCodec, take
from distlnl.progress import Meter, Report
from distlnl.results.export.soft import Known, committed_labels, soft_labels
from distlnl.results.labels import COLUMNS, class_ids, having, label_parts
from distlnl.storage import Location

Sample = dict[str, Any]


def export_dataset(run: Run, dest: Location, report: Report) -> None:
    record = run.finished()
    judged = pa.concat_tables(label_parts(run, [*COLUMNS, "row"])).sort_by("row")
    written = {}
    for name, split in run.splits(record).items():
        if name == "train":
            table = pa.concat_tables([judged.drop_columns("row"), _as_given(split, len(judged))])
            samples = _samples(split, table, committed_labels(run, len(split)), report, name)
        else:
            samples = _samples(split, _as_given(split, 0), {}, report, name)
        written[name] = _write_shards(samples, dest, name)
    # Names that a line cannot hold are still in each sample's JSON, and in _info.json.
    if all(name.splitlines() == [name.strip()] for name in record.classes):
        (dest / "classnames.txt").write("".join(f"{name}\n" for name in record.classes).encode())
    splits = {name: each for name, each in written.items() if each["num_samples"]}
    (dest / "_info.json").write_json({"classes": record.classes, "splits": splits})


def _as_given(split: Split, first: int) -> pa.Table:
    """A label table for the rows from `first` on, which nobody judged."""
    index = split.read(["key", "label"], range(first, len(split)))
    ids = index["label"].to_numpy()
    names = pa.array(split.classes).take(pa.array(ids, mask=ids < 0))
    blank = {
        name: pa.nulls(len(ids), pa.float32() if name in ("confidence", "p_given") else pa.string())
        for name in COLUMNS
    }
    return pa.table(blank | {"key": index["key"], "given": names, "label": names})


def _samples(
    split: Split, table: pa.Table, committed: Columns, report: Report, name: str
) -> Iterator[Sample]:
    """In storage order, without the rows that are dropped or have no label or no image."""
    codec, stored = LabelCodec(len(split.classes)), Samples.load(split, Group())
    dropped = having(table, "verdict", "drop")
    labels = class_ids(table, "label", split.classes)
    kept = np.flatnonzero(stored.sound.numpy() & ~dropped & (labels >= 0))
    images = contents([place for place, _ in split.shards()], stored.extents[kept])
    meter = Meter(report, f"Exporting {name}", len(kept))
    for chunk in codec.chunks(len(kept), copies=16):
        rows = kept[chunk]
        part = table.take(rows)
        logits = (
            codec.expand(take(committed, torch.from_numpy(rows)))
            if committed
            else torch.zeros(len(rows), codec.classes)
        )
        soft = _soft(part, logits, split.classes).numpy()
        for row, facts, p in zip(rows, part.to_pylist(), soft, strict=True):
            image = bytes(next(images) or b"")
            yield {
                # Keys may be any text, so none becomes a member's name.
                "__key__": f"{row:010d}",
                suffix_of(image[:SIGNATURE_BYTES]) or "img": image,
                "cls": int(labels[row]),
                "npy": p,
                "json": facts,
            }
            meter.advance(1)


def _soft(table: pa.Table, logits: Tensor, classes: tuple[str, ...]) -> Tensor:
    """A row whose given label was not judged is certain of its `label`."""
    label, suggested, given = (
        torch.from_numpy(class_ids(table, name, classes))
        for name in ("label", "suggested", "given")
    )
    confidence, p_given = (torch.tensor(table[n].to_numpy()) for n in ("confidence", "p_given"))
    unjudged = p_given.isnan()
    return soft_labels(
        logits,
        Known(torch.where(unjudged, label, suggested), confidence.masked_fill(unjudged, 1)),
        Known(given, p_given.nan_to_num()),
    )


def _write_shards(samples: Iterator[Sample], dest: Location, split: str) -> dict[str, Any]:
    """The split's entry in timm's `_info.json`."""
    lengths: dict[str, int] = {}
    for first in samples:
        name, count, size = f"{split}-{len(lengths):06d}.tar", 0, 0
        with (
            (dest / name).staged() as draft,
            draft.open("wb") as file,
            webdataset.TarWriter(file, mtime=0) as tar,
        ):
            for sample in chain([first], islice(samples, SHARD_SAMPLES - 1)):
                count, size = count + 1, size + tar.write(sample)
                if size >= SHARD_BYTES:
                    break
        lengths[name] = count
    return {
        "name": split,
        "num_samples": sum(lengths.values()),
        "filenames": list(lengths),
        "shard_lengths": list(lengths.values()),
    }
