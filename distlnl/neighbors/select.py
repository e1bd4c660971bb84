"""Sel-CL's selection: a two-pass vote of neighbours, a confident set and a cosine for pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.neighbors.vote import votes

_EXACT_PAIRS = 1 << 23


@dataclass(frozen=True, slots=True)
class Poll:
    """The two passes over a rank's n rows. Every method is collective."""

    group: Group
    total: int
    classes: int
    neighbours: Tensor
    """[n, K] ids."""
    given: Tensor
    """[n] negative for rows that take no part."""

    def shares(self, labels: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The share [m, C] of each row's neighbours that have each of these labels [n]."""
        ballots = labels.clamp(min=0).int()[:, None], (labels >= 0).float()[:, None]
        equal = torch.ones(1, 1).expand(self.neighbours.shape)
        for rows, counts in votes(
            self.group, self.neighbours, equal, *ballots, self.total, self.classes
        ):
            yield rows, counts / counts.sum(1, keepdim=True).clamp(min=1)

    def outcome(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, the commonest of its neighbours' labels and the share for its given one."""
        winner, support = torch.empty_like(self.given), torch.empty(len(self.given))
        for rows, shares in self.shares(labels):
            winner[rows] = shares.argmax(1)
            support[rows] = shares.gather(1, self.given[rows, None].clamp(min=0))[:, 0]
        return winner.masked_fill(self.given < 0, -1), support

    def best_of_each_class(self, quota: int, *merits: Tensor) -> Tensor:
        """[n] the `quota` rows of each given class with the highest merits, then the lowest ids."""
        group, home, rows = self.group, self.group.home(self.total), self.given >= 0
        columns = (torch.arange(home.start, home.stop), self.given, *merits)
        ids, given, *merits_here = group.send(
            self.given[rows] % group.size, *(c[rows] for c in columns)
        )
        order = ids.argsort()
        for key in (*(-merit for merit in reversed(merits_here)), given):
            order = order[key[order].argsort(stable=True)]
        place = torch.arange(len(order)) - torch.searchsorted(given[order], given[order])
        chosen = torch.zeros(len(home), dtype=torch.bool)
        group.store(ids[order], self.total, (chosen, place < quota))
        return chosen


def by_quota(poll: Poll, alpha: float) -> Tensor:
    """[n] the confident set: from each class, the alpha-quantile of the classes' agreeing rows."""
    first, first_support = poll.outcome(poll.given)
    second, support = poll.outcome(first)
    labelled = poll.given >= 0
    sizes, agreeing = (
        poll.group.sum(torch.bincount(poll.given[rows], minlength=poll.classes))
        for rows in (labelled, labelled & (second == poll.given))
    )
    quota = max(int(agreeing[sizes > 0].double().quantile(alpha) + 1e-9), 1)
    return poll.best_of_each_class(quota, support, first_support)


def pair_cosine(poll: Poll, vectors: Tensor, confident: Tensor, beta: float, seed: int) -> float:
    """The beta-quantile of the cosines between confident rows of one class; infinite with none.

    With many pairs, each row is paired with a random few of its class.
    """
    group, home = poll.group, poll.group.home(poll.total)
    sizes = group.sum(torch.bincount(poll.given[confident], minlength=poll.classes))
    exact = int((sizes * (sizes - 1) // 2).sum()) <= _EXACT_PAIRS
    partners = min(max(_EXACT_PAIRS // max(int(sizes.sum()), 1), 8), 500)
    luck = chance.integers(seed, "pairs", torch.arange(home.start, home.stop))
    columns = (column[confident] for column in (luck, poll.given, vectors))
    luck, given, vectors = group.send(poll.given[confident] % group.size, *columns)
    order = luck.argsort()
    order = order[given[order].argsort(stable=True)]
    cosines = [torch.zeros(0)]
    for members in vectors[order].split(
        given[order].unique_consecutive(return_counts=True)[1].tolist()
    ):
        # Shuffled, the rows of a short run are each other's random partners.
        for run in members.float().split(max(len(members), 1) if exact else partners + 1):
            cosines.append((run @ run.T)[torch.ones(len(run), len(run), dtype=torch.bool).triu(1)])
    if not exact:
        return group.quantile(torch.cat(cosines), beta, -1, 1)
    everyone = group.gather(torch.cat(cosines))
    return float(everyone.quantile(beta)) if len(everyone) else torch.inf
