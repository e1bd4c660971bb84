"""What this machine can do."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_REUSING = {_TRIM_THRESHOLD: -1, _TOP_PAD: 64 << 20, _MMAP_THRESHOLD: 256 << 20}
_USUAL = {_TRIM_THRESHOLD: 64 << 20, _TOP_PAD: 128 << 10, _MMAP_THRESHOLD: 32 << 20}
"""glibc's `mallopt` settings: ours, and those that it reaches by itself."""
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_outermost = threading.Lock()


def release_memory() -> None:
    """Give the kernel what is free in the middle of the heap, after many passing tensors."""
    if _glibc is not None:
        _glibc.malloc_trim(0)


@contextmanager
def reused_memory() -> Iterator[None]:
    """Keep freed memory until the block ends.

    glibc gives large tensors back to the kernel, and each step then pays to have them cleared and
    mapped again: a tenth of its time on a CPU.
    """
    if _glibc is None or not _outermost.acquire(blocking=False):
        yield
        return
    for setting in _REUSING.items():
        _glibc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            _glibc.mallopt(*setting)
        release_memory()
        _outermost.release()


def cpu_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def core_pool() -> Iterator[ThreadPoolExecutor]:
    """A thread for each of torch's cores, in which torch uses one.

    For independent pieces of work that is faster than all cores on each piece: none waits.
    """
    import torch

    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, "core", torch.set_num_threads, (1,))
    # Between pieces of the caller's own, idle OpenMP threads would spin on the pool's cores.
    torch.set_num_threads(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def default_device() -> "torch.device":
    import torch

    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def has_bf16(device: "torch.device") -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is several times slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
