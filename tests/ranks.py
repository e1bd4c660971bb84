"""Runs a function on several real ranks without Ray, which starts far more slowly."""

import multiprocessing
import os
import pickle
import tempfile
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

from distlnl.collectives import Group

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch._dynamo", "distlnl.engine.worker"])


def _main(rank, size, folder, environment, function, arguments):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=size, rank=rank
    )
    result = function(Group(rank, size), *arguments)
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


def run_ranks(size, function, *arguments):
    """Each rank's exit code and result of `function(group, *arguments)`, each in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        shared = (size, folder, dict(os.environ), function, arguments)
        ranks = [_context.Process(target=_main, args=(rank, *shared)) for rank in range(size)]
        for process in ranks:
            process.start()
        while running := [process.sentinel for process in ranks if process.is_alive()]:
            wait(running)
            if any(process.exitcode for process in ranks):
                for process in ranks:
                    process.terminate()
        results = [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("[0-9]"))]
        return [process.exitcode for process in ranks], results


def on_ranks(size, function, *arguments):
    """Each rank's result. The function is at module level; one rank runs in this process."""
    if size == 1:
        return [function(Group(), *arguments)]
    codes, results = run_ranks(size, function, *arguments)
    assert codes == [0] * size
    return results
