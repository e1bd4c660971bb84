"""Labels that the user vouches for: trusted rows for training, true labels for scoring."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.index import Split
from distlnl.data.samples import Samples
from distlnl.data.sources import read_label_file
from distlnl.errors import DataError
from distlnl.settings import nearest
from distlnl.storage import Location, PathLike, read_parquet

WEIGHT = 3.0
"""How many ordinary rows a trusted one counts as."""

AUDIT_FROM, _AUDIT_SHARE, _AUDIT_MOST = 60, 1 / 3, 2000


def match(path: PathLike, train: Split) -> pa.Table:
    """The `row` and `label` ids for a file of keys and class names."""
    if train.task != "class":
        raise DataError(
            f"{path}: trusted and true labels are for the class task, not {train.task}."
        )
    listed = read_label_file(path, "key", "label").drop_null()
    listed = listed.group_by(["key", "label"], use_threads=False).aggregate([])
    if not len(listed):
        raise DataError(f"{path} has no row with a key and a label.")
    counts = pc.value_counts(listed["key"])
    if len(twice := counts.field("values").filter(pc.greater(counts.field("counts"), 1))):
        raise DataError(f"{path} gives {twice[0].as_py()!r} two labels. Keep one.")
    label = pc.index_in(listed["label"], pa.array(train.classes))
    if len(unknown := listed["label"].filter(label.is_null())):
        example = unknown[0].as_py()
        raise DataError(
            f"{path}: {len(unknown):,} labels are not classes of this dataset, for example "
            f"{example!r}.{nearest(example, train.classes)}"
        )
    place = pc.index_in(train.read(["key"])["key"], listed["key"]).combine_chunks()
    rows, place = np.flatnonzero(place.is_valid()), place.drop_null().to_numpy()
    if len(absent := np.setdiff1d(np.arange(len(listed)), place)):
        raise DataError(
            f"{path}: {len(absent):,} keys are not in the train split, for example "
            f"{listed['key'][absent[0]].as_py()!r}. Write keys as `distlnl labels` does, such as "
            f"{train.read(['key'], range(1))['key'][0].as_py()!r}."
        )
    return pa.table({"row": rows, "label": label.take(place)})


def read(place: Location, group: Group, total: int) -> Tensor:
    """From a stored match, the label [n] of each home row or -1. Collective."""
    share = group.home(read_parquet(place, []).num_rows)
    table = read_parquet(place, start=share.start, stop=share.stop)
    rows, listed = (torch.tensor(each.to_numpy()).long() for each in table.columns)
    labels = torch.full((len(group.home(total)),), -1)
    group.store(rows, total, (labels, listed))
    return labels


def load(
    place: Location | None, group: Group, train: Samples, own_rows: int, seed: int
) -> tuple[Tensor, Tensor]:
    """For each home row its trusted label, or -1; and whether it is kept back for the audit.

    An audited row is trained on as if nobody had vouched for it, to measure the corrections.
    Rows from `own_rows` on are the dataset's `trusted` split.
    """
    listed = read(place, group, train.total) if place else torch.full_like(train.given, -1)
    count = int(group.sum((listed >= 0).sum()))
    share = min(_AUDIT_SHARE, _AUDIT_MOST / count) if count >= AUDIT_FROM else 0
    audited = (
        (listed >= 0) & (train.given >= 0) & (chance.uniform(seed, "audit", train.ids) < share)
    )
    return torch.where(train.ids < own_rows, listed, train.given), audited
