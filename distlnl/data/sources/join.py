"""Joining a list of names and labels to the images that a source holds."""

import posixpath
import unicodedata
from collections.abc import Callable, Sequence

from distlnl.data.sources.label_files import Entry, read_entries, tidy_key
from distlnl.data.sources.listing import (
    MISSING,
    UNLISTED,
    Listing,
    Note,
    Request,
    Sample,
    merge_repeats,
)
from distlnl.data.sources.tree import Tree, is_hidden
from distlnl.errors import DataError
from distlnl.storage import Location

_OUTSIDE = "its path leads out of the source folder"


def folder_with_label_file(tree: Tree, request: Request) -> Listing:
    """Any file of the folder that the label file lists is a sample, even a hidden one."""
    assert request.labels is not None
    entries = read_entries(request.labels, request.file_column, request.label_column)
    for entry in entries:
        if is_hidden(entry.key) and not (name := _normal(entry.key, tree.root)).startswith("../"):
            tree.include(name)
    files = [Sample.at(name, None, file) for name, file in tree.files.items()]
    return _join(entries, Listing({None: files}, list(tree.other_files())), tree.root, request)


def with_label_file(found: Listing, root: Location, request: Request) -> Listing:
    """The samples of shards that the label file lists."""
    assert request.labels is not None
    entries = read_entries(request.labels, request.file_column, request.label_column)
    return _join(entries, found, root, request)


def _join(entries: list[Entry], found: Listing, root: Location, request: Request) -> Listing:
    """The samples that the label file lists, in its order and under its names and labels."""
    held = _by_key(found, root, request.split or "train")
    names = _find(entries, held, root)
    if not any(names):
        example = f" The source has names such as {next(iter(held))!r}." if held else ""
        raise DataError(
            f"{request.labels}: none of its {len(entries):,} files, such as {entries[0].key!r}, "
            f"is in {root}.{example} Use the folder that its paths start from as the source."
        )
    # Two spellings of one file are one sample, under the first spelling.
    keys: dict[str, str] = {}
    samples = []
    for entry, name in zip(entries, names, strict=True):
        if name is None:
            outside = _normal(entry.key, root).startswith(("/", "../"))
            samples.append(Sample(entry.key, entry.label, problem=_OUTSIDE if outside else MISSING))
        else:
            key = keys.setdefault(name, name if name == entry.cell else entry.key)
            samples.append(held[name]._replace(key=key, label=entry.label))
    notes = [note for note in found.notes if note.name not in keys]
    skipped = {note.name for note in notes}
    notes += [Note(UNLISTED, name) for name in held if name not in keys and name not in skipped]
    return Listing({None: merge_repeats(samples, notes)}, notes, found.in_tars)


def _by_key(found: Listing, root: Location, split: str) -> dict[str, Sample]:
    held = {sample.key: sample for samples in found.splits.values() for sample in samples}
    if len(held) == sum(map(len, found.splits.values())):
        return held
    # Shards often number each split from 0, and then a key alone does not say which it means.
    if split not in found.splits:
        raise DataError(
            f"{root}: the splits {', '.join(map(str, found.splits))} use the same keys. Say with "
            "--split which of them the label file is for."
        )
    return {sample.key: sample for sample in found.splits[split]}


def _find(entries: Sequence[Entry], held: dict[str, Sample], root: Location) -> list[str | None]:
    """The source's name for each entry.

    One way of naming holds for the whole file, the first that finds anything. To try the next
    for single rows would give a missing file the picture of a namesake in another folder.
    """
    if all(entry.cell in held for entry in entries):
        return [entry.cell for entry in entries]
    wanted = [_normal(entry.key, root) for entry in entries]
    ways: list[Callable[[str], str]] = [
        lambda name: name,
        lambda name: f"{root.name}/{name}",
        _stem,
        posixpath.basename,
        lambda name: _stem(posixpath.basename(name)),
    ]
    for way in ways:
        known: dict[str, list[str]] = {}
        for name in held:
            known.setdefault(way(_normal(name, root)), []).append(name)
        if any(key in known for key in wanted):
            return [
                entry.cell if entry.cell in held else _only(known.get(key, []), entry, root)
                for entry, key in zip(entries, wanted, strict=True)
            ]
    # A tar's keys have no suffix, and a label file may name the members.
    return [_stem(key) if _stem(key) in held else None for key in wanted]


def _only(names: list[str], entry: Entry, root: Location) -> str | None:
    if entry.key in names:
        return entry.key
    if len(names) > 1:
        raise DataError(
            f"{root}: the label file's {entry.key!r} could be {names[0]!r} or {names[1]!r}. "
            "Write whole paths in it, or use the folder that holds its files as the source."
        )
    return names[0] if names else None


def _normal(name: str, root: Location) -> str:
    """macOS stores an accent apart from its letter; a label file seldom does."""
    name = tidy_key(name)
    if name.startswith("/") and root.is_local and not name.startswith(f"{root}/"):
        name = str(Location.of(posixpath.dirname(name)) / posixpath.basename(name))
    return unicodedata.normalize("NFC", posixpath.normpath(name.removeprefix(f"{root}/")))


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]
