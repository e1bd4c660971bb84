"""The learned selector: a logistic model that tells observed labels from planted wrong ones."""

import torch
from torch import Tensor
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.neighbors.select import Poll


def by_selector(poll: Poll, vectors: Tensor, seed: int) -> Tensor:
    """[n] the confident set: rows whose label looks more observed than planted. Collective."""
    group, given, rows = poll.group, poll.given.clamp(min=0), poll.given >= 0
    first = poll.outcome(poll.given)[0]
    planted, weight = _plant(poll, first, seed)
    agreeing = rows & (first == given)
    sums = torch.zeros(poll.classes, vectors.shape[1]).index_add_(
        0, given[agreeing], vectors[agreeing].float()
    )
    prototypes = functional.normalize(group.sum(sums))

    features = torch.empty(2, len(given), 6)
    for (part, v), (_, q) in zip(poll.shares(poll.given), poll.shares(first), strict=True):
        scores = v, q, vectors[part].float().nan_to_num() @ prototypes.T
        for kind, labels in enumerate((given, planted)):
            features[kind, part] = torch.cat([_standing(each, labels[part]) for each in scores], 1)
    examples = features[:, rows].flatten(0, 1).double()
    observed = (torch.arange(len(examples)) < rows.sum()).double()
    odds = torch.full((len(given),), -torch.inf)
    weights = torch.cat([torch.ones_like(weight[rows]), weight[rows]])
    odds[rows] = _logistic(group, examples, observed, weights)[observed > 0].float()
    return (odds > 0) | poll.best_of_each_class(1, odds)


def _standing(scores: Tensor, labels: Tensor) -> Tensor:
    """[m, 2] the score of each row's label, and its lead over the best other class."""
    own = scores.gather(1, labels[:, None])
    return torch.cat([own, own - scores.scatter(1, labels[:, None], -1).amax(1, keepdim=True)], 1)


def _plant(poll: Poll, first: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """A wrong label [n] for each row, of the kind that the data has, and the example's weight."""
    classes, given, rows = poll.classes, poll.given.clamp(min=0), poll.given >= 0
    counts = poll.group.sum(torch.bincount((first * classes + given)[rows], minlength=classes**2))
    counts = counts.view(classes, classes).double()
    sizes = counts.sum(0)
    mistakes = (counts + 1e-9).fill_diagonal_(0) * (sizes[:, None] > 0)
    home = poll.group.home(poll.total)
    drawn = chance.uniform(seed, "plant", torch.arange(home.start, home.stop)).double()
    # One running total over all classes' rows of the matrix, each of which adds 1.
    running = functional.normalize(mistakes + 1e-30, p=1, eps=0).flatten().cumsum(0)
    planted = torch.searchsorted(running, given + drawn.clamp(1e-6, 1 - 1e-6)) % classes
    return planted, (mistakes.sum(1) / mistakes.sum() * sizes.sum() / sizes.clamp(min=1))[given]


def _logistic(group: Group, features: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The log-odds [m] of a logistic regression over all ranks' examples, by Newton's method."""
    count = group.sum(torch.tensor(len(features)))
    centred = features - group.sum(features.sum(0)) / count
    inputs = functional.pad(
        centred / (group.sum(centred.square().sum(0)) / count + 1e-12).sqrt(), (0, 1), value=1
    )
    slopes = inputs.new_zeros(inputs.shape[1])
    for _ in range(25):
        p = (inputs @ slopes).sigmoid()
        gradient = group.sum(inputs.T @ (weights * (p - targets))) + slopes
        curvature = group.sum(inputs.T @ (inputs * (weights * p * (1 - p))[:, None]))
        slopes -= torch.linalg.solve(curvature + torch.eye(len(slopes)), gradient)
    return inputs @ slopes
