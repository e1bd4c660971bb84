"""A source goes in, a dataset comes out: shards, their index and, last of all, the manifest."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distlnl.data import targets
from distlnl.data.index import MANIFEST, Dataset, Manifest, Part, Split, digest
from distlnl.data.parts import MapTasks, PartPlan, write_part
from distlnl.data.shards import Receipt, ShardTask
from distlnl.data.sources import read_source
from distlnl.data.sources.listing import Listing, Note, Request, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.hardware import cpu_count
from distlnl.storage import Location, PathLike, parquet_bytes

_SCRATCH = ".packing"
_ALWAYS_TOLERATED = 10


def pack(
    source: PathLike,
    dataset: PathLike,
    *,
    labels: PathLike | None = None,
    map_tasks: MapTasks | None = None,
    **choices: Any,
) -> Dataset:
    """Add the samples of `source` to `dataset`. Run again, it resumes or does nothing.

    Args:
        map_tasks: Runs the per-shard tasks. By default, threads of this process.
        choices: The other fields of a `Request`.
    """
    root = Location.of(dataset)
    if root == Location.of(source):
        raise DataError(f"{root} is the source. Name another folder for the dataset.")
    if root.exists() and not root.is_folder():
        raise DataError(f"{root} is a file. Name a folder for the dataset.")
    request = Request(
        scratch=root / _SCRATCH, labels=None if labels is None else Location.of(labels), **choices
    )
    try:
        before = _manifest(root)
        tree = Tree.of(source, without=root)
        source_digest = _source_digest(tree, request)
        if any(part.source_digest == source_digest for part in before.parts):
            return Dataset(root, before)

        listing = read_source(tree, request)
        if listing.task == "class" and request.task != "class":
            listing = targets.annotate(listing, tree, request)
        if before.parts and before.task != listing.task:
            raise DataError(f"{root} is a dataset for --task {before.task}. Pack with that task.")
        in_place = listing.in_tars and not request.copy and listing.task != "pixel"
        manner = ("verified" if request.verify else "indexed") if in_place else "copied"
        new = _new_splits(
            _chosen(listing, request.split, tree), manner, Dataset(root, before), tree
        )
        for name, (samples, _) in new.items():
            _check_labelled(name, samples, tree)
            _check_usable(((s.key, s.problem) for s in samples), len(samples), request, tree)
        classes = _classes(
            before.classes, listing, [s for samples, _ in new.values() for s in samples]
        )

        remote = not (tree.root.is_local and root.is_local)
        map_tasks = map_tasks or partial(_in_threads, min(cpu_count(), 8) * (8 if remote else 1))
        parts: list[Part] = []
        for name, (samples, listing_digest) in new.items():
            plan = PartPlan(
                split=name,
                samples=samples,
                listing_digest=listing_digest,
                first_row=sum(part.rows for part in before.parts if part.split == name),
                class_ids={label: number for number, label in enumerate(classes)},
                task=listing.task,
                in_place=in_place,
                verify=request.verify,
            )
            part, index = write_part(plan, root, request.scratch, map_tasks, request.report)
            bad = index.filter(pc.field("problem").is_valid()).to_pydict()
            _check_usable(zip(bad["key"], bad["problem"], strict=True), len(index), request, tree)
            notes = None if parts else _write_notes(listing.notes, root, part)
            parts.append(part.model_copy(update={"source_digest": source_digest, "notes": notes}))

        if _manifest(root) != before:
            raise DataError(f"Another pack changed {root} meanwhile. Run this one again.")
        packed = Dataset(
            root, Manifest(task=listing.task, classes=classes, parts=(*before.parts, *parts))
        )
        (root / MANIFEST).write_json(packed.manifest.model_dump())
        request.scratch.remove()
    except OSError as error:
        raise DataError(
            f"Packing {source} into {root} stopped: {error}. Cure that and pack again to continue."
        ) from None
    return packed


def _manifest(root: Location) -> Manifest:
    return Dataset.open(root).manifest if Dataset.lies_at(root) else Manifest(classes=(), parts=())


def _in_threads(
    threads: int, function: Callable[[ShardTask], Receipt], tasks: list[ShardTask]
) -> Iterator[Receipt]:
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, tasks)


def _source_digest(tree: Tree, request: Request) -> str:
    if request.labels is not None and request.labels.size() is None:
        raise DataError(f"The label file {request.labels} does not exist. Check the path.")
    labels = request.labels and (request.labels, request.labels.stat())
    options = (
        request.label_column,
        request.file_column,
        request.subset,
        request.split,
        (request.copy, request.verify),
        request.task,
        request.second_column,
    )
    return digest([ascii((tree.root, labels, options)), tree.digest()])


def _chosen(listing: Listing, split: str | None, tree: Tree) -> dict[str, list[Sample]]:
    found = {name or "train": samples for name, samples in listing.splits.items() if samples}
    if split in found:
        found = {split: found[split]}
    elif split is not None:
        if len(found) > 1:
            raise DataError(
                f"{tree.root} has the splits {', '.join(found)}, and no {split!r}. Name one of "
                "them, or leave out --split to pack them all."
            )
        found = {split: next(iter(found.values()))}
    for name in found:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise DataError(f"{name!r} cannot name a split. Use letters, digits, `_`, `-` and `.`.")
    return dict(sorted(found.items(), key=lambda item: item[0] != "train"))


def _new_splits(
    splits: dict[str, list[Sample]], manner: str, dataset: Dataset, tree: Tree
) -> dict[str, tuple[list[Sample], str]]:
    """The splits that the dataset does not hold yet, each with the digest of its listing."""
    new = {}
    for name, samples in splits.items():
        listing_digest = digest([manner, digest(map(ascii, samples))])
        parts = [part for part in dataset.manifest.parts if part.split == name]
        if any(part.listing_digest == listing_digest for part in parts):
            continue
        if parts and (clashes := _taken(dataset.split(name), samples)):
            raise DataError(
                f"{dataset.root}: the split {name!r} already has {len(clashes):,} of the keys in "
                f"{tree.root}, such as {clashes[0]!r}, from other or since changed files, labels "
                "or options. Pack into a new dataset, or under another --split."
            )
        new[name] = (samples, listing_digest)
    return new


def _taken(split: Split, samples: list[Sample]) -> list[str]:
    """The samples' keys that a split has already. It is read a part at a time."""
    keys = pa.array([sample.key for sample in samples])
    held = (replace(split, parts=(part,)).read(["key"])["key"] for part in split.parts)
    return sorted(key for each in held for key in each.filter(pc.is_in(each, keys)).to_pylist())


def _check_labelled(split: str, samples: list[Sample], tree: Tree) -> None:
    if split == "train" and all(sample.label is None for sample in samples):
        raise DataError(
            f"{tree.root}: none of the {len(samples):,} training images has a label. Put them in "
            "a folder for each class, or use `distlnl pack` with --labels FILE or --label-column."
        )


def _check_usable(
    problems: Iterable[tuple[str, str | None]], rows: int, request: Request, tree: Tree
) -> None:
    """Many bad images mean a wrong path or a broken copy, which training must not paper over."""
    limit = request.max_unusable
    bad = [(key, problem) for key, problem in problems if problem is not None]
    if len(bad) == rows or len(bad) > max(limit * rows, _ALWAYS_TOLERATED):
        ((reason, count),) = Counter(problem for _, problem in bad).most_common(1)
        example = min(key for key, problem in bad if problem == reason)
        raise DataError(
            f"{tree.root}: {len(bad):,} of {rows:,} images are unusable, and the limit is "
            f"{limit:.0%}. For {count:,} of them, such as {example!r}, {reason}. Check the paths "
            "and the copy, or raise --max-unusable."
        )


def _classes(known: tuple[str, ...], listing: Listing, samples: list[Sample]) -> tuple[str, ...]:
    if listing.task == "pixel":
        return targets.mask_classes(samples, known or listing.classes)
    mentioned = targets.class_names(listing.task, samples).union(listing.classes or ())
    names = sorted(mentioned.difference(known))
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    return (*known, *names)


def _write_notes(notes: list[Note], root: Location, part: Part) -> str | None:
    if not notes:
        return None
    path = f"{part.index.rpartition('/')[0]}/notes.parquet"
    (root / path).write(parquet_bytes(pa.Table.from_pylist([note._asdict() for note in notes])))
    return path
