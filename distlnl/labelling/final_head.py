"""The classifier on frozen features: linear, and fair to classes of any size."""

from dataclasses import replace

import torch
from torch import Tensor

from distlnl.labelling.case import Case
from distlnl.labelling.linear import Heads
from distlnl.labelling.table import Columns, take

PENALTY = 0.25
DISCRIMINANT_SHARE = 0.3
_SHRINKAGE = 0.03
_NO_ROWS = -30.0


def final_head(case: Case, belief: Columns) -> tuple[Tensor, Tensor]:
    """Weights [C, D + 1] for vectors of about unit length, bias last; and ln of the prior [C].

    The logits are free of the prior. They blend logistic regression with a linear discriminant,
    which learns a rare class from fewer rows; the more unequal the classes, the more it counts.
    """
    group, codec, device = case.group, case.codec, case.group.device
    width, chunks = case.vectors.shape[1], codec.chunks(len(case.given))
    sums = torch.zeros(codec.classes, width + 1, dtype=torch.float64, device=device)
    moments = torch.zeros(width, width, dtype=torch.float64, device=device)
    for rows in chunks:
        vectors = case.vectors[rows].to(device).float().nan_to_num()
        weight = case.weight[rows, None].to(device)
        q = codec.expand(take(belief, rows)).to(device).softmax(1) * weight
        sums += torch.cat([q.T @ vectors, q.sum(0)[:, None]], 1)
        moments += vectors.T @ (vectors * weight)
    sums, moments = group.sum(sums), group.sum(moments)
    sizes = sums[:, -1]
    # The floor keeps a class that has lost its rows from drawing every prediction to itself.
    prior = (sizes.clamp(min=1) / sizes.sum()).float().cpu()

    means = sums[:, :-1] / (sizes[:, None] + 1e-3)
    spread = (moments - means.T @ sums[:, :-1]) / sizes.sum()
    shrinkage = _SHRINKAGE + width / (10 * float(sizes.sum()))
    spread += (shrinkage * spread.diagonal().mean() + 1e-6) * torch.eye(width, device=device)
    slopes = torch.linalg.solve(spread, means.T).T
    discriminant = torch.cat([slopes, -(slopes * means).sum(1, keepdim=True) / 2], 1).float()

    # Half of the imbalance is taken out by weights, and the other half by shifting the logits.
    lift = prior.rsqrt() / (prior @ prior.rsqrt())
    emphasis = torch.cat([codec.expand(take(belief, rows)).softmax(1) @ lift for rows in chunks])
    heads = Heads(replace(case, weight=case.weight * emphasis), PENALTY)
    heads.fit(belief, 30, offset=(prior * lift).log())
    present = case.class_sizes > 0
    share = DISCRIMINANT_SHARE * case.inequality(10)
    weights = ((heads.weights[0] + share * discriminant) / (1 + 2 * share)).cpu()
    weights[~present] = 0
    weights[~present, -1] = _NO_ROWS
    return weights, prior.log()
