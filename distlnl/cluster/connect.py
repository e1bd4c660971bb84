"""Joining a cluster, or starting a private Ray that speaks only on loopback."""

import os
import secrets
import socket
import threading
import time
from pathlib import Path

from distlnl.cluster.messages import Shape, Workers
from distlnl.errors import ConfigError, RunError, StoppedError
from distlnl.hardware import cpu_count
from distlnl.progress import Event, Report

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
}
_NODE_PATIENCE_SECONDS = 900


def join(address: str) -> None:
    os.environ.update({**_SETTINGS, **os.environ})
    import ray

    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise RunError(f"The Ray cluster at {address} cannot be joined: {error}") from None


def start_private(workers: int, scratch: Path) -> None:
    """Start Ray for this job alone. Ray reads these settings on import, so none may come before."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        _SETTINGS,
        # On Linux too, this means: bind to loopback, and do not route to find one's own address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_API_SERVER_ADDRESS=f"http://127.0.0.1:{port}",
        RAY_TMPDIR=str(scratch),
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_worker_niceness="0",
        # glibc would keep a heap for each of Ray's threads, and never give their ends back.
        MALLOC_ARENA_MAX="1",
        # Nobody reads these, and they take their time from the workers' cores.
        RAY_enable_metrics_collection="0",
        RAY_task_events_report_interval_ms="0",
    )
    import ray

    # Without this file in its home folder, Ray's head asks the cloud metadata addresses.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ["HOME"] = str(scratch)
    try:
        ray.init(
            address="local",
            num_cpus=max(cpu_count(), workers),
            include_dashboard=False,
            dashboard_port=port,
            object_store_memory=100 << 20,
            runtime_env={"env_vars": {"HOME": home}},
        )
    finally:
        os.environ["HOME"] = home


def _hosts(gpu: bool) -> list[tuple[int, int]]:
    """The cores of each living node, and the most workers that it can take."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    hosts = [(int(n.get("CPU", 0)), int(n.get("GPU" if gpu else "CPU", 0))) for n in nodes]
    return [host for host in hosts if all(host)]


def room(gpu: bool, cpus: int = 1) -> int:
    """The workers with so many cores that the cluster can hold."""
    return sum(min(cores // cpus, places) for cores, places in _hosts(gpu))


def fit(workers: Workers, device: str) -> Shape:
    """The workers that the cluster can hold: one for each GPU, or else for each node."""
    gpu = device == "cuda" or (device == "auto" and bool(_hosts(True)))
    hosts, places = _hosts(gpu), room(gpu)
    least = workers.least or max(1, places if gpu else len(hosts))
    most = workers.most or least
    if places < least:
        raise ConfigError(
            f"{least} workers need a {'GPU and a core' if gpu else 'core'} each, and the cluster "
            f"has room for {places}. Lower --workers or add nodes; on a cluster that scales "
            "itself, use --workers MIN:MAX."
        )
    sizes = range(max(cores for cores, _ in hosts), 0, -1)
    return Shape(least, most, gpu, next(n for n in sizes if room(gpu, n) >= min(most, places)))


def mention_wait(shape: Shape, report: Report) -> None:
    """Ray queues a job behind others without a word."""
    import ray

    free = ray.available_resources()
    cores, gpus = free.get("CPU", 0), free.get("GPU", 0)
    if cores < shape.least * shape.cpus or gpus < shape.least * shape.gpu:
        report(Event(f"Only {cores:g} cores and {gpus:g} GPUs are free. Waiting for other jobs."))


def await_nodes(shape: Shape, report: Report, stop: threading.Event) -> None:
    """After a node was lost, give the cluster time to replace it. Ray would wait for ever."""
    deadline, told = time.monotonic() + _NODE_PATIENCE_SECONDS, False
    while (places := room(shape.gpu, shape.cpus)) < shape.least:
        lack = f"The cluster has room for {places} of {shape.least} workers"
        if time.monotonic() > deadline:
            raise RunError(f"{lack}. Add nodes or lower --workers, and run the command again.")
        if not told:
            told = True
            report(
                Event(f"{lack}. Waiting up to {_NODE_PATIENCE_SECONDS // 60} minutes for nodes.")
            )
        if stop.wait(2):
            raise StoppedError
