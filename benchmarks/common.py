"""What the benchmarks share: timing two things in turn, and printing a table."""

import platform
import statistics
import time
from pathlib import Path

import torch

from distlnl.hardware import cpu_count, has_bf16


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    bf16 = "with" if has_bf16(torch.device("cpu")) else "no"
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{(names or [platform.machine()])[0]}, {cpu_count()} cores, {bf16} bf16{gpu}"


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def in_turn(ours, theirs, rounds, warm=True):
    """The median seconds of each, and each round's ratio theirs / ours, after one warm-up.

    A side that returns a float has timed itself.
    """

    def timed(side):
        started, own = time.perf_counter(), side()
        return own if isinstance(own, float) else time.perf_counter() - started

    pairs = [(timed(ours), timed(theirs)) for _ in range(rounds + warm)][warm:]
    return *map(statistics.median, zip(*pairs, strict=True)), [b / a for a, b in pairs]


def rates(images, timing):
    """The last three cells of a row of the speed table, as images a second."""
    *both, ratios = timing
    return *(f"{images / s:,.{int(images < 100 * s)}f}/s" for s in both), spread(ratios, 2)


def spread(ratios, digits=1):
    low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
    return f"{middle:.{digits}f}x" + f" ({low:.{digits}f} to {high:.{digits}f})" * (len(ratios) > 1)


def header(*names):
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
