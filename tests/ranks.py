"""Runs a function on several real ranks without Ray, which starts far more slowly."""

import multiprocessing
import os
import pickle
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from distlnl.collectives import Group

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch.distributed", "torch._dynamo", "pyarrow"])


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


def on_ranks(size, function, *arguments):
    """Each rank's result of `function(group, *arguments)`. The function is at module level."""
    if size == 1:
        return [function(Group(), *arguments)]
    with tempfile.TemporaryDirectory() as folder:
        shared = (size, folder, dict(os.environ), function, arguments)
        ranks = [_context.Process(target=_main, args=(rank, *shared)) for rank in range(size)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        assert [process.exitcode for process in ranks] == [0] * size
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(size)]
