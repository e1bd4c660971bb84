"""One split of a source becomes one part of a dataset: shards, and the index beside them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distlnl.data import shards
from distlnl.data.index import NO_LABEL, SCHEMA, Part, Shard, digest
from distlnl.data.shards import Receipt, ShardTask
from distlnl.data.sources.listing import Sample
from distlnl.data.targets import target_of
from distlnl.progress import Meter, Report, silent
from distlnl.storage import Location, parquet_bytes

SHARD_BYTES = 256 * 2**20
SHARD_SAMPLES = 4096

MapTasks = Callable[[Callable[[ShardTask], Receipt], list[ShardTask]], Iterable[Receipt]]
"""Like the built-in `map`: runs the tasks anywhere, and yields their results in order."""


@dataclass(frozen=True, kw_only=True, slots=True)
class PartPlan:
    split: str
    samples: list[Sample]
    """In source order."""
    listing_digest: str
    first_row: int
    class_ids: dict[str, int]
    task: str
    in_place: bool
    verify: bool
    """Whether to read images that stay in place. Copied ones are always checked."""


def write_part(
    plan: PartPlan, root: Location, scratch: Location, map_tasks: MapTasks, report: Report
) -> tuple[Part, pa.Table]:
    """Write the shards and the index. The part exists once a manifest lists it."""
    order = _storage_order(plan)
    samples = [plan.samples[position] for position in order.tolist()]
    targets: list[Any] = [None] * len(samples)
    if plan.task == "class":
        ids = [NO_LABEL if s.label is None else plan.class_ids[s.label] for s in samples]
    else:
        targets = [target_of(plan.task, sample, plan.class_ids) for sample in samples]
        ids = [NO_LABEL if target is None else 0 for target in targets]
    # The name covers all that a shard's bytes depend on, so a receipt is never a stale one.
    limits = f"{plan.first_row} {plan.in_place} {SHARD_BYTES} {SHARD_SAMPLES}"
    folder = f"{plan.split}-{digest([plan.listing_digest, limits, *plan.class_ids])[:12]}"
    tasks = [
        ShardTask(
            samples[run],
            ids[run],
            plan.first_row + run.start,
            None if plan.in_place else root / f"{folder}/{number:06d}.tar",
            scratch / f"{folder}-{number:06d}.json",
        )
        for number, run in enumerate(_runs(samples))
    ]
    checked = plan.verify or not plan.in_place
    meter = Meter(report if checked else silent, f"Packing {plan.split}", len(samples))
    receipts = []
    for receipt in map_tasks(shards.run, tasks) if checked else map(_unchecked, tasks):
        receipts.append(receipt)
        meter.advance(len(receipt.size))

    if plan.in_place:
        stored, shard_of_row = _foreign_shards(samples)
    else:
        stored = [
            Shard(path=f"{folder}/{number:06d}.tar", size=receipt.shard_size)
            for number, receipt in enumerate(receipts)
        ]
        shard_of_row = [number for number, task in enumerate(tasks) for _ in task.samples]
        _remove_drafts(root / folder)
    columns = {
        name: [value for receipt in receipts for value in getattr(receipt, name)]
        for name in ("offset", "size", "checksum", "problem", "longer_sides")
    }
    if plan.task == "pixel":
        targets = [mask for receipt in receipts for mask in receipt.masks]
    sides = columns.pop("longer_sides")
    index = pa.table(
        {
            "row": plan.first_row + np.arange(len(samples)),
            "key": [sample.key for sample in samples],
            "position": plan.first_row + order,
            "label": ids,
            "shard": shard_of_row,
            **columns,
            "target": targets,
        },
        schema=SCHEMA,
    )
    (root / f"{folder}/index.parquet").write(parquet_bytes(index))
    # Unread images are known only by where they lie.
    content = [np.array(columns[name], "<i8").tobytes() for name in ("size", "checksum")]
    places = () if checked else (ascii((sample.file, sample.offset)) for sample in samples)
    part = Part(
        split=plan.split,
        rows=len(samples),
        index=f"{folder}/index.parquet",
        shards=tuple(stored),
        shuffled=not plan.in_place,
        image_bytes=sum(columns["size"]),
        longest_side=int(np.median(sides)) if sides else None,
        images_digest=digest([*content, digest(places)]),
        labels_digest=digest(
            [
                digest(text for s in samples for text in (s.key, s.label or "")),
                order.tobytes(),
                *(() if plan.task == "class" else [repr(targets)]),
            ]
        ),
        listing_digest=plan.listing_digest,
    )
    return part, index


def _storage_order(plan: PartPlan) -> np.ndarray:
    """The source position of each row. It depends on no label, so cached features stay valid."""
    if not plan.in_place:
        # NumPy promises that this generator's stream never changes.
        return np.random.RandomState(0).permutation(len(plan.samples)).astype("<i8")
    shard = _foreign_shards(plan.samples)[1]
    offset = [sample.offset if sample.file else np.iinfo(np.int64).max for sample in plan.samples]
    return np.lexsort((offset, shard)).astype("<i8")


def _foreign_shards(samples: list[Sample]) -> tuple[list[Shard], list[int]]:
    """The tars that hold the samples, and each sample's. One without an image joins the last."""
    files = sorted({sample.file for sample in samples if sample.file})
    numbers = {file: number for number, file in enumerate(files)}
    return (
        [Shard(path=file.uri, size=file.size) for file in files],
        [numbers[sample.file] if sample.file else len(files) - 1 for sample in samples],
    )


def _runs(samples: list[Sample]) -> Iterator[slice]:
    start = size = 0
    for stop, sample in enumerate(samples, start=1):
        size += 0 if sample.problem else sample.size
        if size >= SHARD_BYTES or stop - start == SHARD_SAMPLES or stop == len(samples):
            yield slice(start, stop)
            start, size = stop, 0


def _unchecked(task: ShardTask) -> Receipt:
    receipt = Receipt()
    for sample in task.samples:
        receipt.add(sample.offset, 0 if sample.problem else sample.size, -1, sample.problem)
    return receipt


def _remove_drafts(folder: Location) -> None:
    """A killed attempt leaves the shards that it was writing."""
    for place in folder.children():
        if place.name.endswith(".draft"):
            place.remove()
