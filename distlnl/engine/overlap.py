"""Copies across splits: a test picture that is also trained on flatters the scores."""

import pyarrow as pa
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.index import Split
from distlnl.neighbors.exact import nearest


def find(
    group: Group, queries: Tensor, home: range, vectors: Tensor, total: int, cosine: float
) -> Tensor:
    """[M, 2] over all ranks: the ids of a query and of its copy among the vectors."""
    found = nearest(group, queries, vectors, total, 1)
    rows = (found.cosines[:, 0] >= cosine).nonzero()[:, 0]
    return group.gather(torch.stack([rows + home.start, found.ids[rows, 0].long()], 1))


def table(name: str, split: Split, train: Split, pairs: Tensor) -> pa.Table:
    keys, train_keys = (
        each.read(["key"])["key"].take(ids.numpy())
        for each, ids in zip((split, train), pairs.T.contiguous(), strict=True)
    )
    return pa.table({"split": [name] * len(pairs), "key": keys, "train_key": train_keys})
