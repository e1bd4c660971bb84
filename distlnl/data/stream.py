"""The stream of images: a `webdataset` pipeline that reads byte ranges, then decodes them.

Both stages run on threads. Reading and OpenCV release the interpreter lock, and threads need no
fork, no shared memory and no start-up.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
import webdataset
from torch import Tensor

from distlnl.data.augment import DICE, GEOMETRY, Preprocessing, View, render
from distlnl.data.decode import BadImage
from distlnl.data.shard_cache import ShardReader, readers
from distlnl.errors import DataError
from distlnl.storage import Location

T = TypeVar("T")
Content = bytes | memoryview | None
_Run = list[list[int]]
"""The slot, offset, size and checksum of images that are read in one piece."""

EXTENT = ["shard", "offset", "size", "checksum"]
"""The index columns that locate an image."""

_GAP = 16 << 10
"""Reading through this many unwanted bytes is cheaper than a second read."""
_REMOTE_READS = 32
_PIECE_PIXELS = 1 << 19
_RESTORE = "Restore it, or pack the source again into a new dataset."


@dataclass(frozen=True, slots=True)
class Window:
    """Some consecutive batches, read together so that neighbouring rows are one request."""

    extents: Tensor
    """[N, 4] the EXTENT of each slot. A size of 0 leaves the slot empty."""
    batch_size: int
    dice: Tensor | None = None
    """[N, views, DICE]"""


class Pictures(NamedTuple):
    pixels: Tensor
    """uint8 [B, views, S, S, 3]"""
    sound: Tensor
    """[B] False where a slot is empty or its image does not decode."""


@dataclass(frozen=True, slots=True)
class _Files:
    contents: Sequence[Content]
    dice: Tensor | None = None


@dataclass(frozen=True, slots=True)
class Stream:
    shape: Preprocessing
    threads: int
    views: tuple[View, ...] = (View(),)
    pinned: bool = False

    def from_shards(self, shards: list[Location], windows: Iterable[Window]) -> Iterator[Pictures]:
        return iter(
            webdataset.DataPipeline(lambda: windows, partial(_read_ranges, shards), self._decode)
        )

    def from_files(self, paths: Sequence[Path], batch_size: int) -> Iterator[Pictures]:
        batches = (
            _Files([read_file(path) for path in paths[start : start + batch_size]])
            for start in range(0, len(paths), batch_size)
        )
        return iter(webdataset.DataPipeline(lambda: batches, self._decode))

    def _decode(self, batches: Iterable[_Files]) -> Iterator[Pictures]:
        cv2.setNumThreads(0)
        size = self.shape.size
        piece = max(1, _PIECE_PIXELS // size**2)
        # Tiny images spend most of their time under the interpreter lock: more threads only fight.
        threads = min(self.threads, max(1, size // 16 - 1))

        def start(files: _Files) -> tuple[Pictures, list[Future[None]]]:
            count = len(files.contents)
            layout = (count, len(self.views), size, size, 3)
            pictures = Pictures(
                torch.empty(layout, dtype=torch.uint8, pin_memory=self.pinned),
                torch.ones(count, dtype=torch.bool),
            )
            pieces = [range(first, min(first + piece, count)) for first in range(0, count, piece)]
            return pictures, [pool.submit(self._fill, files, pictures, each) for each in pieces]

        pool = ThreadPoolExecutor(threads, "decode")
        try:
            for pictures, work in ahead(start, batches, 3):
                for future in work:
                    future.result()
                yield pictures
        finally:
            pool.shutdown(cancel_futures=True)

    def _fill(self, files: _Files, pictures: Pictures, slots: range) -> None:
        pixels, sound = pictures.pixels.numpy(), pictures.sound.numpy()
        blank = [[[0.0] * DICE] * len(self.views)] * len(slots)
        dice = (
            blank
            if files.dice is None
            else files.dice[slots.start : slots.stop, :, GEOMETRY].tolist()
        )
        for slot, rolls in zip(slots, dice, strict=True):
            content = files.contents[slot]
            try:
                if content is None:
                    raise BadImage("no image")
                for number, view in enumerate(self.views):
                    render(content, self.shape, view, rolls[number], pixels[slot, number])
            except BadImage:
                pixels[slot], sound[slot] = 128, False


def contents(shards: list[Location], extents: Tensor) -> Iterator[Content]:
    """The files at some extents [N, 4], undecoded."""
    for files in _read_ranges(shards, (Window(part, 64) for part in extents.split(64))):
        yield from files.contents


def read_file(path: Path) -> Content:
    try:
        return path.read_bytes()
    except OSError:
        return None


def ahead(start: Callable[..., T], items: Iterable[object], depth: int) -> Iterator[T]:
    """`map`, with `depth` more items started than were asked for."""
    started: deque[T] = deque()
    for item in items:
        started.append(start(item))
        if len(started) > depth:
            yield started.popleft()
    yield from started


def _read_ranges(shards: list[Location], windows: Iterable[Window]) -> Iterator[_Files]:
    pool = ThreadPoolExecutor(1 if all(s.is_local for s in shards) else _REMOTE_READS, "read")
    sources = readers(shards)

    def read(source: ShardReader, runs: list[_Run], contents: list[Content]) -> list[Future[None]]:
        """Take what this machine has in one go, and ask for the other ranges side by side."""
        absent = [run for run in runs if not _take(source.shard, source.at_hand, run, contents)]
        return [pool.submit(_fetch, source, run, contents) for run in absent]

    def start(window: Window) -> tuple[Window, list[Content], list[Future[list[Future[None]]]]]:
        extents = window.extents.numpy()
        contents: list[Content] = [None] * len(extents)
        order = np.lexsort((extents[:, 1], extents[:, 0]))
        order = order[extents[order, 2] > 0]
        shard, offset, size, _ = extents[order].T
        apart = (shard[1:] != shard[:-1]) | (offset[1:] - (offset + size)[:-1] > _GAP)
        edges = [0, *(np.flatnonzero(apart) + 1).tolist(), len(order)] if len(order) else []
        slots = np.column_stack([order, extents[order, 1:]]).tolist()
        tasks: dict[int, list[_Run]] = {}
        for first, stop in pairwise(edges):
            tasks.setdefault(int(shard[first]), []).append(slots[first:stop])
        work = [pool.submit(read, sources[n], runs, contents) for n, runs in tasks.items()]
        return window, contents, work

    try:
        for window, contents, work in ahead(start, windows, 1):
            for future in work:
                for download in future.result():
                    download.result()
            for first in range(0, len(contents), window.batch_size):
                batch = slice(first, first + window.batch_size)
                yield _Files(contents[batch], None if window.dice is None else window.dice[batch])
    finally:
        pool.shutdown(cancel_futures=True)


def _take(
    shard: Location, read: Callable[[int, int], bytes], run: _Run, contents: list[Content]
) -> bool:
    """Read a run into `contents`. False if its images are not all as they were packed."""
    begin = run[0][1]
    try:
        data = memoryview(read(begin, run[-1][1] + run[-1][2] - begin))
    except OSError as error:
        remedy = _RESTORE if shard.is_local else "Run the command again once the storage answers."
        raise DataError(f"The shard {shard} cannot be read ({error}). {remedy}") from None
    for slot, offset, size, checksum in run:
        content = data[offset - begin : offset - begin + size]
        if len(content) != size or (checksum >= 0 and zlib.crc32(content) != checksum):
            return False
        contents[slot] = content
    return True


def _fetch(source: ShardReader, run: _Run, contents: list[Content]) -> None:
    """The second try mends damage that arose on the way or in the cache."""
    for anew in (False, True):
        if _take(source.shard, partial(source.fetch, anew=anew), run, contents):
            return
    offset = next(offset for slot, offset, *_ in run if contents[slot] is None)
    raise DataError(
        f"The shard {source.shard} is cut or damaged: the image at byte {offset:,} is not the one "
        f"that was packed. {_RESTORE}"
    )
