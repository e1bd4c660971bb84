"""The one inference pass, for features, scores, predictions and verdicts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from distlnl.data.augment import Finisher, Preprocessing
from distlnl.data.samples import Samples
from distlnl.data.stream import Pictures, Stream, ahead
from distlnl.hardware import core_pool, has_bf16, reused_memory
from distlnl.models.network import Network
from distlnl.models.shortcuts import skip_unread_tokens, speed_up_convolutions

Module = TypeVar("Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class Compute:
    """Where and how a rank computes."""

    device: torch.device
    dtype: torch.dtype
    threads: int

    @classmethod
    def on(cls, device: torch.device, precision: str, threads: int) -> "Compute":
        if precision == "auto":
            half = "float16" if device.type == "cuda" else "float32"
            precision = "bfloat16" if has_bf16(device) else half
        return cls(device, getattr(torch, precision), threads)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, mixed)

    def place(self, network: Network) -> Network:
        """Move a network here, and give its encoder the fastest form for this hardware."""
        skip_unread_tokens(network.encoder)
        if not self.on_gpu and self.dtype == torch.float32:
            speed_up_convolutions(network.encoder)
        return self.move(network)

    def move(self, module: Module) -> Module:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Inference:
    """Runs a network over pictures in order. Rows with no readable image come out as NaN."""

    network: Network
    shape: Preprocessing
    compute: Compute

    @cached_property
    def stream(self) -> Stream:
        return Stream(self.shape, self.compute.threads, pinned=self.compute.on_gpu)

    @cached_property
    def _finish(self) -> Finisher:
        return Finisher(self.shape, self.compute.device)

    @property
    def batch_size(self) -> int:
        """Enough to fill a GPU; on a CPU, few enough that activations stay in its cache."""
        pixels = 256 * 224**2 if self.compute.on_gpu else 4 * 224**2
        return max(1, min(pixels // self.shape.size**2, 2048 if self.compute.on_gpu else 128))

    def encode(self, batches: Iterable[Pictures]) -> Iterator[Tensor]:
        """Features [B, D] in float32, on the device."""
        self.network.eval()
        if self.compute.on_gpu:
            yield from map(self._encode, batches)
            return
        depth = 2 * torch.get_num_threads()
        with reused_memory(), core_pool() as pool:
            for encoding in ahead(lambda each: pool.submit(self._encode, each), batches, depth):
                yield encoding.result()

    def _encode(self, batch: Pictures) -> Tensor:
        pixels, sound = (t.to(self.compute.device, non_blocking=True) for t in batch)
        with torch.no_grad(), self.compute.autocast():
            features = self.network.encode(self._finish(pixels[:, 0])).float()
        return features.masked_fill(~sound.view(-1, *[1] * (features.ndim - 1)), torch.nan)

    def features(self, samples: Samples, rows: slice = slice(None)) -> Iterator[Tensor]:
        """Features [B, D] of a rank's rows: from memory where they or their pictures are kept."""
        size, kept = self.batch_size, samples.resident
        if kept is None:
            return self.encode(samples.pictures(self.stream, size, rows))
        if kept.is_floating_point():
            return (part.to(self.compute.device).float() for part in kept[rows].split(4096))
        parts = zip(kept[rows].split(size), samples.sound[rows].split(size), strict=True)
        return self.encode(
            Pictures(pixels[:, None], sound) for pixels, sound in parts if len(sound)
        )

    def logits(
        self, features: Iterable[Tensor], advance: Callable[[int], None] | None = None
    ) -> Iterator[tuple[slice, Tensor]]:
        """Logits [B, C] on the device, each batch with its place among all."""
        done = 0
        for part in features:
            with torch.no_grad():
                logits = self.network.classify(part)
            yield slice(done, done + len(part)), logits
            done += len(part)
            if advance:
                advance(len(part))
