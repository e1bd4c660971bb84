"""The end of a run: the verdicts, the final model and the result."""

import zlib
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch
import torch
from torch import Tensor

from distlnl.engine import lease
from distlnl.engine.label_table import label_table
from distlnl.engine.result import Audit, Result, write_result
from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import Columns
from distlnl.labelling.verdicts import VERDICTS, Reason, decide, spare_vanishing
from distlnl.storage import parquet_bytes
from distlnl.tasks.scores import Share


def finish(work: RankWorkspace, attempt: str) -> None:
    lease.check(work.run.root, attempt)
    scored = [e for e in work.notes["history"] if "val_accuracy" in e and "test_accuracy" in e]
    best: dict[str, float] = max(scored, key=lambda entry: entry["val_accuracy"], default={})
    result = Result(
        run=str(work.run.root),
        task=work.record.task,
        method=work.config.method,
        model=work.config.model.name,
        frozen=work.recipe.frozen,
        rows=work.own_rows,
        scores=work.scores(),
        best_test_accuracy=best.get("test_accuracy"),
        embedded=work.notes["embedded"],
        remarks=work.notes["remarks"],
        details=work.notes["details"],
    )
    if work.record.task == "class":
        result = _with_verdicts(work, result)
    if work.group.rank == 0:
        write_result(work.run, replace(result, model_checksum=_write_model(work)))


def _with_verdicts(work: RankWorkspace, result: Result) -> Result:
    group, run, train = work.group, work.run, work.train
    findings = work.config.chosen.conclude(work)
    findings = spare_vanishing(group, work.record.classes, findings, work.given)
    # The belief about a `validation` row never weighed its label.
    findings = replace(findings, relabels=(work.given >= 0) & findings.relabels)
    unaided = decide(work.codec, findings, train.given, train.sound)
    decided = decide(work.codec, findings, train.given, train.sound, work.trusted)
    decided["reason"][work.left_out] = Reason.LEFT_OUT.code
    table = label_table(work, decided, findings)
    if group.rank == 0:
        run.labels.remove()
    group.barrier()
    (run.labels / f"part-{group.rank:05d}.parquet").write(parquet_bytes(table))

    def total(column: pa.ChunkedArray) -> float:
        return float(group.sum(torch.tensor(pc.sum(column).as_py() or 0, dtype=torch.float64)))

    judged, right = total(table["p_given"].is_valid()), total(table["p_given"])
    return replace(
        result,
        verdicts={name: int(total(pc.equal(table["verdict"], name))) for name in VERDICTS},
        wrong_share=1 - right / judged if judged and not findings.unjudged else None,
        duplicates=int(total(table["duplicate_of"].is_valid())),
        audit=_audit(work, unaided, work.trusted.masked_fill(~work.audited, -1)),
        truth=_audit(work, decided, work.truth),
        remarks=result.remarks + findings.remarks,
    )


def _write_model(work: RankWorkspace) -> int:
    work.network.head.fold()
    weights = {
        name: value.cpu().contiguous()
        for name, value in work.network.state_dict().items()
        if not name.startswith("extras.")
    }
    content = safetensors.torch.save(weights)
    work.run.model.write(content)
    return zlib.crc32(content)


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
