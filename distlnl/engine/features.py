"""The feature cache. Its key is images, weights and preprocessing; never labels or ranks."""

import re
from collections.abc import Callable, Iterable

import safetensors.torch
import torch
from torch import Tensor

from distlnl.data.index import digest
from distlnl.data.samples import Samples
from distlnl.engine.infer import Inference
from distlnl.storage import Location, cache_folder

_FILE_BATCHES = 64
"""Batches in a file, which is the most work that an interruption can cost."""


def collect(
    parts: Iterable[Tensor], rows: int, width: int, advance: Callable[[int], None]
) -> Tensor:
    """Batches of features as one float16 tensor [rows, width] on the CPU."""
    result, done = torch.empty(rows, width, dtype=torch.float16), 0
    for part in parts:
        result[done : done + len(part)] = part.clamp(-6e4, 6e4).half()
        done += len(part)
        advance(len(part))
    return result


class FeatureCache:
    """Features of an encoder that has not been trained, in files named by their rows."""

    def __init__(self, inference: Inference, model_name: str) -> None:
        self._inference = inference
        weights = inference.network.encoder.state_dict().values()
        self._key = digest(
            [
                f"{model_name} {inference.shape} {inference.compute.dtype}",
                *(each.cpu().contiguous().numpy().tobytes() for each in weights),
            ]
        )

    def _folder(self, samples: Samples) -> Location:
        key = digest([self._key, samples.split.images_digest])
        return Location.of(cache_folder() / "features" / key)

    def read(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """Features [n, D] for a rank's rows, and which of the rows [n] the cache lacks."""
        home = samples.home
        width = self._inference.network.head.in_features
        features = torch.empty(len(home), width, dtype=torch.float16)
        missing = torch.ones(len(home), dtype=torch.bool)
        for place in self._folder(samples).children():
            if not (name := re.fullmatch(r"(\d+)-(\d+)-(\w+)\.safetensors", place.name)):
                continue
            first = int(name[1])
            start, stop = max(first, home.start), min(int(name[2]), home.stop)
            if start < stop and digest([content := place.read()]) == name[3]:
                rows = slice(start - home.start, stop - home.start)
                stored = safetensors.torch.load(content)["features"]
                features[rows], missing[rows] = stored[start - first : stop - first], False
        return features, missing

    def fill(
        self, samples: Samples, features: Tensor, missing: Tensor, advance: Callable[[int], None]
    ) -> None:
        """Compute the missing rows of `features`, and store them as they come."""
        step = self._inference.batch_size * _FILE_BATCHES
        edges = torch.nn.functional.pad(missing.int(), (1, 1)).diff().nonzero().view(-1, 2)
        for first, last in edges.tolist():
            for start in range(first, last, step):
                rows = slice(start, min(start + step, last))
                parts = self._inference.features(samples, rows)
                features[rows] = collect(parts, rows.stop - start, features.shape[1], advance)
                content = safetensors.torch.save({"features": features[rows].clone()})
                ids = samples.home[rows]
                name = f"{ids.start}-{ids.stop}-{digest([content])}.safetensors"
                (self._folder(samples) / name).write(content)
