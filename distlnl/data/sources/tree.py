"""The files that a source names: a folder, one file or a pattern, on disk or in a bucket."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from braceexpand import braceexpand
from wcmatch import glob

from distlnl.data.decode import SIGNATURE_BYTES, suffix_of
from distlnl.data.index import digest
from distlnl.data.sources.listing import (
    HIDDEN,
    NOT_AN_IMAGE,
    SPLIT_NAMES,
    File,
    Note,
    printable,
)
from distlnl.errors import DataError
from distlnl.storage import Location, PathLike

# HEIC and JPEG XL cannot be decoded, but such a file is a sample: it gets a row that says so.
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|mpo|png|webp|gif|bmp|tiff?|avif|p[bgpn]m|hei[cf]|jxl)"
_IMAGE_NAME = re.compile(IMAGE_SUFFIX + r"\Z", re.IGNORECASE)
_HIDDEN = re.compile(r"(?:\A|/)(?:\.(?!\.?/)|__MACOSX(?:/|\Z)|@eaDir(?:/|\Z))")
# Asking a bucket for the first bytes of every sidecar file would take longer than packing.
_NEVER_IMAGES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".cls", ".parquet", ".tar")


def has_image_suffix(name: str) -> bool:
    return _IMAGE_NAME.search(name) is not None


def is_hidden(name: str) -> bool:
    return _HIDDEN.search(name) is not None


@dataclass
class Tree:
    root: Location
    files: dict[str, File] = field(default_factory=dict)
    """By path below the root, sorted."""
    notes: list[Note] = field(default_factory=list)
    stated_count: int | None = None
    """The number of samples after the bar in timm's `shards-{00..09}.tar|5000`."""

    @classmethod
    def of(cls, source: PathLike, without: Location | None = None) -> "Tree":
        """Everything under `source` but hidden files and the folder `without`."""
        place = Location.of(source)
        if not place.exists():
            tree = cls._of_pattern(place, without)
        elif place.is_folder():
            tree = cls(place)
            tree._walk(without)
        else:
            # A link to a file keeps its own name, as it does inside a folder.
            name = os.fspath(source).rpartition("/")[2]
            tree = cls(Location.of(os.fspath(source).removesuffix(name) or "."))
            tree._add(name, *place.stat())
        tree.files = dict(sorted(tree.files.items()))
        tree.notes.sort()
        return tree

    @classmethod
    def _of_pattern(cls, place: Location, without: Location | None) -> "Tree":
        text, count = place.uri, None
        if counted := re.fullmatch(r"(.*)\|(\d+)", text):
            text, count = counted[1], int(counted[2])
        folder = re.split(r"[*?\[{]", text)[0].rpartition("/")[0]
        tree = cls(Location(folder or "/"), stated_count=count)
        try:
            patterns = list(braceexpand(text[len(folder) + 1 :]))
        except ValueError:
            raise DataError(f"{place} does not exist, and its braces do not pair up.") from None
        everything = cls(tree.root)
        if any(map(glob.is_magic, patterns)) and tree.root.is_folder():
            everything._walk(without)
        for pattern in patterns:
            found = tree.root / pattern
            if glob.is_magic(pattern):
                names = glob.globfilter(everything.files, pattern, flags=glob.GLOBSTAR)
                if not names:
                    raise DataError(f"No file matches {found}. Check the pattern.")
                tree.files.update((name, everything.files[name]) for name in names)
            elif found.is_folder():
                tree._walk(without, pattern + "/")
            elif found.exists():
                tree._add(pattern, *found.stat())
            else:
                raise DataError(f"{found} does not exist. Check the path.")
        return tree

    def include(self, name: str) -> None:
        """Take in a hidden file, if it exists."""
        if (place := self.root / name).size() is not None:
            self._add(name, *place.stat())
            self.notes = [note for note in self.notes if note.name != name]

    def _add(self, name: str, size: int, modified: int) -> None:
        self.files[printable(name)] = File(f"{self.root}/{name}", size, modified)

    def _walk(self, without: Location | None, folder: str = "") -> None:
        if self.root.is_local:
            self._walk_disk(folder, without, ())
            return
        for name, size, modified in Location(f"{self.root}/{folder}".rstrip("/")).files():
            if is_hidden(name):
                self.notes.append(Note(HIDDEN, folder + name))
            elif not f"{self.root}/{folder}{name}".startswith(f"{without}/"):
                self._add(folder + name, size, modified)

    def _walk_disk(self, folder: str, without: Location | None, above: tuple[str, ...]) -> None:
        real = os.path.realpath(f"{self.root}/{folder}")
        if real in above:
            self.notes.append(Note("skipped: a link to a folder above it", printable(folder)))
            return
        if without is not None and real == without.uri:
            return
        try:
            with os.scandir(real) as listing:
                entries = list(listing)
        except OSError as error:
            raise DataError(f"{real}: {error.strerror}. Make it readable, or move it.") from None
        for entry in entries:
            name = folder + entry.name
            try:
                if is_hidden(entry.name):
                    self.notes.append(Note(HIDDEN, printable(name)))
                elif entry.is_dir():
                    self._walk_disk(name + "/", without, (*above, real))
                else:
                    status = entry.stat()
                    # Pipes and devices have size 0, so they are never opened.
                    self._add(name, status.st_size, status.st_mtime_ns)
            except OSError:
                self.notes.append(Note("skipped: a broken link", printable(name)))

    @cached_property
    def images(self) -> dict[str, File]:
        """The files that are named as images, or that begin as one."""
        return {
            name: file
            for name, file in self.files.items()
            if has_image_suffix(name) or (not name.endswith(_NEVER_IMAGES) and _is_image(file))
        }

    def other_files(self) -> Iterator[Note]:
        return (Note(NOT_AN_IMAGE, name) for name in self.files if name not in self.images)

    def named(self, name: str) -> str | None:
        """The path of the file called `name` in the root or, failing that, one folder down."""
        if name in self.files:
            return name
        found = [path for path in self.files if path.partition("/")[2] == name]
        return found[0] if len(found) == 1 else None

    def place(self, name: str) -> Location:
        if name not in self.files:
            raise DataError(f"{self.root / name} is missing, and this layout needs it. Restore it.")
        return Location(self.files[name].uri)

    def digest(self) -> str:
        return digest(f"{name} {file.size} {file.modified}" for name, file in self.files.items())


def by_split(names: list[str]) -> dict[str | None, list[str]]:
    """Shards by the split that their paths mention, as `test/0.tar` and `a-train-01.tar` do."""
    groups: dict[str | None, list[str]] = {}
    for name in names:
        words = [word for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
        groups.setdefault(SPLIT_NAMES[words[-1]] if words else None, []).append(name)
    if None in groups and len(groups) > 1:
        named = next(group[0] for split, group in groups.items() if split)
        raise DataError(
            f"{named} names a split and {groups[None][0]} does not. Pack each group on its own, "
            "with a pattern such as 'shards/train-*.tar' and --split."
        )
    return groups


def _is_image(file: File) -> bool:
    if not file.size:
        return False
    try:
        with Location(file.uri).reader() as content:
            return suffix_of(content.read(SIGNATURE_BYTES)) is not None
    except PermissionError:
        return False
