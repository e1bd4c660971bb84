"""Before the long work starts: what a job will need, and whether the machines have it."""

import shutil
import socket
import time
from dataclasses import dataclass

import psutil
import torch
from torch import nn

from distlnl.engine.workspace import RankWorkspace
from distlnl.errors import RunError
from distlnl.storage import cache_folder

_INDEX_BYTES = 120
"""For each row: where it lies, its labels and flags, and its place in the plan."""
_JUDGE_BYTES = 700
"""For each row: its neighbours, their weights and their ids."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """Bytes are what the job cannot do without, so that nothing which fits is refused."""

    memory: int
    """Of the host, for each worker."""
    gpu_memory: int
    run_disk: int
    cache_disk: int
    seconds: float

    def __str__(self) -> str:
        gpu = f" and {_size(self.gpu_memory)} on its GPU" if self.gpu_memory else ""
        spans = [(86400, "days"), (3600, "hours"), (60, "minutes")]
        wait = next(
            (f"{self.seconds / s:.0f} {unit}" for s, unit in spans if self.seconds >= 2 * s),
            "2 minutes or less",
        )
        return (
            f"Estimate: {_size(self.memory)} of memory for each worker{gpu}, "
            f"{_size(self.run_disk + self.cache_disk)} of disk, {wait}."
        )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def estimate(work: RankWorkspace, embeds: int) -> Estimate:
    """For a rank that has `embeds` images left to embed."""
    config, method, ranks = work.config, work.config.chosen, work.group.size
    frozen, rows = bool(config.model.frozen), -(-work.total // ranks)
    weights = sum(p.nbytes for p in work.network.parameters())
    label_row = sum(column.nbytes for column in work.codec.certain(torch.zeros(1).long()).values())
    table, feature = label_row * method.tables, 2 * work.network.head.in_features
    seconds, activations = _try_out(work) if embeds or not frozen else (0, 0)

    # The table is held at home, borrowed for the epoch, and copied for a commit.
    memory = rows * (_INDEX_BYTES + 3 * table)
    if frozen or method.judges:
        memory += rows * (2 * feature + method.judges * _JUDGE_BYTES)
    lanes = -(-work.batch_size // ranks)
    training = weights if frozen else 4 * weights + int(activations * lanes * method.passes / 2)
    visits = 0 if frozen else rows * (config.epochs or 0) * 3 * method.passes
    return Estimate(
        memory=memory + (weights if work.compute.on_gpu else training),
        gpu_memory=training if work.compute.on_gpu else 0,
        run_disk=2 * work.total * table + weights * (2 if frozen else 7),
        cache_disk=embeds * ranks * feature,
        seconds=seconds * (embeds + visits),
    )


def _try_out(work: RankWorkspace) -> tuple[float, int]:
    """The seconds that the encoder takes for a picture, and the bytes of its layers' outputs."""
    size, compute, encoder = (
        work.record.preprocessing.size,
        work.compute,
        work.network.encoder.eval(),
    )
    count = min(work.inference.batch_size, work.total)
    batch = torch.zeros(count, size, size, 3, device=compute.device).permute(0, 3, 1, 2)
    sizes: list[int] = []
    layers = [part for part in encoder.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
    hooks = [
        layer.register_forward_hook(lambda _, __, out: sizes.append(out.nbytes)) for layer in layers
    ]
    with torch.no_grad(), compute.autocast():
        encoder(batch if compute.on_gpu else batch[:1])
        for hook in hooks:
            hook.remove()
        batch.sum().item()
        started = time.perf_counter()
        encoder(batch)
        batch.sum().item()
    return (time.perf_counter() - started) / count, 2 * sum(sizes) // (
        count if compute.on_gpu else 1
    )


def refuse_excess(work: RankWorkspace, needs: Estimate) -> None:
    """Collective."""
    hosts, compute = work.group.collect(socket.gethostname()), work.compute
    here = hosts.count(socket.gethostname())
    smaller = "Use more machines, a smaller batch_size or data.image_size, or a smaller model."
    limits = [("memory", needs.memory * here, psutil.virtual_memory().total, smaller)]
    if compute.on_gpu:
        limits.append(
            ("GPU memory", needs.gpu_memory, torch.cuda.mem_get_info(compute.device)[1], smaller)
        )
    if work.run.root.is_local:
        replaced = (
            sum(size for _, size, _ in work.run.commits.files()) if work.run.commits.exists() else 0
        )
        free = shutil.disk_usage(work.run.root.uri).free + replaced
        limits.append((f"disk in {work.run.root}", needs.run_disk, free, "Choose another --out."))
    cache = next(folder for folder in (cache_folder(), *cache_folder().parents) if folder.exists())
    share = needs.cache_disk * here // len(hosts)
    limits.append(
        (
            f"disk in {cache}",
            share,
            shutil.disk_usage(cache).free,
            "Set DISTLNL_CACHE to a larger disk.",
        )
    )
    for what, needed, there, remedy in limits:
        if needed > there:
            raise RunError(
                f"This job needs {_size(needed)} of {what}, and there is {_size(there)}. {remedy}"
            )
