"""The end of a run: verdicts in source order, the final model and the result."""

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.engine import lease
from distlnl.engine.result import Audit, Result, write_result
from distlnl.engine.scores import Share
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns
from distlnl.labelling.verdicts import VERDICTS, Reason, decide
from distlnl.storage import parquet_bytes


def finish(work: RankWorkspace, attempt: str) -> None:
    group, run, train = work.group, work.run, work.train
    findings = work.config.chosen.conclude(work)
    decided = decide(work.codec, findings, train.given, train.sound, work.trusted)
    decided["reason"][work.left_out] = Reason.LEFT_OUT.code
    unaided = decide(
        work.codec, findings, train.given, train.sound, torch.full_like(train.given, -1)
    )
    table = _in_source_order(work, _name(work, decided), findings.duplicate_of)

    lease.check(run.root, attempt)
    if group.rank == 0:
        run.labels.remove()
    group.barrier()
    (run.labels / f"part-{group.rank:05d}.parquet").write(parquet_bytes(table))

    def count(mask: pa.ChunkedArray) -> int:
        return int(group.sum(torch.tensor(pc.sum(mask).as_py() or 0)))

    doubt = float(group.sum(torch.tensor(pc.sum(pc.subtract(1, table["p_given"])).as_py() or 0.0)))
    scored = [e for e in work.notes["history"] if "val_accuracy" in e and "test_accuracy" in e]
    result = Result(
        run=str(run.root),
        method=work.config.method,
        model=work.config.model.name,
        frozen=bool(work.config.model.frozen),
        rows=work.own_rows,
        verdicts={verdict: count(pc.equal(table["verdict"], verdict)) for verdict in VERDICTS},
        wrong_share=doubt / judged if (judged := count(table["p_given"].is_valid())) else None,
        duplicates=count(table["duplicate_of"].is_valid()),
        scores=work.scores(),
        best_test_accuracy=max(scored, key=lambda e: e["val_accuracy"])["test_accuracy"]
        if scored
        else None,
        audit=_audit(work, unaided, work.trusted.masked_fill(~work.audited, -1)),
        truth=_audit(work, decided, work.truth),
        embedded=work.notes["embedded"],
        remarks=work.notes["remarks"] + findings.remarks,
        model_checksum=0,
        details=work.notes["details"],
    )
    if group.rank == 0:
        write_result(run, replace(result, model_checksum=_write_model(work)))


def _write_model(work: RankWorkspace) -> int:
    work.network.head.fold()
    weights = {name: value.cpu().contiguous() for name, value in work.network.state_dict().items()}
    content = safetensors.torch.save(weights)
    work.run.model.write(content)
    return zlib.crc32(content)


def _name(work: RankWorkspace, decided: Columns) -> pa.Table:
    """The home rows as users read them: names in place of ids."""
    index = work.train.split.read(["key", "position", "problem"], work.train.home)

    def names(ids: Tensor) -> pa.Array:
        return pa.array(work.record.classes).take(pa.array(ids.numpy(), mask=ids.numpy() < 0))

    verdict, reason = (
        pa.array(texts).take(decided["reason"].numpy())
        for texts in zip(*(r.value for r in Reason), strict=True)
    )
    return pa.table(
        {
            "key": index["key"],
            "given": names(work.train.given),
            "label": names(decided["label"]),
            "suggested": names(decided["suggested"]),
            "confidence": pa.array(decided["confidence"].numpy(), from_pandas=True),
            "p_given": pa.array(decided["p_given"].numpy(), from_pandas=True),
            "verdict": verdict,
            "reason": pc.coalesce(index["problem"], reason),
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


def _audit(work: RankWorkspace, decided: Columns, truth: Tensor | None) -> Audit | None:
    if truth is None:
        return None
    rows = (
        (truth >= 0) & (work.train.given >= 0) & work.train.sound & (work.train.ids < work.own_rows)
    )
    if not work.group.sum(rows.sum()):
        return None

    def share(hits: Tensor, among: Tensor) -> Share:
        return Share.of(*work.group.sum(torch.stack([(hits & among).sum(), among.sum()])).tolist())

    before, after = work.train.given == truth, decided["label"] == truth
    flagged = torch.tensor([reason.value[0] != "keep" for reason in Reason])[decided["reason"]]
    precision, recall = share(~before, rows & flagged), share(flagged, rows & ~before)
    return Audit(
        fixed=share(after, rows & ~before),
        broken=share(~after, rows & before),
        right_before=share(before, rows),
        right_after=share(after, rows),
        precision=precision,
        recall=recall,
        f1=2 * recall.count / max(precision.total + recall.total, 1),
    )
