"""The feature cache. Its key is images, weights and preprocessing; never labels or ranks."""

import re
from collections.abc import Callable, Iterable, Iterator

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

    def _files(self, samples: Samples) -> Iterator[tuple[Location, str, slice, slice]]:
        """Files with some of a rank's rows: their digest, and those rows there and at home."""
        home = samples.home
        for place in self._folder(samples).children():
            if name := re.fullmatch(r"(\d+)-(\d+)-(\w+)\.safetensors", place.name):
                first = int(name[1])
                start, stop = max(first, home.start), min(int(name[2]), home.stop)
                if start < stop:
                    yield (
                        place,
                        name[3],
                        slice(start - first, stop - first),
                        slice(start - home.start, stop - home.start),
                    )

    def missing(self, samples: Samples) -> Tensor:
        """[n] the rows that no file claims to hold."""
        missing = torch.ones(len(samples.home), dtype=torch.bool)
        for *_, rows in self._files(samples):
            missing[rows] = False
        return missing

    def read(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """Features [n, D] for a rank's rows, and which of them [n] no whole file holds."""
        count, width = len(samples.home), self._inference.network.head.in_features
        features, missing = (
            torch.empty(count, width, dtype=torch.float16),
            torch.ones(count, dtype=torch.bool),
        )
        for place, name, stored, rows in self._files(samples):
            if digest([content := place.read()]) == name:
                features[rows], missing[rows] = (
                    safetensors.torch.load(content)["features"][stored],
                    False,
                )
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
