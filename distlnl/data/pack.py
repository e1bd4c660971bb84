"""A source goes in, a dataset comes out: shards, their index and, last of all, the manifest."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distlnl.data import targets
from distlnl.data.index import MANIFEST, TASKS, Dataset, Manifest, Part, digest
from distlnl.data.parts import MapTasks, PartPlan, write_part
from distlnl.data.shards import Receipt, ShardTask
from distlnl.data.sources import read_source
from distlnl.data.sources.listing import Listing, Note, Request, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.hardware import cpu_count
from distlnl.progress import Report, silent
from distlnl.storage import Location, PathLike, parquet_bytes

_SCRATCH = ".packing"
_ALWAYS_TOLERATED = 10


def pack(
    source: PathLike,
    dataset: PathLike,
    *,
    labels: PathLike | None = None,
    label_column: str = "label",
    file_column: str = "file",
    second_column: str | None = None,
    task: str = "class",
    split: str | None = None,
    copy: bool = False,
    verify: bool = False,
    subset: str | None = None,
    max_unusable: float = 0.2,
    map_tasks: MapTasks | None = None,
    report: Report = silent,
) -> Dataset:
    """Add the samples of `source` to `dataset`. Run again, it resumes or does nothing.

    Args:
        labels: A label file. Only the files that it lists are taken.
        second_column: A number's standard deviation, a grid's yaw, or the difficult classes.
        task: What the labels are: class, numeric, grid, multilabel or pixel.
        split: The split to fill. By default the source's own splits, or else "train". Of a source
            with several splits, it picks one.
        copy: Shuffle tars into new shards instead of indexing them where they lie.
        verify: Decode and checksum the images of tars that stay where they lie.
        subset: "mini" for mini-WebVision.
        max_unusable: The share of a split's images that may be missing or undecodable.
        map_tasks: Runs the per-shard tasks. By default, threads of this process.
    """
    root = Location.of(dataset)
    if root == Location.of(source):
        raise DataError(f"{root} is the source. Name another folder for the dataset.")
    if root.exists() and not root.is_folder():
        raise DataError(f"{root} is a file. Name a folder for the dataset.")
    if not 0 <= max_unusable <= 1:
        raise DataError(f"--max-unusable is {max_unusable}. Give a share from 0 to 1.")
    if task not in TASKS:
        raise DataError(f"There is no task {task!r}. Choose from {', '.join(TASKS)}.")
    if second_column and task in ("class", "pixel"):
        raise DataError(f"--second-column has no meaning for the task {task}. Give another --task.")
    request = Request(
        scratch=root / _SCRATCH,
        labels=None if labels is None else Location.of(labels),
        label_column=label_column,
        file_column=file_column,
        second_column=second_column,
        task=task,
        split=split,
        subset=subset,
        report=report,
    )
    try:
        before = _manifest(root)
        tree = Tree.of(source, without=root)
        source_digest = _source_digest(tree, request, (copy, verify))
        if any(part.source_digest == source_digest for part in before.parts):
            return Dataset(root, before)

        listing = read_source(tree, request)
        if listing.task == "class" and task != "class":
            listing = targets.annotate(listing, tree, request)
        if before.parts and before.task != listing.task:
            raise DataError(f"{root} is a dataset for --task {before.task}. Pack with that task.")
        in_place = listing.in_tars and not copy and listing.task != "pixel"
        manner = ("verified" if verify else "indexed") if in_place else "copied"
        new = _new_splits(_chosen(listing, split, tree), manner, Dataset(root, before), tree)
        for name, (samples, _) in new.items():
            _check_labelled(name, samples, tree)
            _check_usable(((s.key, s.problem) for s in samples), len(samples), max_unusable, tree)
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
                verify=verify,
            )
            part, index = write_part(plan, root, request.scratch, map_tasks, report)
            bad = index.filter(pc.field("problem").is_valid()).to_pydict()
            _check_usable(
                zip(bad["key"], bad["problem"], strict=True), len(index), max_unusable, tree
            )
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


def _source_digest(tree: Tree, request: Request, flags: tuple[bool, ...]) -> str:
    if request.labels is not None and request.labels.size() is None:
        raise DataError(f"The label file {request.labels} does not exist. Check the path.")
    labels = request.labels and (request.labels, request.labels.stat())
    options = (
        request.label_column,
        request.file_column,
        request.subset,
        request.split,
        flags,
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
        taken = set(dataset.split(name).read(["key"])["key"].to_pylist()) if parts else set()
        if clashes := [sample.key for sample in samples if sample.key in taken]:
            raise DataError(
                f"{dataset.root}: the split {name!r} already has {len(clashes):,} of the keys in "
                f"{tree.root}, such as {clashes[0]!r}, from other or since changed files, labels "
                "or options. Pack into a new dataset, or under another --split."
            )
        new[name] = (samples, listing_digest)
    return new


def _check_labelled(split: str, samples: list[Sample], tree: Tree) -> None:
    if split == "train" and all(sample.label is None for sample in samples):
        raise DataError(
            f"{tree.root}: none of the {len(samples):,} training images has a label. Put them in "
            "a folder for each class, or use `distlnl pack` with --labels FILE or --label-column."
        )


def _check_usable(
    problems: Iterable[tuple[str, str | None]], rows: int, limit: float, tree: Tree
) -> None:
    """Many bad images mean a wrong path or a broken copy, which training must not paper over."""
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
