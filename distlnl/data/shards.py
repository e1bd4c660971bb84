"""The unit of packing: check a run of samples and write them as one WebDataset tar."""

import json
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from distlnl.data import decode
from distlnl.data.sources.listing import MISSING, Sample
from distlnl.errors import DataError
from distlnl.storage import Location

_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_BLANK_SUM = int(_BLANK[148:154], 8)


@dataclass(frozen=True, slots=True)
class ShardTask:
    """Plain data, so that any process on any machine can run it."""

    samples: list[Sample]
    class_ids: list[int]
    first_row: int
    target: Location | None
    """None to check the images and leave them where they lie."""
    receipt: Location


@dataclass
class Receipt:
    """What became of each sample of a task."""

    shard_size: int = 0
    offset: list[int] = field(default_factory=list)
    size: list[int] = field(default_factory=list)
    checksum: list[int] = field(default_factory=list)
    problem: list[str | None] = field(default_factory=list)
    longer_sides: list[int] = field(default_factory=list)
    """Of the sound images only."""
    masks: list[list[int] | None] = field(default_factory=list)
    """The offset, size and checksum of each sample's mask, if it has one."""

    def add(self, offset: int, size: int, checksum: int, problem: str | None) -> None:
        self.offset.append(offset)
        self.size.append(size)
        self.checksum.append(checksum)
        self.problem.append(problem)


def run(task: ShardTask) -> Receipt:
    """Do the task, unless its receipt shows that an earlier attempt did."""
    if task.receipt.exists():
        receipt = Receipt(**task.receipt.read_json())
        if task.target is None or task.target.size() == receipt.shard_size:
            return receipt
    receipt = Receipt()
    if task.target is None:
        for sample, (image, problem) in zip(task.samples, _images(task, receipt), strict=True):
            receipt.add(sample.offset, len(image), zlib.crc32(image), problem)
    else:
        with task.target.staged() as draft, draft.open("wb", buffering=2**20) as tar:
            _write(tar, task, receipt)
    task.receipt.write(json.dumps(vars(receipt)).encode())
    return receipt


def _write(tar: BinaryIO, task: ShardTask, receipt: Receipt) -> None:
    at = 0
    for number, (image, problem) in enumerate(_images(task, receipt)):
        receipt.add(at + tarfile.BLOCKSIZE, len(image), zlib.crc32(image), problem)
        receipt.masks.append(None)
        if problem is None:
            sample, name = task.samples[number], f"{task.first_row + number:010d}"
            second = {"second": sample.second} if sample.second else {}
            origin = json.dumps({"key": sample.key, "label": sample.label, **second})
            at += _member(tar, f"{name}.{decode.suffix_of(image) or 'img'}", image)
            if sample.mask:
                mask = Location(sample.mask.uri).read()
                receipt.masks[-1] = [at + tarfile.BLOCKSIZE, len(mask), zlib.crc32(mask)]
                at += _member(tar, f"{name}.mask.png", mask)
            at += _member(tar, f"{name}.cls", b"%d" % task.class_ids[number])
            at += _member(tar, f"{name}.json", origin.encode())
    receipt.shard_size = at + tar.write(bytes(2 * tarfile.BLOCKSIZE))


def _member(tar: BinaryIO, name: str, content: bytes) -> int:
    """Patches a blank header, since `tarfile` would hold the GIL for a third of all the work."""
    stored, size = name.encode(), b"%011o" % len(content)
    checksum = _BLANK_SUM + sum(stored) + sum(size) - sum(_BLANK[124:135])
    header = bytearray(_BLANK)
    header[: len(stored)], header[124:135], header[148:154] = stored, size, b"%06o" % checksum
    written = tar.write(header) + tar.write(content)
    return written + tar.write(bytes(-written % tarfile.BLOCKSIZE))


def _images(task: ShardTask, receipt: Receipt) -> Iterator[tuple[bytes, str | None]]:
    """Each sample's bytes if they decode, or else none and the reason."""
    for sample in task.samples:
        try:
            image = _read(sample)
            receipt.longer_sides.append(decode.check(image))
        except decode.BadImage as reason:
            yield b"", str(reason)
        else:
            yield image, None


def _read(sample: Sample) -> bytes:
    if sample.problem is not None or sample.file is None:
        raise decode.BadImage(sample.problem)
    place = Location(sample.file.uri)
    try:
        image = place.read_range(sample.offset, sample.size)
    except FileNotFoundError:
        raise decode.BadImage(MISSING) from None
    except PermissionError:
        raise decode.BadImage("there is no permission to read the file") from None
    except OSError as error:
        # A failing disk or network says nothing about the image, so it must not become a row.
        raise DataError(f"{place} cannot be read ({error}). Pack again to continue.") from None
    if len(image) != sample.size:
        raise DataError(f"{place} changed during packing. Pack again once it is complete.")
    return image
