"""Joining a cluster, or starting a private Ray that speaks only on loopback."""

import os
import secrets
import socket
from pathlib import Path

from distlnl.cluster.messages import Shape, Workers
from distlnl.errors import ConfigError, RunError
from distlnl.hardware import cpu_count

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
}


def join(address: str) -> None:
    os.environ.update({**_SETTINGS, **os.environ})
    import ray

    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise RunError(f"The Ray cluster at {address} cannot be joined: {error}") from None


def start_private(workers: int, scratch: Path, *, dashboard: bool = False) -> None:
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
            include_dashboard=dashboard,
            dashboard_port=port,
            object_store_memory=100 << 20,
            runtime_env={"env_vars": {"HOME": home}},
        )
    finally:
        os.environ["HOME"] = home


def fit(workers: Workers, device: str) -> Shape:
    """The workers that the cluster can hold: one for each GPU, or else for each node."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpu = device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes))
    hosts = [
        (int(node.get("CPU", 0)), int(node.get("GPU" if gpu else "CPU", 0)))
        for node in nodes
        if node.get("CPU") and (node.get("GPU") or not gpu)
    ]

    def room(cpus: int) -> int:
        return sum(min(cores // cpus, places) for cores, places in hosts)

    least = workers.least or max(1, room(1) if gpu else len(hosts))
    most = workers.most or least
    if room(1) < least:
        raise ConfigError(
            f"{least} workers need a {'GPU and a core' if gpu else 'core'} each, and the cluster "
            f"has room for {room(1)}. Lower --workers or add nodes; on a cluster that scales "
            "itself, use --workers MIN:MAX."
        )
    sizes = range(max(cores for cores, _ in hosts), 0, -1)
    return Shape(least, most, gpu, next(cpus for cpus in sizes if room(cpus) >= min(most, room(1))))
