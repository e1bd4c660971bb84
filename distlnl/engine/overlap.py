"""Copies across splits: a test picture that is also trained on flatters the scores."""

from collections import ChainMap

import pyarrow as pa
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.samples import Samples
from distlnl.engine.supervision import Supervision
from distlnl.neighbors.exact import nearest
from distlnl.tables import write_table


def record(
    work: Supervision, queries: dict[str, Tensor], vectors: Tensor, cosine: float
) -> list[str]:
    """List the rows of other splits that are this close to a train row, and say so. Collective.

    Args:
        queries: by split, a column of unit vectors.
        vectors: that of the train split.
    """
    group, place, tables, remarks = work.group, work.run.root / "overlap.csv", [], []
    for name, asked in queries.items():
        samples, found = work.splits[name], nearest(group, asked, vectors, work.total, 1)
        rows = (found.cosines[:, 0] >= cosine).nonzero()[:, 0]
        own, copied = group.gather(samples.ids[rows]), group.gather(found.ids[rows, 0].long())
        if len(own):
            remarks.append(
                f"{len(own):,} of the {samples.total:,} {name} pictures have a near-copy in the "
                f"train split, which flatters the scores. They are listed in {place.name}."
            )
            keys = {
                "key": _keys(group, samples, own),
                "train_key": _keys(group, work.train, copied),
            }
            tables.append(pa.table({"split": [name] * len(own), **keys}))
    if tables and group.rank == 0:
        write_table(tables, place)
    return remarks


def _keys(group: Group, samples: Samples, ids: Tensor) -> list[str]:
    """The keys of some rows, each looked up by its home."""
    home = samples.home
    mine = ids[(ids >= home.start) & (ids < home.stop)]
    keys = samples.split.read(["key"], home)["key"].take((mine - home.start).numpy())
    found = group.collect(dict(zip(mine.tolist(), keys.to_pylist(), strict=True)))
    return list(map(ChainMap(*found).__getitem__, ids.tolist()))
