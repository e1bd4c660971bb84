"""The noise model: from what a picture shows and the label it came with, to its true class.

With p the evidence from the picture and T[true, given] the noise matrix, the belief about a row is
q ∝ p T[:, given]. T is fitted to the given labels alone.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.labelling.table import Columns, LabelCodec, take

_PSEUDO_ROWS = 50
"""Rows of evenly spread noise that each class starts with."""
_FIT_ROWS = 200_000
_SMALL_CLASS = 8


@dataclass(frozen=True, slots=True)
class Evidence:
    """Logits for a rank's rows, over each row's candidate classes."""

    group: Group
    codec: LabelCodec
    rows: Columns
    given: Tensor
    weight: Tensor
    """[n] what each row counts in fitting the noise; 0 for one without a label."""

    def sample(self, seed: int) -> "Evidence":
        """The rows that count, or as many of them as a fit needs."""
        mine = self.group.place_of(len(self.given))
        drawn = chance.uniform(seed, "noise", torch.arange(mine.start, mine.stop))
        count = int(self.group.sum((self.weight > 0).sum()))
        rows = (self.weight > 0) & (
            drawn < max(_FIT_ROWS, 200 * self.codec.classes) / max(count, 1)
        )
        return replace(
            self, rows=take(self.rows, rows), given=self.given[rows], weight=self.weight[rows]
        )

    def prior(self) -> Tensor:
        """[C] the mean probability of each class, with one more row of each."""
        total = torch.ones(self.codec.classes, dtype=torch.float64) / self.group.size
        for rows in self.codec.chunks(len(self.given)):
            total += self.weight[rows] @ self.codec.expand(take(self.rows, rows)).softmax(1)
        total = self.group.sum(total)
        return (total / total.sum()).float()

    def sharpened(self, power: float, prior: Tensor) -> "Evidence":
        """p ∝ prior (p / prior)^power: more or less decisive, with no bias toward large classes."""
        shift = (1 - power) * prior.log()
        return replace(
            self, rows=self.codec.map(lambda logits: power * logits + shift, self.given, self.rows)
        )

    def fit_noise(self, iterations: int = 30, start: Tensor | None = None) -> tuple[Tensor, float]:
        """The likeliest T [C, C] by expectation-maximisation, and the labels' log-likelihood."""
        from scipy.sparse import csr_array

        classes = self.codec.classes
        p, candidates, rest = self.codec.candidates(self.rows)
        # A row's p, at the cells of T that its label could have come through. Both steps are then
        # one sparse product.
        cells = (candidates.int() * classes + self.given.int()[:, None]).flatten()
        starts = torch.arange(0, p.numel() + 1, p.shape[1], dtype=torch.int32)
        paths = csr_array(
            (p.flatten().numpy(), cells.numpy(), starts.numpy()), (len(p), classes**2)
        )
        backwards, total = paths.T, self.group.sum(self.weight.sum()).clamp(min=1e-9)
        noise = symmetric(classes, 0.3) if start is None else start
        for _ in range(iterations):
            elsewhere = rest * (1 - noise.diagonal().mean()) / (classes - 1)
            likelihood = (elsewhere + torch.from_numpy(paths @ noise.flatten().numpy())).clamp(
                min=1e-20
            )
            pull = torch.from_numpy(backwards @ (self.weight / likelihood).numpy())
            counts = self.group.sum(pull.view_as(noise) * noise)
            rate = 1 - float(counts.trace() / total)
            counts += _PSEUDO_ROWS * symmetric(classes, max(rate, 1e-5))
            noise = counts / counts.sum(1, keepdim=True)
        return noise, float(
            self.group.sum((self.weight * likelihood.log()).sum(dtype=torch.float64))
        )

    def information(self, noise: Tensor, sizes: Tensor) -> Tensor:
        """[n] ln of how much likelier each label is given its picture than by class sizes [C]."""
        given = self.given.clamp(min=0)

        def through(rows: slice) -> Tensor:
            p, candidates, _ = self.codec.candidates(take(self.rows, rows))
            return (p * noise[candidates, given[rows, None]]).sum(1).clamp(min=1e-6)

        likelihood = torch.cat([through(rows) for rows in self.codec.chunks(len(given))])
        return torch.where(self.given >= 0, (likelihood * sizes.sum() / sizes[given]).log(), 0)

    def belief(self, noise: Tensor) -> Columns:
        """ln q for every row. Without a label, q is p."""
        columns = torch.cat([noise.clamp(min=1e-12).log().T, torch.zeros(1, len(noise))])

        def update(rows: slice) -> Columns:
            given = self.given[rows]
            logits = self.codec.expand(take(self.rows, rows)) + columns[given]
            return self.codec.compress(logits.log_softmax(1), given)

        return self.codec.build(update, len(self.given))


def symmetric(classes: int, rate: float) -> Tensor:
    return torch.full((classes, classes), rate / (classes - 1)).fill_diagonal_(1 - rate)


def blend(
    codec: LabelCodec, given: Tensor, careful: Columns, bold: Columns, boldness: float
) -> Columns:
    """ln q between two beliefs."""

    def mix(one: Tensor, other: Tensor) -> Tensor:
        return torch.lerp(one.log_softmax(1), other.log_softmax(1), boldness).log_softmax(1)

    return codec.map(mix, given, careful, bold)


def spare_small_classes(
    codec: LabelCodec, given: Tensor, belief: Columns, sizes: Tensor
) -> Columns:
    """Weaken the evidence for moving a label out of, or into, a class with few rows [C].

    No model knows such a class well enough to rule on it. The given label gets what is taken.
    """
    known = torch.cat([sizes**3 / (sizes**3 + _SMALL_CLASS**3), torch.ones(1)])

    def spare(rows: slice) -> Columns:
        y = given[rows, None]
        q = codec.expand(take(belief, rows)).softmax(1)
        moved = (q * known[:-1] * known[y]).scatter_(1, y.clamp(min=0), 0)
        moved = moved.scatter(1, y.clamp(min=0), 1 - moved.sum(1, keepdim=True))
        return codec.compress(torch.where(y >= 0, moved, q).clamp(min=1e-12).log(), given[rows])

    return codec.build(spare, len(given))
