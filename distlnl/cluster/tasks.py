"""Independent pieces of work as Ray tasks, on the nodes that see their files."""

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

import ray

from distlnl.cluster.messages import RESTARTS, Item, MapJob
from distlnl.errors import DistlnlError, RunError
from distlnl.progress import Event
from distlnl.storage import Location

_NODE = "ray.io/node-id"


@ray.remote(num_cpus=0)
def _sees(files: tuple[str, ...]) -> bool:
    try:
        return all(Location(uri).exists() for uri in files)
    except (DistlnlError, OSError):
        return False


@ray.remote(num_cpus=1, max_retries=RESTARTS)
def _call(function: bytes, task: bytes) -> Any:
    try:
        return pickle.loads(function)(pickle.loads(task))
    except (DistlnlError, OSError) as error:
        return error


def run_tasks(job: MapJob, send: Callable[[Item | Event], None]) -> None:
    """Send the results in order. A node that lacks the source would call every image missing."""
    nodes = {
        node["NodeID"]: int(node["Resources"]["CPU"])
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU", 0) >= 1
    }
    seen = ray.get(
        [_sees.options(label_selector={_NODE: each}).remote(job.files) for each in nodes]
    )
    able = [node for node, sees in zip(nodes, seen, strict=True) if sees]
    if not able:
        raise RunError(
            f"No node with a CPU sees all of {', '.join(job.files)}. Put them on storage that the "
            "nodes share, or run the command outside the cluster."
        )
    left_out = "" if len(able) == len(nodes) else ": the others do not see the files"
    send(Event(f"Running Ray tasks on {len(able)} of {len(nodes)} nodes{left_out}."))
    call = _call.options(label_selector={_NODE: f"in({','.join(able)})"})
    ahead, started = 4 * sum(nodes[node] for node in able), deque[Any]()
    for number, task in enumerate(job.tasks, 1):
        started.append(call.remote(job.function, task))
        while len(started) > (ahead if number < len(job.tasks) else 0):
            result = ray.get(started.popleft())
            if isinstance(result, Exception):
                raise result
            send(Item(result))
