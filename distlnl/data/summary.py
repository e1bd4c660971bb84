"""What a dataset holds and what packing left out, for programs and for people."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlnl.data.index import NO_LABEL, Dataset
from distlnl.data.sources.listing import UNLISTED
from distlnl.storage import read_parquet

_EXAMPLES = 3
_CLASSES_SHOWN = 40


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that is true of some files or rows."""

    kind: str
    count: int
    examples: tuple[str, ...]

    def line(self) -> str:
        more = ", ..." if self.count > len(self.examples) else ""
        return f"{self.count:,} {self.kind} ({', '.join(map(repr, self.examples))}{more})"


@dataclass(frozen=True, slots=True)
class SplitSummary:
    name: str
    rows: int
    usable: int
    """Rows that have an image."""
    class_counts: tuple[int, ...]
    """Usable rows of each class of the dataset."""
    imbalance: float | None
    """The largest class over the smallest one that is present."""
    shards: int
    image_bytes: int
    longest_side: int | None
    """The median longer side of the images, if they were read."""
    findings: tuple[Finding, ...]
    """Rows without an image or without a label."""

    def line(self) -> str:
        megabytes = self.image_bytes / 1e6
        size = f"{megabytes / 1e3:,.1f} GB" if megabytes >= 1e3 else f"{megabytes:,.1f} MB"
        facts = [
            f"{self.rows:,} rows",
            f"{size} in {self.shards:,} shard" + "s" * (self.shards > 1),
        ]
        if self.longest_side:
            facts.append(f"median longer side {self.longest_side} px")
        if self.imbalance:
            facts.append(f"imbalance {self.imbalance:,.1f}:1")
        return f"{self.name}: {', '.join(facts)}"


@dataclass(frozen=True, slots=True)
class DatasetSummary:
    path: str
    task: str
    classes: tuple[str, ...]
    splits: tuple[SplitSummary, ...]
    similar_classes: tuple[tuple[str, ...], ...]
    """Groups of classes whose names differ only in case, spacing or a final `.0`."""
    notes: tuple[Finding, ...]
    """What `pack` skipped, merged or renamed."""
    note_files: tuple[str, ...]
    """Parquet files that name every one of those."""

    def lines(self) -> list[str]:
        about = [f"{self.task} task"] * (self.task != "class") + [
            f"{len(self.classes):,} classes"
        ] * bool(self.classes)
        lines = [f"{self.path}: {', '.join(about)}"]
        lines += [split.line() for split in self.splits]
        if self.splits[0].class_counts:
            lines += ["", *self._class_table()]
        if warnings := self.warnings():
            lines += ["", *warnings]
        if any(note.count > len(note.examples) for note in self.notes):
            lines.append(f"All are named in {', '.join(self.note_files)}")
        return lines

    def warnings(self) -> list[str]:
        """A line for each kind of thing that did not simply become a labelled row."""
        lines = [f"{s.name}: {finding.line()}" for s in self.splits for finding in s.findings]
        lines += [note.line() for note in self.notes]
        lines += [
            f"The classes {' and '.join(map(repr, names))} differ only in case, spacing or a `.0`. "
            "If they are one class, spell them alike and pack into a new dataset."
            for names in self.similar_classes
        ]
        for train in (
            split for split in self.splits if split.name == "train" and split.class_counts
        ):
            absent = [c for c, n in zip(self.classes, train.class_counts, strict=True) if not n]
            if absent:
                kind = "classes without a training image"
                lines.append(Finding(kind, len(absent), tuple(absent[:_EXAMPLES])).line())
        return lines

    def _class_table(self) -> list[str]:
        rows = [
            [name, *(f"{split.class_counts[number]:,}" for split in self.splits)]
            for number, name in enumerate(self.classes)
        ]
        if len(rows) > _CLASSES_SHOWN:
            ranked = np.argsort(-np.array(self.splits[0].class_counts), kind="stable")
            rows, half = [rows[number] for number in ranked], _CLASSES_SHOWN // 2
            rows[half:-half] = [[f"({len(rows) - 2 * half:,} more)", *[""] * len(self.splits)]]
        rows.insert(0, ["class", *(split.name for split in self.splits)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return [
            "  ".join([name.ljust(first), *map(str.rjust, counts, widths)]).rstrip()
            for name, *counts in rows
        ]


def summarise(dataset: Dataset) -> DatasetSummary:
    """Reads the indexes, and no shard."""
    indexes = {
        name: dataset.split(name).read(["key", "label", "problem"]) for name in dataset.splits
    }
    note_files = [dataset.root / part.notes for part in dataset.manifest.parts if part.notes]
    notes: tuple[Finding, ...] = ()
    if note_files:
        table = pa.concat_tables(map(read_parquet, note_files))
        table = table.group_by(["kind", "name"], use_threads=False).aggregate([])
        # What one label file leaves out, that of another split may list.
        for index in indexes.values():
            packed = pc.field("name").isin(index["key"].combine_chunks())
            table = table.filter(~(packed & (pc.field("kind") == UNLISTED)))
        notes = _findings(table["kind"], table["name"])
    return DatasetSummary(
        path=str(dataset.root),
        task=dataset.manifest.task,
        classes=dataset.manifest.classes,
        splits=tuple(_split(dataset, name, index) for name, index in indexes.items()),
        similar_classes=_similar(dataset.manifest.classes),
        notes=notes,
        note_files=tuple(map(str, note_files)),
    )


def _split(dataset: Dataset, name: str, index: pa.Table) -> SplitSummary:
    split = dataset.split(name)
    labels = index["label"].to_numpy()
    usable = index["problem"].is_null().to_numpy()
    counts = np.bincount(labels[usable & (labels != NO_LABEL)], minlength=len(split.classes))
    if split.task != "class":
        counts = counts[:0]
    dropped = index.filter(~usable)
    unlabelled = index["key"].filter(usable & (labels == NO_LABEL))
    sides = [(part.rows, part.longest_side) for part in split.parts if part.longest_side]
    return SplitSummary(
        name=name,
        rows=len(split),
        usable=int(usable.sum()),
        class_counts=tuple(counts.tolist()),
        imbalance=float(counts.max() / counts[counts > 0].min()) if counts.any() else None,
        shards=sum(len(part.shards) for part in split.parts),
        image_bytes=sum(part.image_bytes for part in split.parts),
        longest_side=max(sides)[1] if sides else None,
        findings=(
            *_findings(dropped["problem"], dropped["key"], prefix="dropped: "),
            *_findings(pa.repeat("without a label", len(unlabelled)), unlabelled),
        ),
    )


def _findings(kinds: pa.Array, names: pa.ChunkedArray, prefix: str = "") -> tuple[Finding, ...]:
    findings = []
    for kind in sorted(kinds.unique().to_pylist()):
        named = names.filter(pc.equal(kinds, kind))
        examples = named.take(pc.sort_indices(named)[:_EXAMPLES]).to_pylist()
        findings.append(Finding(prefix + kind, len(named), tuple(examples)))
    return tuple(findings)


def _similar(classes: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    groups: dict[str, list[str]] = {}
    for name in classes:
        plain = "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
        groups.setdefault(re.sub(r"(?<=\d)\.0+$", "", plain), []).append(name)
    return tuple(tuple(names) for names in groups.values() if len(names) > 1)
