"""DDP's gradient sum through shared memory, for CPU ranks on one machine.

Gloo sends gradients over TCP even there, and its threads take their time from the ranks' own cores.
"""

import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed import GradBucket

from distlnl.collectives import Group

_SLOT = 1 << 20
"""Values that a rank offers at a time."""


class SharedSum:
    def __init__(self, group: Group, memory: Tensor, lines: list[Connection]) -> None:
        """`memory` [ranks + 1, _SLOT] has a row for each rank, and one for the result."""
        self._group, self._memory, self._lines = group, memory, lines

    @classmethod
    def among(cls, group: Group) -> "SharedSum | None":
        """None unless all ranks reach one Unix socket, which proves one machine. Collective."""
        count, folder = (group.size + 1) * _SLOT, None
        lines: list[Connection] = []
        with ExitStack() as stack:
            if group.rank == 0:
                with suppress(OSError):
                    # The path of a socket must be short.
                    place = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
                    Path(place, "memory").write_bytes(bytes(4 * count))
                    door = stack.enter_context(Listener(f"{place}/door", "AF_UNIX", group.size))
                    folder = place
            if (folder := group.share(folder)) is None:
                return None
            if group.rank:
                with suppress(OSError):
                    lines = [Client(f"{folder}/door", "AF_UNIX")]
            if not all(group.collect(bool(lines))[1:]):
                return None
            lines = lines or [door.accept() for _ in range(1, group.size)]
            memory = torch.from_file(f"{folder}/memory", True, count, dtype=torch.float32)
            group.barrier()
        return cls(group, memory.view(-1, _SLOT), lines)

    def average(self, values: Tensor) -> None:
        """Replace float32 values [M] by their mean over the ranks. Each rank adds up a part."""
        for piece in values.split(_SLOT):
            memory, part = self._memory[:, : len(piece)], self._group.home(len(piece))
            torch.div(piece, self._group.size, out=memory[self._group.rank])
            self._meet()
            first, second, *others, total = memory[:, part.start : part.stop]
            torch.add(first, second, out=total)
            for other in others:
                total += other
            self._meet()
            piece.copy_(memory[-1])

    def _meet(self) -> None:
        """Rank 0 hears from all the others, and then answers them."""
        turns = Connection.recv_bytes, lambda line: line.send_bytes(b".")
        try:
            for turn in reversed(turns) if self._group.rank else turns:
                for line in self._lines:
                    turn(line)
        except (EOFError, OSError):
            raise RuntimeError("Another worker has gone.") from None


def average_bucket(shared: SharedSum, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """DDP's communication hook."""
    shared.average(bucket.buffer())
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done
