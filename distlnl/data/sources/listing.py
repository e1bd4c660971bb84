"""What every source reader returns: samples in source order, and notes on all else it met."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from distlnl.data.decode import size_problem
from distlnl.data.index import TASKS
from distlnl.errors import DataError
from distlnl.progress import Report, silent
from distlnl.storage import Location

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}

MISSING = "the file is missing"
NOT_AN_IMAGE = "skipped: not an image"
HIDDEN = "skipped: hidden"
UNLISTED = "skipped: not in the label file"
REPEATED = "listed twice, kept once"
CONFLICT = "listed with different labels, kept without one"
RENAMED = "key used twice, both kept under longer keys"


class File(NamedTuple):
    uri: str
    size: int
    modified: int


class Sample(NamedTuple):
    key: str
    label: str | None
    file: File | None = None
    """The file that is the image, or that holds it at `offset`."""
    offset: int = 0
    size: int = 0
    problem: str | None = MISSING
    second: str | None = None
    """A number's standard deviation, a pose's yaw, or the difficult classes."""
    mask: File | None = None

    @classmethod
    def at(
        cls, key: str, label: str | None, file: File | None, span: tuple[int, int] | None = None
    ) -> "Sample":
        """The sample whose image is the whole file, or the (offset, size) `span` of it."""
        if file is None:
            return cls(key, label)
        offset, size = span or (0, file.size)
        return cls(key, label, file, offset, size, size_problem(size))


class Note(NamedTuple):
    kind: str
    name: str
    detail: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """The user's choices, as `distlnl.pack` describes them."""

    scratch: Location
    """Room for images that must be taken out of their container first. `pack` clears it."""
    labels: Location | None = None
    label_column: str = "label"
    file_column: str = "file"
    second_column: str | None = None
    task: str = "class"
    split: str | None = None
    subset: str | None = None
    copy: bool = False
    verify: bool = False
    max_unusable: float = 0.2
    report: Report = silent

    def __post_init__(self) -> None:
        if not 0 <= self.max_unusable <= 1:
            raise DataError(f"--max-unusable is {self.max_unusable}. Give a share from 0 to 1.")
        if self.task not in TASKS:
            raise DataError(f"There is no task {self.task!r}. Choose from {', '.join(TASKS)}.")
        if self.second_column and self.task in ("class", "pixel"):
            raise DataError(
                f"--second-column has no meaning for the task {self.task}. Give another --task."
            )


@dataclass(slots=True)
class Listing:
    splits: dict[str | None, list[Sample]] = field(default_factory=dict)
    """Under None if the source has no splits of its own."""
    notes: list[Note] = field(default_factory=list)
    in_tars: bool = False
    """Whether the images lie in plain tars, from which training can read them."""
    task: str = "class"
    classes: tuple[str, ...] | None = None
    """In their order, where the source declares them."""


def merge_repeats(samples: Iterable[Sample], notes: list[Note]) -> list[Sample]:
    """One sample for each key of a label list, where it first appears.

    Labels that disagree cancel: to keep the first would let the order of a file decide.
    """
    merged: dict[str, Sample] = {}
    repeats: dict[str, list[str | None]] = {}
    for sample in samples:
        first = merged.setdefault(sample.key, sample)
        if first is not sample:
            repeats.setdefault(sample.key, [first.label]).append(sample.label)
    for key, given in repeats.items():
        labels = [label for label in dict.fromkeys(given) if label is not None]
        merged[key] = merged[key]._replace(label=labels[0] if len(labels) == 1 else None)
        notes.append(Note(CONFLICT if len(labels) > 1 else REPEATED, key, ", ".join(labels)))
    return list(merged.values())


def distinct_keys(containers: dict[str, list[Sample]], notes: list[Note]) -> list[Sample]:
    """The samples of several containers, where different images may have the same key."""
    uses = Counter(sample.key for samples in containers.values() for sample in samples)
    result = []
    for container, samples in containers.items():
        for sample in samples:
            if uses[sample.key] > 1:
                key, number = f"{container}/{sample.key}", 1
                while key in uses:
                    number += 1
                    key = f"{container}/{sample.key}#{number}"
                uses[key] = 1
                notes.append(Note(RENAMED, key))
                sample = sample._replace(key=key)
            result.append(sample)
    return result


def printable(name: str) -> str:
    """A file name as valid text: bytes that are not UTF-8 are spelt as in `\\xe9`."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def class_name(number: str | None, names: Sequence[str], place: object) -> str | None:
    """The name of a class that a source gives by its number, counted from 0."""
    if number is None:
        return None
    if not (number.isdecimal() and int(number) < len(names)):
        raise DataError(
            f"{place}: the class {number!r} is not a number from 0 to {len(names) - 1}. Restore "
            "the label list and the class names from the same release."
        )
    return names[int(number)]
