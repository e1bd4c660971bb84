"""A job's ranks as Ray Train workers."""

import pickle
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from distlnl.cluster import connect
from distlnl.cluster.messages import RESTARTS, Job
from distlnl.engine.link import Link
from distlnl.errors import DistlnlError, RunError, StoppedError
from distlnl.progress import Event, Report

Letter = Event | Exception | dict[str, Any]
"""Progress, an error, or the metrics of an epoch."""

_STEADY_SECONDS = 1200
"""A job that has run this long has earned its restarts back."""
_TIMEOUT_SECONDS = 6 * 3600
"""One rank may embed for hours while another has its share cached. Ray notices dead ranks."""


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RESTARTS)
class _Mailbox:
    """Carries progress and errors from the workers, and a request to stop to them."""

    def __init__(self) -> None:
        self._letters: list[Letter] = []
        self._stop = False

    def post(self, letter: Letter) -> None:
        self._letters.append(letter)

    def stopping(self) -> bool:
        return self._stop

    def empty(self, stop: bool) -> list[Letter]:
        self._stop, letters, self._letters = stop, self._letters, []
        return letters


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _FileRendezvous(BackendConfig):
    """Leaves the process group to the workers: torch's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def _trainer(private: bool) -> Callable[..., Any]:
    """`TorchTrainer` has the driver and Ray's controller import torch, one after the other."""
    if private:
        return partial(DataParallelTrainer, backend_config=_FileRendezvous())
    from ray.train.torch import TorchTrainer

    from distlnl.cluster.rendezvous import ClusterRendezvous

    return partial(TorchTrainer, torch_config=ClusterRendezvous(timeout_s=_TIMEOUT_SECONDS))


def _work(setup: dict[str, Any]) -> Any:
    import torch
    from ray.train.torch import get_device

    from distlnl.collectives import Group

    job, mailbox, context = setup["job"], setup["mailbox"], ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(job.shape.cpus)
    group = Group(rank, size, get_device() if job.shape.gpu else torch.device("cpu"))
    if job.shape.gpu:
        torch.cuda.set_device(group.device)
    if setup["rendezvous"]:
        backend, timeout = "nccl" if job.shape.gpu else "gloo", timedelta(seconds=_TIMEOUT_SECONDS)
        torch.distributed.init_process_group(backend, setup["rendezvous"], timeout, size, rank)
    post = mailbox.post.remote if rank == 0 else lambda letter: None
    link = Link(post, lambda: ray.get(mailbox.stopping.remote()), post, threads=job.shape.cpus)
    function, arguments = pickle.loads(job.payload)
    try:
        result = function(group, link, *arguments)
        link.stopping()  # A call that returns proves that the progress sent before it has arrived.
        return result
    except (DistlnlError, StoppedError, OSError) as error:
        ray.get(mailbox.post.remote(error))
        raise


def _fit(job: Job, mailbox: Any, private: Path | None, scratch: str) -> Any:
    name, shape = f"job-{uuid.uuid4().hex[:12]}", job.shape
    workers: Any = shape.most if shape.least == shape.most else (shape.least, shape.most)
    trainer = _trainer(private is not None)(
        _work,
        train_loop_config={
            "job": job,
            "mailbox": mailbox,
            "rendezvous": private and f"file://{private}/{name}.store",
        },
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers,
            use_gpu=shape.gpu,
            resources_per_worker={"CPU": shape.cpus},
        ),
        # Commits are ours, so Ray's own folder holds nothing that anyone reads again.
        run_config=ray.train.RunConfig(name=name, storage_path=scratch),
    )
    return trainer.fit().return_value


def run_job(
    job: Job,
    report: Report,
    stop: threading.Event,
    private: Path | None,
    epoch_done: Callable[[dict[str, Any]], None] = lambda metrics: None,
) -> Any:
    """Run the job, and again from its last commit if a worker or node is lost.

    Ray would retry every failure. Here, an error that a retry cannot cure ends the job at once.
    """
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    mailbox: Any = _Mailbox.options(label_selector=here).remote()  # type: ignore[attr-defined]
    pool, restarts = ThreadPoolExecutor(1), 0
    connect.mention_wait(job.shape, report)
    with tempfile.TemporaryDirectory(dir=private, ignore_cleanup_errors=True) as scratch:
        while True:
            fitting, started = pool.submit(_fit, job, mailbox, private, scratch), time.monotonic()
            for letter in _letters(mailbox, fitting, job, report, stop):
                if isinstance(letter, Exception):
                    # Ray frees the workers' resources when it has seen them fail.
                    wait([fitting], 20)
                    raise letter
                report(letter) if isinstance(letter, Event) else epoch_done(letter)
            try:
                return fitting.result()
            except (ray.train.TrainingFailedError, ray.exceptions.RayActorError) as error:
                traceback.print_exception(error)
                cause = str(error).strip().rpartition("\n")[2]
            restarts = 1 if time.monotonic() - started > _STEADY_SECONDS else restarts + 1
            if stop.is_set():
                raise StoppedError
            if restarts > RESTARTS:
                raise RunError(
                    f"The workers failed {restarts} times in a row, last with: {cause} See "
                    f"{job.folder}/ray.log. The same command resumes from the last commit."
                )
            report(Event("A worker was lost. Starting again from the last commit."))


def _letters(
    mailbox: Any, fitting: Future[Any], job: Job, report: Report, stop: threading.Event
) -> Iterator[Letter]:
    """What the workers post, until they end."""
    over, looked = False, time.monotonic()
    while not over:
        over = bool(wait([fitting], 0.5).done)
        yield from ray.get(mailbox.empty.remote(stop.is_set()))
        if not over and time.monotonic() - looked > 5:
            connect.await_nodes(job.shape, report, stop)
            looked = time.monotonic()
