"""The lease that keeps two jobs out of one run. A dead job's lease is no obstacle."""

import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distlnl.errors import RunError
from distlnl.storage import Location

LEASE, LOCK = "lease.json", ".lock"
_BEAT_SECONDS = 3


@contextmanager
def hold(root: Location) -> Iterator[str]:
    """Hold the folder for as long as the block lasts. Gives the name of this attempt."""
    attempt = uuid.uuid4().hex[:12]
    holder = {"attempt": attempt, "host": socket.gethostname(), "process": os.getpid()}
    with (_locked if root.is_local else _beating)(root, holder):
        try:
            yield attempt
        finally:
            with suppress(OSError, RunError):
                check(root, attempt)
                (root / LEASE).remove()


def check(root: Location, attempt: str) -> None:
    """Stop a worker that sees another folder than its job does, or whose job was replaced."""
    holder = _holder(root)
    if holder is None:
        raise RunError(
            f"The node {socket.gethostname()} does not see this job's files in {root}. Put the run "
            "on storage that all nodes share, such as s3:// or a network file system."
        )
    if holder["attempt"] != attempt:
        raise _taken(root)


def _holder(root: Location) -> dict[str, object] | None:
    try:
        return (root / LEASE).read_json()
    except (FileNotFoundError, ValueError):
        return None


def _taken(root: Location) -> RunError:
    holder = _holder(root)
    who = f" (process {holder['process']} on {holder['host']})" if holder else ""
    return RunError(f"Another job{who} is working in {root}. Wait for it, or choose another --out.")


@contextmanager
def _locked(root: Location, holder: dict[str, object]) -> Iterator[None]:
    """On a disk, a lock that the system frees when its process dies."""
    Path(root.uri).mkdir(parents=True, exist_ok=True)
    with Path(root.uri, LOCK).open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(root) from None
        (root / LEASE).write_json(holder)
        yield


@contextmanager
def _beating(root: Location, holder: dict[str, object]) -> Iterator[None]:
    """Object stores have no locks: a lease is alive while its file keeps changing."""
    if (before := _holder(root)) is not None:
        for _ in range(4):
            time.sleep(_BEAT_SECONDS)
            if _holder(root) not in (before, None):
                raise _taken(root)
    (root / LEASE).write_json(holder)
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError, RunError):
                check(root, str(holder["attempt"]))
                (root / LEASE).write_json({**holder, "beat": time.time()})

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
