"""A job's ranks as Ray Train workers."""

import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from distlnl.cluster.messages import Job
from distlnl.collectives import Group
from distlnl.engine.link import Link
from distlnl.errors import DistlnlError, RunError, StoppedError
from distlnl.progress import Event, Report, silent

RESTARTS = 3
_STEADY_SECONDS = 1200
"""A job that has run this long has earned its restarts back."""
_TIMEOUT = timedelta(hours=6)
"""One rank may embed for hours while another has its share cached. Ray notices dead ranks."""


@ray.remote(num_cpus=0)
class _Mailbox:
    """Carries progress and errors from the workers, and a request to stop to them."""

    def __init__(self) -> None:
        self._letters: list[Event | Exception] = []
        self._stop = False

    def post(self, letter: Event | Exception) -> None:
        self._letters.append(letter)

    def stopping(self) -> bool:
        return self._stop

    def empty(self, stop: bool) -> list[Event | Exception]:
        self._stop, letters, self._letters = stop, self._letters, []
        return letters


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _FileRendezvous(TorchConfig):
    """Leaves the process group to the workers: torch's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def _work(setup: dict[str, Any]) -> Any:
    job, mailbox, context = setup["job"], setup["mailbox"], ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(job.shape.cpus)
    if setup["rendezvous"]:
        backend = "nccl" if job.shape.gpu else "gloo"
        torch.distributed.init_process_group(backend, setup["rendezvous"], _TIMEOUT, size, rank)
    group = Group(
        rank, size, ray.train.torch.get_device() if job.shape.gpu else torch.device("cpu")
    )
    report = mailbox.post.remote if rank == 0 else silent
    link = Link(report, lambda: ray.get(mailbox.stopping.remote()), threads=job.shape.cpus)
    function, arguments = pickle.loads(job.payload)
    try:
        result = function(group, link, *arguments)
        link.stopping()  # A call that returns proves that the progress sent before it has arrived.
        return result
    except (DistlnlError, StoppedError, OSError) as error:
        ray.get(mailbox.post.remote(error))
        raise


def _fit(job: Job, mailbox: Any, private: Path | None) -> Any:
    name, shape = f"job-{uuid.uuid4().hex[:12]}", job.shape
    workers: Any = shape.most if shape.least == shape.most else (shape.least, shape.most)
    trainer: Any = TorchTrainer(
        _work,
        train_loop_config={
            "job": job,
            "mailbox": mailbox,
            "rendezvous": private and f"file://{private}/{name}.store",
        },
        torch_config=(_FileRendezvous if private else TorchConfig)(
            timeout_s=int(_TIMEOUT.total_seconds())
        ),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers,
            use_gpu=shape.gpu,
            resources_per_worker={"CPU": shape.cpus},
        ),
        # Commits are ours, so Ray's own folder holds nothing that anyone reads again.
        run_config=ray.train.RunConfig(name=name, storage_path=str(private or f"{job.folder}/ray")),
    )
    return trainer.fit().return_value


def run_job(job: Job, report: Report, stop: threading.Event, private: Path | None) -> Any:
    """Run the job, and again from its last commit if a worker or node is lost.

    Ray would retry every failure. Here, an error that a retry cannot cure ends the job at once.
    """
    mailbox: Any = _Mailbox.remote()  # type: ignore[attr-defined]
    pool, restarts = ThreadPoolExecutor(1), 0
    while True:
        fitting, started = pool.submit(_fit, job, mailbox, private), time.monotonic()
        _relay(mailbox, lambda: bool(wait([fitting], 0.2).done), report, stop)  # noqa: B023
        try:
            return fitting.result()
        except ray.train.TrainingFailedError as error:
            traceback.print_exception(error)
            restarts = 1 if time.monotonic() - started > _STEADY_SECONDS else restarts + 1
            if stop.is_set():
                raise StoppedError from None
            if restarts > RESTARTS:
                cause = str(error).strip().rpartition("\n")[2]
                raise RunError(
                    f"The workers failed {restarts} times in a row, last with: {cause} See "
                    f"{job.folder}/ray.log. The same command resumes from the last commit."
                ) from None
            report(Event("A worker was lost. Starting again from the last commit."))


def _relay(mailbox: Any, ended: Callable[[], bool], report: Report, stop: threading.Event) -> None:
    """Pass the workers' progress on until they end; raise the first error that they post."""
    over = False
    while not over:
        over = ended()
        for letter in ray.get(mailbox.empty.remote(stop.is_set())):
            if isinstance(letter, Exception):
                raise letter
            report(letter)
