"""The label table that users read: names in place of ids, in the order of the source."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns
from distlnl.labelling.verdicts import Findings, named


def label_table(work: RankWorkspace, decided: Columns, findings: Findings) -> pa.Table:
    """This rank's stretch of the table. Collective."""
    table = _name(work, decided)
    if findings.neighbours is not None:
        ids = findings.neighbours
        table = table.append_column(
            "neighbours", pa.FixedSizeListArray.from_arrays(ids.flatten().numpy(), ids.shape[1])
        )
    return _in_source_order(work, table, findings.duplicate_of)


def _name(work: RankWorkspace, decided: Columns) -> pa.Table:
    """The home rows as users read them: names in place of ids."""
    index = work.train.split.read(["key", "position", "problem"], work.train.home)
    columns = named(pa.array(work.record.classes), work.train.given, decided)
    columns["reason"] = pc.coalesce(index["problem"], columns["reason"])
    return pa.table(
        {
            "key": index["key"],
            **columns,
            "row": work.train.ids.numpy(),
            "position": index["position"],
        }
    )


def _in_source_order(work: RankWorkspace, table: pa.Table, originals: Tensor | None) -> pa.Table:
    """Deal the rows out by source position, by way of the rank that knows their original's key."""
    group, keys, ids = work.group, table["key"], work.train.ids
    originals = ids if originals is None else _first_in_source(work, table, originals)
    table = table.append_column(
        "original", pa.array(originals.numpy(), mask=(originals == ids).numpy())
    )
    table = table.filter((ids < work.own_rows).numpy())
    table = _send(group, table, pc.coalesce(table["original"], table["row"]), work.total)
    copied = keys.take(pc.subtract(table["original"], work.train.home.start))
    table = table.add_column(table.column_names.index("row"), "duplicate_of", copied)
    table = _send(group, table, table["position"], work.own_rows)
    return table.sort_by("position").drop_columns(["position", "original"])


def _first_in_source(work: RankWorkspace, table: pa.Table, groups: Tensor) -> Tensor:
    """For each row, the id of the member of its group [n] that comes first in the source."""
    group, total, home, ids = work.group, work.total, work.train.home, work.train.ids
    positions = torch.where(ids < work.own_rows, torch.tensor(table["position"].to_numpy()), ids)
    leaders, ranks = group.send(group.owner(groups, total), groups, positions * total + ids)
    first = torch.full_like(ids, total * total).scatter_reduce_(
        0, leaders - home.start, ranks, "amin"
    )
    return group.fetch(first, groups, total) % total


def _send(group: Group, table: pa.Table, ids: pa.ChunkedArray, total: int) -> pa.Table:
    """Send each row to the home of its id."""
    if group.size == 1:
        return table
    owners = group.owner(torch.tensor(ids.to_numpy()), total).numpy()
    letters = []
    for rank in range(group.size):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.take(np.flatnonzero(owners == rank)))
        letters.append(sink.getvalue().to_pybytes())
    return pa.concat_tables(pa.ipc.open_stream(letter).read_all() for letter in group.deal(letters))
