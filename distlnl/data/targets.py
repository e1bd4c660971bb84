"""The annotations of the tasks other than `class`, from text to the index's `target` column."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from distlnl.data.decode import BadImage, decode_mask
from distlnl.data.sources.join import folder_with_label_file
from distlnl.data.sources.label_files import read_entries, read_lines
from distlnl.data.sources.listing import Listing, Request, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.storage import Location

_VOID = 255


def annotate(listing: Listing, tree: Tree, request: Request) -> Listing:
    """Give the samples of a label file their second column or their mask."""
    if request.labels is None:
        raise DataError(
            f"--task {request.task} needs --labels FILE, or a layout that is made for it."
        )
    if request.task == "grid" and request.second_column is None:
        raise DataError("--task grid needs --label-column for pitch and --second-column for yaw.")
    seconds, masks, classes = {}, {}, None
    if request.second_column is not None:
        entries = read_entries(request.labels, request.file_column, request.second_column)
        seconds = {key: entry.label for entry in entries for key in (entry.key, entry.cell)}
    if request.task == "pixel":
        columns = replace(
            request, file_column=request.label_column, label_column=request.file_column
        )
        masks = {mask.key: mask.file for mask in folder_with_label_file(tree, columns).splits[None]}
        used = {file.uri for file in masks.values() if file}
        listing.notes = [note for note in listing.notes if f"{tree.root}/{note.name}" not in used]
        if "classes.txt" in tree.files:
            classes = tuple(read_lines(tree.root / "classes.txt"))
    samples = [
        sample._replace(second=seconds.get(sample.key), mask=masks.get(sample.label or ""))
        for sample in listing.splits[None]
    ]
    return replace(listing, splits={None: samples}, task=request.task, classes=classes)


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(";") if name.strip()]


def class_names(task: str, samples: Iterable[Sample]) -> set[str]:
    """The classes that some samples mention."""
    if task == "class":
        return {sample.label for sample in samples if sample.label is not None}
    if task == "multilabel":
        return {name for s in samples for text in (s.label, s.second) for name in _names(text)}
    return set()


def mask_classes(samples: list[Sample], known: tuple[str, ...] | None) -> tuple[str, ...]:
    """Check every mask. Without known classes, they are the numbers up to the highest in a mask."""
    highest = 1
    for sample in samples:
        if sample.label is None:
            continue
        try:
            if sample.mask is None:
                raise BadImage("the mask is missing")
            values = np.unique(decode_mask(Location(sample.mask.uri).read()))
        except BadImage as reason:
            raise DataError(f"{sample.label}, for {sample.key}: {reason}.") from None
        highest = max([highest, *values[values != _VOID].tolist()])
        if known and highest >= len(known):
            raise DataError(
                f"The mask {sample.label} has the class {highest}, and there are only "
                f"{len(known)}, from 0. Void is {_VOID}. Correct it, or classes.txt."
            )
    return known or tuple(map(str, range(highest + 1)))


def target_of(task: str, sample: Sample, class_ids: dict[str, int]) -> list[float] | None:
    """None for a sample with no annotation. A mask's target is filled in as it is packed."""
    if task == "multilabel":
        present = dict.fromkeys(_names(sample.label))
        difficult = [name for name in dict.fromkeys(_names(sample.second)) if name not in present]
        return [*(class_ids[n] + 1 for n in present), *(-class_ids[n] - 1 for n in difficult)]
    if sample.label is None:
        return None
    if task == "pixel":
        return []
    second = (
        math.nan if task == "numeric" and sample.second is None else _number(sample.second, sample)
    )
    if task == "numeric" and second < 0:
        raise DataError(f"{sample.key}: its standard deviation, {second}, is negative.")
    return [_number(sample.label, sample), second]


def _number(text: str | None, sample: Sample) -> float:
    try:
        if math.isfinite(value := float(text or "")):
            return value
    except ValueError:
        pass
    raise DataError(f"{sample.key}: {text or ''!r} is not a number. Write it as in 31 or -12.5.")
