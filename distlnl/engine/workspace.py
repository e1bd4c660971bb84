"""One rank's part of a run: its rows, its copy of the network, and what it can compute of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from distlnl.collectives import Group
from distlnl.data import chance, noise
from distlnl.data.plan import balanced_draws
from distlnl.data.samples import Samples
from distlnl.engine import overlap, trusted
from distlnl.engine.features import FeatureCache, collect
from distlnl.engine.infer import Compute, Inference
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.errors import DataError, StoppedError
from distlnl.labelling.case import directions
from distlnl.labelling.noise import Evidence
from distlnl.labelling.table import Columns, LabelCodec, join
from distlnl.methods.base import Recipe
from distlnl.models.network import batch_norms
from distlnl.neighbors.exact import usable
from distlnl.progress import Meter
from distlnl.tables import write_table
from distlnl.tasks.scores import Measures, Scores

_RESIDENT_BYTES = 1 << 30
_HOLDOUT_ROWS, _VALIDATION_ROWS = 5000, 20_000
_FEWEST_HELD_OUT = 100
_HOLDOUT_SMALLEST_CLASS = 20
_BATCH_NORM_SAMPLES = 16


class RankWorkspace:
    """The `Workspace` of `methods.base`, with what only the engine needs beside it."""

    def __init__(self, run: Run, group: Group, link: Link) -> None:
        self.run, self.group, self.report, self.link = run, group, link.report, link
        self.record = run.record()
        self.config = self.record.config
        self.seed = self.config.seed
        self.compute = Compute.on(group.device, self.config.precision, link.threads)
        self.codec = LabelCodec(len(self.record.classes))
        self.task = self.record.task_on(group.device)
        self.splits = {name: Samples.load(s, group) for name, s in run.splits(self.record).items()}
        self.train = self.splits["train"]
        self.total = self.train.total
        self.own_rows = sum(part.rows for part in self.record.parts if part.split == "train")

        self.truth = trusted.read(run.truth, group, self.total) if run.truth.exists() else None
        """[n] true labels where they are known. They score the run and never steer it."""
        self.left_out = torch.zeros_like(self.train.sound)
        if self.config.noise.active:
            self._add_noise()
        listed = run.trusted if self.record.trusted_digest else None
        self.trusted, self.audited = trusted.load(
            listed, group, self.train, self.own_rows, self.seed
        )
        self.pinned = (self.trusted >= 0) & ~self.audited
        self.given = torch.where(self.pinned, self.trusted, self.train.given)
        self._validation = self._validation_labels()
        self.given[self._validation >= 0] = -1
        self.weight = torch.where(self.pinned, trusted.WEIGHT, 1.0)
        self._forget_unreadable()
        if self.record.task == "class" and (self.class_sizes > 0).sum() < 2:
            raise DataError(
                "Training needs readable, labelled images of at least two classes, and the train "
                f"split has {int((self.class_sizes > 0).sum())}. See `distlnl inspect`."
            )
        self.held_out = self._hold_out()
        self.rows: Columns = {}
        self.notes: dict[str, Any] = {"history": [], "remarks": [], "details": {}, "embedded": 0}

    def _validation_labels(self) -> Tensor:
        """[n] the labels of the rows that `data.validation` keeps out of training, else -1."""
        share = min(self.config.data.validation, _VALIDATION_ROWS / self.total)
        if share and self.group.sum(self.audited.sum()):
            return self.trusted.masked_fill(~self.audited, -1)
        drawn = chance.uniform("validation", self.train.ids) < share
        return self.given.masked_fill(~drawn | self.pinned | ~self.train.sound, -1)

    def _add_noise(self) -> None:
        train, settings = self.train, self.config.noise
        own = train.ids < self.own_rows
        self.truth = train.given.clone() if self.truth is None else self.truth
        if settings.imbalance > 1:
            self.left_out = noise.thinned(self.group, train, settings.imbalance, self.seed) & own
            train.sound &= ~self.left_out
        spoilt = noise.spoilt(train, settings, self.seed, self.compute.threads)
        train.given = torch.where(own, spoilt, train.given)

    def build(self, weights: dict[str, dict[str, Tensor]] | None) -> None:
        """Make the network, new or from a commit."""
        model, shape = self.config.model, self.record.preprocessing
        download = bool(model.pretrained) and weights is None
        network = self.record.network(pretrained=download, seed=self.seed)
        if weights:
            network.encoder.load_state_dict(weights["encoder"])
            network.head.load_state_dict(weights["head"])
        network.encoder.requires_grad_(not model.frozen)
        if self.small_batches and self.compute.on_gpu and self.group.size > 1:
            network.encoder = nn.SyncBatchNorm.convert_sync_batchnorm(network.encoder)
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
        self._forget_unreadable()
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
    def small_batches(self) -> bool:
        return self.batch_size < _BATCH_NORM_SAMPLES * self.group.size

    @property
    def batch_size(self) -> int:
        return self.config.batch_size or 1

    def train_mode(self) -> None:
        """Statistics of a few samples are too noisy: unless synchronised, pretrained ones stay."""
        self.network.train()
        if self.small_batches and self.config.model.pretrained:
            for norm in batch_norms(self.network):
                norm.train(isinstance(norm, nn.SyncBatchNorm))

    def align_buffers(self) -> None:
        """Give every rank the BatchNorm statistics of rank 0, which are the ones committed."""
        if self.group.size > 1 and not self.config.model.frozen:
            for norm in batch_norms(self.network):
                for buffer in norm.buffers():
                    buffer.copy_(self.group.broadcast(buffer))

    def count_classes(self, labels: Tensor) -> Tensor:
        return self.group.sum(torch.bincount(labels[labels >= 0], minlength=self.codec.classes))

    def _hold_out(self) -> Tensor:
        """[n] rows on which agreement is measured. Small classes have none to spare."""
        share = self.config.data.holdout
        share = max(share, min(_FEWEST_HELD_OUT / self.total, 3 * share, 0.5))
        share = min(share, _HOLDOUT_ROWS / self.total)
        sizes = self.class_sizes[self.given]
        drawn = chance.uniform(self.seed, "holdout", self.train.ids) < share
        return drawn & (sizes >= _HOLDOUT_SMALLEST_CLASS) & (self.given >= 0) & ~self.pinned

    def draws(self, epoch_seed: int, among: Tensor) -> Tensor:
        """[n] how often an epoch reads each row, of those in a mask [n]."""
        data = self.config.data
        if data.sampling == "all":
            return among.long()
        seed = self.seed if data.sampling == "balanced_once" else epoch_seed
        labels = self.given.masked_fill(~among, -1)
        return balanced_draws(self.group, labels, self.codec.classes, data.per_class, seed)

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
        self._forget_unreadable()
        return features

    def _forget_unreadable(self) -> None:
        self.given[~self.train.sound] = -1
        self.weight[self.given < 0] = 0
        self.pinned &= self.train.sound
        self.class_sizes = self.count_classes(self.given)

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
        tables, place = [], self.run.root / "overlap.csv"
        for name, samples in self.splits.items():
            if name == "train":
                continue
            queries = directions(self._features(name), centre)
            pairs = overlap.find(self.group, queries, samples.home, vectors, self.total, cosine)
            if len(pairs):
                self.notes["remarks"].append(
                    f"{len(pairs):,} of the {samples.total:,} {name} pictures have a near-copy in "
                    f"the train split, which flatters the scores. They are listed in {place.name}."
                )
                if self.group.rank == 0:
                    tables.append(overlap.table(name, samples.split, self.train.split, pairs))
        if tables:
            write_table(tables, place)

    def scores(self) -> dict[str, Scores | Measures]:
        """The network's scores on the `val` and `test` splits and the `validation` rows, if any."""
        scored = {name: samples for name, samples in self.splits.items() if name != "train"}
        if self.config.data.validation:
            kept = self._validation >= 0
            scored["validation"] = replace(self.train.subset(kept), given=self._validation[kept])
        return {
            name: self.task.score(self.group, self._logits(each), each)
            for name, each in scored.items()
        }
