"""What each of a rank's rows is for: the label to learn from, its weight, and who is kept back."""

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance, noise
from distlnl.data.plan import balanced_draws
from distlnl.data.samples import Samples
from distlnl.engine import trusted
from distlnl.engine.run import Run
from distlnl.errors import DataError

_HOLDOUT_ROWS, _VALIDATION_ROWS = 5000, 20_000
_FEWEST_HELD_OUT = 100
_HOLDOUT_SMALLEST_CLASS = 20


class Supervision:
    """Every method is collective."""

    def __init__(self, run: Run, group: Group, threads: int) -> None:
        self.run, self.group, self.record = run, group, run.record()
        self.config = self.record.config
        self.seed = self.config.seed
        self.splits = {name: Samples.load(s, group) for name, s in run.splits(self.record).items()}
        self.train = self.splits["train"]
        self.total = self.train.total
        self.own_rows = sum(part.rows for part in self.record.parts if part.split == "train")

        self.truth = trusted.read(run.truth, group, self.total) if run.truth.exists() else None
        """[n] true labels where they are known. They score the run and never steer it."""
        self.left_out = torch.zeros_like(self.train.sound)
        if self.config.noise.active:
            self._add_noise(threads)
        listed = run.trusted if self.record.trusted_digest else None
        self.trusted, self.audited = trusted.load(
            listed, group, self.train, self.own_rows, self.seed
        )
        self.pinned = (self.trusted >= 0) & ~self.audited
        self.given = torch.where(self.pinned, self.trusted, self.train.given)
        self.validation = self._validation_labels()
        self.given[self.validation >= 0] = -1
        self.weight = torch.where(self.pinned, trusted.WEIGHT, 1.0)
        self.forget_unreadable()
        if self.record.task == "class" and (self.class_sizes > 0).sum() < 2:
            raise DataError(
                "Training needs readable, labelled images of at least two classes, and the train "
                f"split has {int((self.class_sizes > 0).sum())}. See `distlnl inspect`."
            )
        self.held_out = self._hold_out()

    def _validation_labels(self) -> Tensor:
        """[n] the labels of the rows that `data.validation` keeps out of training, else -1."""
        share = min(self.config.data.validation, _VALIDATION_ROWS / self.total)
        if share and self.group.sum(self.audited.sum()):
            return self.trusted.masked_fill(~self.audited, -1)
        drawn = chance.uniform("validation", self.train.ids) < share
        return self.given.masked_fill(~drawn | self.pinned | ~self.train.sound, -1)

    def _add_noise(self, threads: int) -> None:
        train, settings = self.train, self.config.noise
        own = train.ids < self.own_rows
        self.truth = train.given.clone() if self.truth is None else self.truth
        if settings.imbalance > 1:
            self.left_out = noise.thinned(self.group, train, settings.imbalance, self.seed) & own
            train.sound &= ~self.left_out
        spoilt = noise.spoilt(train, settings, self.seed, threads)
        train.given = torch.where(own, spoilt, train.given)

    def forget_unreadable(self) -> None:
        self.given[~self.train.sound] = -1
        self.weight[self.given < 0] = 0
        self.pinned &= self.train.sound
        self.class_sizes = self.count_classes(self.given)

    def count_classes(self, labels: Tensor) -> Tensor:
        return self.group.sum(
            torch.bincount(labels[labels >= 0], minlength=len(self.record.classes))
        )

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
        return balanced_draws(self.group, labels, len(self.record.classes), data.per_class, seed)
