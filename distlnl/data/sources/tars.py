"""WebDataset shards, with what timm, Hugging Face, CLIP benchmark and img2dataset put beside."""

import gzip
import posixpath
import zlib
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel, ValidationError

from distlnl.data.sources import folders
from distlnl.data.sources.label_files import read_lines
from distlnl.data.sources.listing import (
    SPLIT_NAMES,
    File,
    Listing,
    Note,
    Request,
    Sample,
    class_name,
    distinct_keys,
)
from distlnl.data.sources.scratch import spill
from distlnl.data.sources.tar_members import Scan, scan
from distlnl.data.sources.tree import Tree, by_split
from distlnl.errors import DataError
from distlnl.progress import Event
from distlnl.storage import Location, read_parquet

SUFFIXES = (".tar", ".tar.gz", ".tgz")


class _Split(BaseModel):
    """One split of timm's `_info.json`."""

    filenames: list[str]
    num_samples: int | None = None
    alt_label: str = ""


class _Info(BaseModel):
    splits: dict[str, _Split]


def read(tree: Tree, shards: list[str], request: Request) -> Listing:
    listing = Listing(in_tars=all(name.lower().endswith(".tar") for name in shards))
    splits = _declared_splits(tree) or {
        split: _Split(filenames=names) for split, names in by_split(shards).items()
    }
    classes = read_lines(tree.place("classnames.txt")) if "classnames.txt" in tree.files else []
    has_sidecars = False
    for split, declared in splits.items():
        scans = _scan_all(tree, declared, request)
        has_sidecars |= any(found.has_sidecars for found in scans.values())
        for name, found in scans.items():
            listing.notes += found.notes + _failed_downloads(tree, name)
        samples = distinct_keys({name: scans[name].samples for name in scans}, listing.notes)
        _check_count(tree, samples, declared.num_samples)
        if classes:
            where = tree.place("classnames.txt")
            samples = [s._replace(label=class_name(s.label, classes, where)) for s in samples]
        listing.splits.setdefault(split, []).extend(samples)
    everything = [sample for samples in listing.splits.values() for sample in samples]
    _check_count(tree, everything, tree.stated_count)

    used = {name for declared in splits.values() for name in declared.filenames}
    listing.notes += [Note("skipped: not in _info.json", n) for n in shards if n not in used]
    listing.notes += [Note("skipped: beside the shards", name) for name in tree.images]
    if not has_sidecars and request.labels is None:
        return _as_class_folders(listing, tree)
    return listing


def _as_class_folders(found: Listing, tree: Tree) -> Listing:
    """Archives of class folders. One folder around everything is not a class."""
    listing = Listing(notes=found.notes, in_tars=found.in_tars)
    for split, samples in found.splits.items():
        tops = {sample.key.partition("/")[0] for sample in samples}
        wrapped = len(tops) == 1 and tops.pop().lower() not in SPLIT_NAMES
        inner = folders.arrange(samples, Listing(notes=found.notes), str(tree.root), int(wrapped))
        for name, arranged in inner.splits.items():
            listing.splits.setdefault(name or split, []).extend(arranged)
    return listing


def _declared_splits(tree: Tree) -> dict[str | None, _Split]:
    for name in ("_info.json", "info.json"):
        if name in tree.files:
            try:
                info = _Info.model_validate_json(tree.place(name).read())
            except ValidationError:
                if name == "info.json":  # So common a name may be anybody's file.
                    continue
                raise DataError(
                    f"{tree.place(name)} does not list `splits`, each with its `filenames`. "
                    "Correct it, or remove it."
                ) from None
            return {SPLIT_NAMES.get(split, split): each for split, each in info.splits.items()}
    return {}


def _scan_all(tree: Tree, split: _Split, request: Request) -> dict[str, Scan]:
    label_field = request.label_column
    if label_field == "label" or request.labels is not None:
        label_field = split.alt_label or "label"

    def scan_one(name: str) -> Scan:
        place, file = tree.place(name), tree.files.get(name)
        assert file is not None
        if not name.lower().endswith(".tar"):
            file = _unzipped(file, request.scratch)
        return scan(file, name, label_field, place)

    scans: dict[str, Scan] = {}
    # Parsing headers holds the GIL, so threads help only where they wait for a network.
    with ThreadPoolExecutor(1 if tree.root.is_local else 16) as pool:
        for name, found in zip(split.filenames, pool.map(scan_one, split.filenames), strict=True):
            scans[name] = found
            request.report(Event("Indexing shards", len(scans), len(split.filenames), name))
    return scans


def _unzipped(file: File, scratch: Location) -> File:
    try:
        with Location(file.uri).reader() as packed, gzip.open(packed) as content:
            return spill(iter(lambda: content.read(2**20), b""), file, scratch)[0]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(
            f"The shard {file.uri} is cut short or damaged ({error}). Copy it again."
        ) from None


def _failed_downloads(tree: Tree, shard: str) -> list[Note]:
    """What img2dataset lists beside a shard but could not put in it."""
    stem = posixpath.splitext(shard)[0]
    if f"{stem}_stats.json" not in tree.files or f"{stem}.parquet" not in tree.files:
        return []
    rows = read_parquet(tree.place(f"{stem}.parquet"), ["key", "status"]).to_pylist()
    return [
        Note("skipped: img2dataset could not fetch it", str(row["key"]), str(row["status"]))
        for row in rows
        if row["status"] != "success"
    ]


def _check_count(tree: Tree, samples: list[Sample], stated: int | None) -> None:
    if stated is not None and stated != len(samples):
        raise DataError(
            f"{tree.root}: the shards hold {len(samples):,} samples where {stated:,} are stated. "
            "Copy the shards again, or correct the count."
        )
