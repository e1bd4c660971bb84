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
_RACE_SECONDS = 1


class TakenError(RunError):
    """Another job holds the folder."""


@contextmanager
def hold(root: Location) -> Iterator[str]:
    """Hold the folder for as long as the block lasts. Gives the name of this attempt."""
    attempt = uuid.uuid4().hex[:12]
    holder = {"attempt": attempt, "host": socket.gethostname(), "process": os.getpid()}
    with (_locked if root.is_local else _beating)(root, holder):
        yield attempt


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


def _release(root: Location, holder: dict[str, object]) -> None:
    with suppress(OSError, RunError):
        check(root, str(holder["attempt"]))
        (root / LEASE).remove()


def _taken(root: Location) -> TakenError:
    holder = _holder(root)
    who = f" (process {holder['process']} on {holder['host']})" if holder else ""
    return TakenError(
        f"Another job{who} is working in {root}. Wait for it, or choose another --out."
    )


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
        try:
            yield
        finally:
            _release(root, holder)


@contextmanager
def _beating(root: Location, holder: dict[str, object]) -> Iterator[None]:
    """Object stores have no locks: a lease is alive while its file keeps changing."""
    if (before := _holder(root)) is not None:
        for _ in range(4):
            time.sleep(_BEAT_SECONDS)
            if (now := _holder(root)) is None:
                break
            if now != before:
                raise _taken(root)
    (root / LEASE).write_json(holder)
    # Of two jobs that both found the place free, the later write stands. If it comes even later
    # than this, the other job stops at its next `check`, before it commits anything.
    time.sleep(_RACE_SECONDS)
    check(root, str(holder["attempt"]))
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(OSError, RunError):
                check(root, str(holder["attempt"]))
                (root / LEASE).write_json({**holder, "beat": time.time()})

        _release(root, holder)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        # Storage that has gone away must not hold up the error that says so.
        heart.join(_BEAT_SECONDS)
