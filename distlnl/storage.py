"""Files on a local disk or in an object store, behind one small path type."""

import io
import json
import os
import re
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from distlnl.errors import ConfigError, DataError

PathLike = str | os.PathLike[str]


_S3_RETRIES = 11
"""The pauses double from 25 ms, so that these ride out an outage of about a minute."""


@cache
def _filesystem(root: str, endpoint: str | None, process: int) -> pafs.FileSystem:
    """One client for each bucket and process: a client inherited through fork fails at random."""
    try:
        if root.startswith("s3://"):
            return _s3(root.removeprefix("s3://"), endpoint)
        return pafs.FileSystem.from_uri(root)[0]
    except pa.ArrowException as error:
        raise DataError(f"{root}: {error}. Use a path, or an s3:// or gs:// URI.") from None


def _s3(bucket: str, endpoint: str | None) -> pafs.FileSystem:
    """A patient client, after an impatient one has shown that the bucket is there."""

    def client(retries: int) -> pafs.FileSystem:
        return pafs.S3FileSystem(
            endpoint_override=endpoint,
            region=region,
            connect_timeout=10,
            request_timeout=30,
            allow_delayed_open=True,
            retry_strategy=pafs.AwsDefaultS3RetryStrategy(retries),
        )

    retries = os.environ.get("DISTLNL_S3_RETRIES", str(_S3_RETRIES))
    if not retries.isdecimal() or not int(retries):
        raise ConfigError(f"DISTLNL_S3_RETRIES is {retries!r}. Set it to 1 or more.")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    try:
        region = region if endpoint else pafs.resolve_s3_region(bucket)
        if client(4).get_file_info(bucket).type == pafs.FileType.NotFound:
            raise DataError(f"There is no bucket s3://{bucket}. Check the name, or create it.")
    except OSError as error:
        # A key for one prefix may not ask about its bucket. A wrong key fails at the first file.
        if "ACCESS_DENIED" not in str(error):
            raise DataError(
                f"s3://{bucket} cannot be reached from {socket.gethostname()} ({error}). Check "
                "AWS_ENDPOINT_URL there, and run the command again once the storage answers."
            ) from None
    return client(int(retries))


@dataclass(frozen=True, slots=True)
class Location:
    """An absolute path or a URI. It holds no client, so it travels to workers without secrets."""

    uri: str

    @classmethod
    def of(cls, place: "PathLike | Location") -> "Location":
        if isinstance(place, Location):
            return place
        text = os.fspath(place).removeprefix("file://")
        if re.match(r"(s3|gs|gcs)://([^/]*[:@]|.*\?\w+=)", text):
            raise DataError(
                "A URI with keys or options in it would be stored with the run, so it is refused. "
                "Write s3://BUCKET/PATH, and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
                "AWS_ENDPOINT_URL on each node."
            )
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    def _resolve(self) -> tuple[pafs.FileSystem, str]:
        if self.is_local:
            return pafs.LocalFileSystem(), self.uri
        scheme, _, path = self.uri.partition("://")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _filesystem(f"{scheme}://{path.partition('/')[0]}", endpoint, os.getpid()), path

    def _info(self) -> pafs.FileInfo:
        filesystem, path = self._resolve()
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return bool(self._info().type != pafs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info().type == pafs.FileType.Directory)

    def size(self) -> int | None:
        """Bytes in the file, or None if there is no such file."""
        return self._info().size

    def stat(self) -> tuple[int, int]:
        """The size of a file that exists, and when it last changed, in nanoseconds."""
        info = self._info()
        return info.size, info.mtime_ns or 0

    def files(self) -> Iterator[tuple[str, int, int]]:
        """The relative path, size and time of change of each file at any depth in this folder."""
        filesystem, path = self._resolve()
        for info in filesystem.get_file_info(pafs.FileSelector(path, recursive=True)):
            if info.is_file:
                yield info.path[len(path) + 1 :], info.size, info.mtime_ns or 0

    def children(self) -> list["Location"]:
        """What lies directly in this folder, by name. Nothing if there is no such folder."""
        if not self.is_folder():
            return []
        filesystem, path = self._resolve()
        names = sorted(info.base_name for info in filesystem.get_file_info(pafs.FileSelector(path)))
        return [self / name for name in names]

    def open(self) -> pa.NativeFile:
        """The file, for random access. `read_at` may be called from several threads."""
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    def reader(self) -> BinaryIO:
        """The file, for small reads in order: exact on a disk, a megabyte ahead in a bucket."""
        if self.is_local:
            return io.FileIO(self.uri)
        return io.BufferedReader(self.open(), 2**20)

    def read_range(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes from `offset`, for one read of a file that is then let go."""
        if not self.is_local:
            with self.open() as file:
                return file.read_at(size, offset)
        descriptor = os.open(self.uri, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes | memoryview | pa.Buffer) -> None:
        """Store the file whole and durably, or not at all."""
        if self.is_local:
            with self.staged() as draft:
                draft.write_bytes(content)
            return
        filesystem, path = self._resolve()
        with filesystem.open_output_stream(path, compression=None) as file:
            file.write(content)

    def copy_from(self, source: "Location") -> None:
        """Become a file of the same storage that never changes, without moving its bytes."""
        if not self.is_local:
            filesystem, path = self._resolve()
            filesystem.copy_file(source._resolve()[1], path)
            return
        self.remove()
        with self.staged() as draft:
            try:
                draft.hardlink_to(source.uri)
            except OSError:
                shutil.copyfile(source.uri, draft)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A local path to write to, which becomes this file if the block ends without an error."""
        folder = Path(self.uri).parent if self.is_local else cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}.draft"
        try:
            yield draft
            if self.is_local:
                _sync(draft)
                draft.replace(self.uri)
                _sync(folder)
            else:
                self.write(draft.read_bytes())
        finally:
            draft.unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the file, or the folder with all it holds, if it exists."""
        filesystem, path = self._resolve()
        if not self.is_folder():
            if self.exists():
                filesystem.delete_file(path)
        elif self.is_local:
            shutil.rmtree(path)
        else:
            filesystem.delete_dir(path)

    def read_json(self) -> Any:
        # An object's size and its bytes are two requests, and it may be replaced between them.
        for _ in range(0 if self.is_local else 3):
            with suppress(ValueError):
                return json.loads(self.read())
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_folder() -> Path:
    """Where this machine keeps what can be computed again."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DISTLNL_CACHE") or home / "distlnl").absolute()


def parquet_bytes(table: pa.Table, **options: Any) -> pa.Buffer:
    """The table as a Parquet file with page checksums, in groups small enough to read alone."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", write_page_checksum=True, row_group_size=65536, **options
    )
    return sink.getvalue()


def read_parquet(
    place: Location, columns: list[str] | None = None, start: int = 0, stop: int | None = None
) -> pa.Table:
    """Rows `start` to `stop` of a Parquet file. Reads only the row groups that hold them."""
    try:
        with place.open() as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            stop = file.metadata.num_rows if stop is None else stop
            groups, first, seen = [], 0, 0
            for group in range(file.num_row_groups):
                end = seen + file.metadata.row_group(group).num_rows
                if end <= start:
                    first = end
                elif seen < stop:
                    groups.append(group)
                seen = end
            return file.read_row_groups(groups, columns).slice(start - first, stop - start)
    except (OSError, pa.ArrowException) as error:
        if "AWS Error" in str(error):
            raise
        raise DataError(f"{place} is missing or damaged ({error}). Restore it.") from None
