"""Where `pack` writes its shards: on the cluster, if there is one."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distlnl.cluster.address import cluster_address, refuse_passing_folder
from distlnl.cluster.messages import Workers
from distlnl.data.parts import MapTasks
from distlnl.data.shards import Receipt, ShardTask
from distlnl.progress import Report
from distlnl.storage import Location


@contextmanager
def shard_tasks(dataset: Location, report: Report) -> Iterator[MapTasks | None]:
    """Ray tasks, or None to leave the work to threads of this process."""
    if cluster_address() is None:
        yield None
        return
    from distlnl.cluster.ranks import start_ray

    def map_tasks(
        function: Callable[[ShardTask], Receipt], tasks: list[ShardTask]
    ) -> Iterator[Receipt]:
        # A folder of the same name proves nothing: only a new file shows that storage is shared.
        token = tasks[0].receipt.parent / f"{uuid.uuid4().hex}.seen"
        token.write(b"")
        files = (s.file.uri for task in tasks for s in task.samples[:1] if s.file and not s.problem)
        examples = [Location(uri) for uri, _ in zip(files, range(8), strict=False)]
        return ray.map(function, tasks, [token, *(each for each in examples if each.exists())])

    refuse_passing_folder(dataset)
    with (
        tempfile.TemporaryDirectory() as logs,
        start_ray(Workers(1, 1), "cpu", Location.of(logs), report) as ray,
    ):
        yield map_tasks
