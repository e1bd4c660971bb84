"""One rank's part of a run: its copy of the network, and what that can compute of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.samples import Samples
from distlnl.engine import overlap
from distlnl.engine.features import FeatureCache, collect
from distlnl.engine.infer import Compute, Inference
from distlnl.engine.link import Link
from distlnl.engine.norms import Norms
from distlnl.engine.run import Run
from distlnl.engine.supervision import Supervision
from distlnl.errors import StoppedError
from distlnl.labelling.case import directions
from distlnl.labelling.noise import Evidence
from distlnl.labelling.table import Columns, LabelCodec, join
from distlnl.methods.base import Recipe
from distlnl.neighbors.exact import usable
from distlnl.progress import Meter
from distlnl.tasks.scores import Measures, Scores

_RESIDENT_BYTES = 1 << 30


class RankWorkspace(Supervision):
    """The `Workspace` of `methods.base`, with what only the engine needs beside it."""

    def __init__(self, run: Run, group: Group, link: Link) -> None:
        super().__init__(run, group, link.threads)
        self.report, self.link = link.report, link
        self.compute = Compute.on(group.device, self.config.precision, link.threads)
        self.codec = LabelCodec(len(self.record.classes))
        self.task = self.record.task_on(group.device)
        self.rows: Columns = {}
        self.notes: dict[str, Any] = {"history": [], "remarks": [], "details": {}, "embedded": 0}

    def build(self, weights: dict[str, dict[str, Tensor]] | None) -> None:
        """Make the network, new or from a commit."""
        model, shape = self.config.model, self.record.preprocessing
        download = bool(model.pretrained) and weights is None
        network = self.record.network(pretrained=download, seed=self.seed)
        if weights:
            network.encoder.load_state_dict(weights["encoder"])
            network.head.load_state_dict(weights["head"])
        network.encoder.requires_grad_(not model.frozen)
        self.norms = Norms(network, self.group, self.batch_size, bool(model.pretrained))
        self.network = self.compute.place(network)
        self.inference = Inference(self.network, shape, self.compute)

    def unembedded(self) -> int:
        """This rank's images that the run will embed and the cache lacks."""
        model = self.config.model
        if not model.frozen and not (model.pretrained and self.config.chosen.judges):
            return 0
        return sum(int(self._cache.missing(samples).sum()) for samples in self.splits.values())

    def fill(self, weights: dict[str, dict[str, Tensor]] | None) -> None:
        """Load into memory what is read every epoch, and add the method's state to the network."""
        model, network = self.config.model, self.network
        for name, samples in self.splits.items():
            if model.frozen:
                features = self._features(name)
                samples.keep(features, usable(features))
            elif self.config.data.view.decodes_alike and not self.task.dense:
                self._keep_pictures(samples)
        self.forget_unreadable()
        if model.frozen and weights is None:
            network.head.standardise(self.group, self.features())
        self.recipe = self._recipe()
        torch.default_generator.manual_seed(self.seed)
        network.extras = self.config.chosen.extras(network, self.recipe)
        if weights:
            network.extras.load_state_dict(weights["extras"])
        self.compute.move(network.extras)
        self.trainable = {name for name, p in network.named_parameters() if p.requires_grad}

    def _recipe(self) -> Recipe:
        config, draws = self.config, self.draws(0, self.given >= 0)
        drawn = torch.zeros(self.codec.classes).index_add_(
            0, self.given.clamp(min=0), draws.float()
        )
        rows = int(self.group.sum(draws.sum()))
        return Recipe(
            epochs=config.epochs or 1,
            lr=config.optim.lr or 0,
            codec=self.codec,
            pretrained=bool(config.model.pretrained),
            frozen=bool(config.model.frozen),
            task=self.task,
            view=config.data.view,
            knn=config.knn,
            rows=rows,
            batch_size=self.batch_size,
            class_shares=(self.group.sum(drawn) / rows).to(self.compute.device),
            visits=rows / int(self.class_sizes.sum()) if config.data.sampling == "balanced" else 1,
        )

    def renew(self, *parts: str) -> None:
        parts = tuple(part for part in parts if part == "head" or not self.recipe.frozen)
        download = self.recipe.pretrained and "encoder" in parts
        fresh = self.record.network(pretrained=download, seed=chance.seed(self.seed, "renew"))
        if "encoder" in parts:
            self.network.encoder.load_state_dict(fresh.encoder.state_dict())
        if "head" in parts:
            self.network.head.load_state_dict(dict(fresh.head.named_parameters()), strict=False)

    def _keep_pictures(self, samples: Samples) -> None:
        size = self.record.preprocessing.size
        if samples.total * size * size * 3 > _RESIDENT_BYTES * self.group.size:
            return
        pixels = torch.empty(len(samples.home), size, size, 3, dtype=torch.uint8)
        sound, done = samples.sound.clone(), 0
        for batch in samples.pictures(self.inference.stream, 512):
            rows = slice(done, done := done + len(batch.sound))
            pixels[rows], sound[rows] = batch.pixels[:, 0], batch.sound
        samples.keep(pixels, sound)

    @property
    def batch_size(self) -> int:
        return self.config.batch_size or 1

    def _meter(self, text: str, rows: int) -> Callable[[int], None]:
        """Rank 0 counts for all: their shares are equal."""
        meter = Meter(self.report, text, rows * self.group.size)

        def advance(count: int) -> None:
            meter.advance(count * self.group.size)
            if self.link.stopping():
                raise StoppedError

        return advance

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(self.inference, self.config.model.name)

    def features(self) -> Tensor:
        features = self._features("train")
        features[self.left_out] = torch.nan
        self.train.sound &= usable(features)
        self.forget_unreadable()
        return features

    def _features(self, split: str) -> Tensor:
        samples = self.splits[split]
        if samples.resident is not None and samples.resident.is_floating_point():
            return samples.resident
        if self.notes.get("trained") and not self.config.model.frozen:
            rows, width = len(samples.home), self.network.head.in_features
            return collect(self.inference.features(samples), rows, width, lambda count: None)
        features, missing = self._cache.read(samples)
        if missing.any():
            advance = self._meter(f"Embedding {split}", int(missing.sum()))
            self._cache.fill(samples, features, missing, advance)
        self.notes["embedded"] += int(self.group.sum(missing.sum()))
        return features

    def _logits(self, samples: Samples, text: str | None = None) -> Iterator[tuple[slice, Tensor]]:
        streamed = samples.resident is None
        advance = self._meter(text, len(samples.home)) if text and streamed else None
        return self.inference.logits(self.inference.features(samples), advance)

    def evidence(self, rows: Tensor | None = None) -> Evidence:
        samples, given, weight = self.train, self.given, self.weight * ~self.pinned
        if rows is not None:
            samples, given, weight = samples.subset(rows), given[rows], weight[rows]
        parts = [self.codec.certain(given[:0])]
        for batch, logits in self._logits(samples, "Predicting" if rows is None else None):
            samples.sound[batch] &= ~logits[:, 0].isnan().cpu()
            part = self.codec.compress(logits.nan_to_num(), given[batch].to(logits.device))
            parts.append({name: column.cpu() for name, column in part.items()})
        return Evidence(self.group, self.codec, join(parts), given, weight * samples.sound)

    def find_test_copies(self, vectors: Tensor, centre: Tensor, cosine: float) -> None:
        others = (name for name in self.splits if name != "train")
        queries = {name: directions(self._features(name), centre) for name in others}
        self.notes["remarks"] += overlap.record(self, queries, vectors, cosine)

    def scores(self) -> dict[str, Scores | Measures]:
        """The network's scores on the `val` and `test` splits and the `validation` rows, if any."""
        scored = {name: samples for name, samples in self.splits.items() if name != "train"}
        if self.config.data.validation:
            kept = self.validation >= 0
            scored["validation"] = replace(self.train.subset(kept), given=self.validation[kept])
        return {
            name: self.task.score(self.group, self._logits(each), each)
            for name, each in scored.items()
        }
