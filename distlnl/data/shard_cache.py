"""A bounded copy of remote shards on this machine's disk, so that later epochs download nothing.

A shard is cached in pages, one plain file each. So a hit is one `pread`, and the processes of a
node share the cache with no lock or database.
"""

import os
import shutil
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from distlnl.data.index import digest
from distlnl.errors import ConfigError
from distlnl.storage import Location, cache_folder

PAGE = 1 << 20
_DEFAULT_GB = 100
_SPLIT_SHARE = 0.8
"""Of the limit, for the shards of one split. The rest is left for the other splits."""


class Pages:
    """A folder of pages. When it outgrows its limit, the oldest go."""

    def __init__(self, folder: Path, wanted: int) -> None:
        self.folder, self._lock, self._unswept = folder, threading.Lock(), 0
        self.locks = [threading.Lock() for _ in range(251)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held = sum(size for _, size, _ in self._files())
            self.limit = min(wanted, (shutil.disk_usage(folder).free + held) // 2)
        except OSError:
            self.limit = 0
        self._slack = self.limit // 16
        if self.limit:
            self._sweep()

    def put(self, name: str, content: bytes) -> None:
        """A page that cannot be stored is downloaded again, so a full disk is no error."""
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        with suppress(OSError):
            try:
                draft.write_bytes(content)
                draft.replace(self.folder / name)
            finally:
                draft.unlink(missing_ok=True)
            with self._lock:
                self._unswept += len(content)
                if self._unswept > self._slack:
                    self._sweep()

    def _files(self) -> list[tuple[int, int, str]]:
        found = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        return found

    def _sweep(self) -> None:
        room, self._unswept = self.limit - self._slack, 0
        for _, size, path in sorted(self._files(), reverse=True):
            room -= size
            if room < 0:
                Path(path).unlink(missing_ok=True)


@cache
def _pages(folder: Path, gigabytes: str) -> Pages:
    try:
        return Pages(folder, max(0, int(float(gigabytes) * 1e9)))
    except (ValueError, OverflowError):
        raise ConfigError(f"DISTLNL_CACHE_GB is {gigabytes!r}. Set it to a number.") from None


class ShardReader:
    """Byte ranges of one shard. Any thread may call."""

    def __init__(self, shard: Location, pages: Pages | None = None) -> None:
        self.shard, self._pages = shard, pages
        self._key: str | None = None

    def at_hand(self, offset: int, size: int) -> bytes:
        """The range if this machine has it, and else fewer bytes."""
        if self._pages is None:
            return self.shard.read_range(offset, size) if self.shard.is_local else b""
        return b"".join([self._cached(self._pages, *piece) for piece in _pieces(offset, size)])

    def fetch(self, offset: int, size: int, *, anew: bool) -> bytes:
        """The range. With `anew`, whatever the cache holds of it is replaced."""
        if (pages := self._pages) is None:
            return self.shard.read_range(offset, size)
        found = []
        for page, start, length in _pieces(offset, size):
            name = self._name(page)
            # Many ranges lie in one page: one thread downloads it, and the others wait.
            with pages.locks[hash(name) % len(pages.locks)]:
                piece = b"" if anew else self._cached(pages, page, start, length)
                if len(piece) < length:
                    content = self.shard.read_range(page * PAGE, PAGE)
                    pages.put(name, content)
                    piece = content[start : start + length]
            found.append(piece)
        return b"".join(found)

    def _name(self, page: int) -> str:
        self._key = self._key or digest([f"{self.shard} {self.shard.stat()}"])
        return f"{self._key}-{page}"

    def _cached(self, pages: Pages, page: int, start: int, length: int) -> bytes:
        place = Location(f"{pages.folder}/{self._name(page)}")
        try:
            return place.read_range(start, length)
        except OSError:
            return b""


def _pieces(offset: int, size: int) -> list[tuple[int, int, int]]:
    """The page, start and length of each piece of a range."""
    pieces, end = [], offset + size
    while offset < end:
        page, start = divmod(offset, PAGE)
        pieces.append((page, start, min(PAGE - start, end - offset)))
        offset += pieces[-1][2]
    return pieces


def readers(shards: list[Location]) -> list[ShardReader]:
    """A reader for each shard of a split.

    Of a split that is too large, always the same shards are cached. An epoch reads in a new order,
    so no other choice would hit more often, and this one evicts nothing.
    """
    remote = [shard for shard in shards if not shard.is_local]
    if not remote:
        return [ShardReader(shard) for shard in shards]
    pages = _pages(cache_folder() / "shards", os.environ.get("DISTLNL_CACHE_GB", f"{_DEFAULT_GB}"))
    cached = set(remote[: int(_SPLIT_SHARE * pages.limit / (remote[0].size() or 1))])
    return [ShardReader(shard, pages if shard in cached else None) for shard in shards]
