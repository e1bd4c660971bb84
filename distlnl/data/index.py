"""A packed dataset: its manifest, and the Parquet index that says where each sample lies."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, ValidationError

from distlnl.errors import DataError
from distlnl.storage import Location, PathLike, read_parquet

FORMAT = 1
MANIFEST = "dataset.json"

NO_LABEL = -1
TASKS = ("class", "numeric", "grid", "multilabel", "pixel")

SCHEMA = pa.schema(
    [
        # Rows are numbered through the split in storage order, so neighbours are one read.
        ("row", pa.int64()),
        ("key", pa.string()),
        # The sample's place in the source, numbered through the split too.
        ("position", pa.int64()),
        # An index into the manifest's classes, or NO_LABEL.
        ("label", pa.int32()),
        # An index into the part's shards, and the byte range of the image file in that shard.
        ("shard", pa.int32()),
        ("offset", pa.int64()),
        ("size", pa.int32()),
        # CRC-32 of those bytes, or -1 where shards were indexed without reading them.
        ("checksum", pa.int64()),
        # Why the row has no image; its size is then 0. Null for a sound row.
        ("problem", pa.string()),
        # For tasks other than `class`, where `label` only says whether there is an annotation:
        # [value, sigma], [pitch, yaw], class ids from 1 (negative if difficult), or a mask's
        # [offset, size, checksum] in the same shard.
        ("target", pa.list_(pa.float64())),
    ]
)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Shard(_Record):
    path: str
    """Relative to the dataset, or an absolute path or URI for a tar indexed where it lies."""
    size: int


class Part(_Record):
    """What one `pack` added to one split. It never changes."""

    split: str
    rows: int
    index: str
    """The Parquet file, relative to the dataset."""
    shards: tuple[Shard, ...]
    shuffled: bool
    """False if neighbouring rows may be alike, as in a tar sorted by class."""
    image_bytes: int
    longest_side: int | None
    """The median over the images of their longer side, in pixels, if `pack` saw them."""
    images_digest: str
    """Names the images and their order, whatever the labels and wherever they lie."""
    labels_digest: str
    """Names the keys, positions and class names of the rows."""
    source_digest: str = ""
    """Names the files and options that `pack` was given, so that it can skip the same again."""
    listing_digest: str = ""
    """Names the samples that it found there, which a change to other files leaves alone."""
    notes: str | None = None
    """A Parquet file (kind, name, detail) of what `pack` skipped or merged, if anything."""


class Manifest(_Record):
    format: int = FORMAT
    task: str = "class"
    classes: tuple[str, ...]
    """Later parts may append classes; an id never changes."""
    parts: tuple[Part, ...]


@dataclass(frozen=True, slots=True)
class Split:
    """The parts of one split, read as one table."""

    root: Location
    classes: tuple[str, ...]
    parts: tuple[Part, ...]
    task: str = "class"

    def __len__(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def images_digest(self) -> str:
        return digest(part.images_digest for part in self.parts)

    @property
    def labels_digest(self) -> str:
        return digest(part.labels_digest for part in self.parts)

    def shards(self) -> list[tuple[Location, int]]:
        """Each shard and its size, in the order that `read` numbers them."""
        return [
            (
                Location(s.path) if s.path[0] == "/" or "://" in s.path else self.root / s.path,
                s.size,
            )
            for part in self.parts
            for s in part.shards
        ]

    def read(self, columns: list[str], rows: range | None = None) -> pa.Table:
        """Index columns for a range of rows, with shards numbered through the whole split."""
        rows = range(len(self)) if rows is None else rows
        tables, first_row, first_shard = [SCHEMA.empty_table().select(columns)], 0, 0
        for part in self.parts:
            start, stop = max(rows.start - first_row, 0), min(rows.stop - first_row, part.rows)
            if start < stop:
                table = read_parquet(self.root / part.index, columns, start, stop)
                if len(table) != stop - start:
                    raise DataError(
                        f"{self.root / part.index} has fewer than the {part.rows} rows that "
                        f"{MANIFEST} lists. Restore it, or pack the source again."
                    )
                if "shard" in columns:
                    shard = pa.array(table["shard"].to_numpy() + first_shard, pa.int32())
                    table = table.set_column(columns.index("shard"), "shard", shard)
                tables.append(table)
            first_row, first_shard = first_row + part.rows, first_shard + len(part.shards)
        return pa.concat_tables(tables)

    def check_shards(self, share: range | None = None) -> None:
        """Refuse shards that are missing or not of their packed size, before any work is done."""
        shards = self.shards()
        for place, size in shards if share is None else shards[share.start : share.stop]:
            found = place.size()
            if found != size:
                state = "is missing" if found is None else f"has {found:,} bytes, not {size:,}"
                raise DataError(
                    f"The shard {place} {state}: it was cut, moved or changed after packing. "
                    "Restore it, or pack the source again into a new dataset."
                )


@dataclass(frozen=True, slots=True)
class Dataset:
    root: Location
    manifest: Manifest

    @staticmethod
    def lies_at(place: PathLike | Location) -> bool:
        root = Location.of(place)
        return root.is_folder() and (root / MANIFEST).exists()

    @classmethod
    def open(cls, place: PathLike | Location) -> "Dataset":
        root = Location.of(place)
        if not cls.lies_at(root):
            raise DataError(f"{root} is not a dataset: it has no {MANIFEST}. Run `distlnl pack`.")
        try:
            content = (root / MANIFEST).read_json()
            if content["format"] > FORMAT:
                raise DataError(
                    f"{root} has dataset format {content['format']}, and this version reads up "
                    f"to {FORMAT}. Upgrade distlnl."
                )
            return cls(root, Manifest.model_validate(content))
        except (ValueError, KeyError, TypeError, ValidationError):
            raise DataError(
                f"{root / MANIFEST} is damaged. Restore it, or pack the source again."
            ) from None

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(part.split for part in self.manifest.parts))

    def split(self, name: str) -> Split:
        parts = tuple(part for part in self.manifest.parts if part.split == name)
        if not parts:
            raise DataError(
                f"{self.root} has no split {name!r}, only {', '.join(self.splits)}. Name one of "
                f"those, or add it with `distlnl pack SOURCE {self.root} --split {name}`."
            )
        return Split(self.root, self.manifest.classes, parts, self.manifest.task)


def digest(pieces: Iterable[str | bytes]) -> str:
    """A short, stable name for a sequence of values."""
    state = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        content = piece.encode() if isinstance(piece, str) else piece
        state.update(len(content).to_bytes(8, "little") + content)
    return state.hexdigest()
