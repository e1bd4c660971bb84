"""Where a job's ranks run: in this process, or on Ray.

Ray's driver is a child process. So the caller never imports Ray, its environment stays as it was,
all of Ray's output lands in one log file, and whatever ends the caller ends the job.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from distlnl.cluster.address import cluster_address, refuse_passing_folder
from distlnl.cluster.messages import STOP, Item, Job, MapJob, Shape, SweepJob, Workers
from distlnl.collectives import Group
from distlnl.engine.link import Link
from distlnl.errors import ConfigError, RunError
from distlnl.hardware import cpu_count
from distlnl.progress import Event, Report
from distlnl.storage import Location


@dataclass
class InProcess:
    """One rank, with no start-up, where a debugger works."""

    gpu: bool
    report: Report

    def __str__(self) -> str:
        return "the GPU" if self.gpu else f"{cpu_count()} CPU cores"

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Rank 0's result of `function(group, link, *arguments)`."""
        stop = threading.Event()
        group = Group(device=torch.device("cuda", 0) if self.gpu else torch.device("cpu"))
        with _gentle_signals(stop.set, self.report):
            return function(group, Link(self.report, stop.is_set, threads=cpu_count()), *arguments)


class OnRay:
    """Ray starts at once, beside whatever the caller does before `run`."""

    def __init__(
        self, workers: Workers, device: str, address: str | None, root: Location, report: Report
    ) -> None:
        self._root, self._report, self._log = root, report, root / "ray.log"
        self._scratch = tempfile.TemporaryDirectory(prefix="distlnl-", ignore_cleanup_errors=True)
        self._log_file = Path(self._log.uri if root.is_local else f"{self._scratch.name}/ray.log")
        self._line, theirs = multiprocessing.Pipe()
        package = str(Path(__file__).parents[2])
        paths = [os.environ.get("PYTHONPATH"), None if package.endswith("-packages") else package]
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "distlnl.cluster.driver", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
                # Ctrl-C must reach only the caller, who asks the workers for a commit.
                start_new_session=True,
            )
        theirs.close()
        self._line.send((workers, device, address))

    @cached_property
    def shape(self) -> Shape:
        return self._answer()

    @property
    def gpu(self) -> bool:
        return self.shape.gpu

    def __str__(self) -> str:
        return str(self.shape)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Rank 0's result of `function(group, link, *arguments)`."""
        return self._await(Job.of(self.shape, self._root.uri, function, arguments))

    def sweep(self, attempt: str, trials: int) -> None:
        """Take the sweep that lies in the root folder to so many trials."""
        self._await(SweepJob(self.shape, self._root.uri, attempt, trials))

    def map(
        self, function: Callable[[Any], Any], tasks: list[Any], files: list[Location]
    ) -> Iterator[Any]:
        """Like the built-in `map`, as Ray tasks on the nodes that see these files."""
        _ = self.shape  # The driver's first answer.
        pickled = [pickle.dumps(task) for task in tasks]
        self._line.send(MapJob(pickle.dumps(function), pickled, tuple(map(str, files))))
        while isinstance(answer := self._answer(), Item):
            yield answer.value

    def _await(self, job: Job | SweepJob) -> Any:
        self._line.send(job)
        with _gentle_signals(lambda: self._line.send(STOP), self._report):
            return self._answer()

    def _answer(self) -> Any:
        while True:
            try:
                message = self._line.recv()
            except (EOFError, ConnectionError):
                raise RunError(f"Ray stopped unexpectedly. See {self._log}.") from None
            if isinstance(message, Exception):
                raise message
            if not isinstance(message, Event):
                return message
            self._report(message)

    def close(self) -> None:
        self._line.close()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
        if not self._log.is_local:
            with suppress(OSError):
                self._log.write(self._log_file.read_bytes())
        self._scratch.cleanup()


@contextmanager
def start_ranks(
    workers: Workers, device: str, root: Location, report: Report
) -> Iterator[InProcess | OnRay]:
    """Ranks on the cluster that the environment names, else on this machine."""
    if cluster_address() is None:
        gpus = _local_gpus(workers, device)
        most = min(workers.most or gpus, gpus) if gpus else workers.most or 1
        if most == 1:
            yield InProcess(gpus > 0, report)
            return
        workers = Workers(most, most)
    with start_ray(workers, device, root, report) as ranks:
        yield ranks


@contextmanager
def start_ray(workers: Workers, device: str, root: Location, report: Report) -> Iterator[OnRay]:
    """Join the cluster that the environment names, else start a private Ray."""
    address = cluster_address()
    if address is None:
        device = "cuda" if _local_gpus(workers, device) else "cpu"
    refuse_passing_folder(root)
    ranks = OnRay(workers, device, address, root, report)
    try:
        yield ranks
    finally:
        ranks.close()


def _local_gpus(workers: Workers, device: str) -> int:
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if gpus < (workers.least or 1) and (gpus or device == "cuda"):
        raise ConfigError(
            f"{workers.least or 1} workers need a GPU each, and this machine has {gpus}. "
            "Lower --workers, or set device=cpu."
        )
    return gpus


@contextmanager
def _gentle_signals(stop: Callable[[], None], report: Report) -> Iterator[None]:
    """Turn the first Ctrl-C or SIGTERM into a request to commit and stop."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask(*_: object) -> None:
        restore()
        stop()
        report(Event("Stopping after a commit. Press Ctrl-C again to stop at once."))

    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()
