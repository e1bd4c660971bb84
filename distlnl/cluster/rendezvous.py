"""How the ranks on a cluster find each other: Ray Train's own way, on Ray's network interface."""

import os
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from ray.train.torch.config import _TorchBackend


def _use_ray_interface() -> None:
    """Gloo would take the address of the host name, which is often a loopback one."""
    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


class _ClusterBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_use_ray_interface)
        super().on_start(worker_group, backend_config)


@dataclass
class ClusterRendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _ClusterBackend
