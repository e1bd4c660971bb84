"""The label table for embeddings that the user made, by the judge of `auto`."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.engine import trusted
from distlnl.engine.guard import spare_vanishing
from distlnl.labelling.case import Case, directions
from distlnl.labelling.judge import judge
from distlnl.labelling.table import LabelCodec
from distlnl.labelling.verdicts import Findings, Reason, decide
from distlnl.neighbors.exact import usable

NO_VECTOR = "the embedding is not finite"


@dataclass(frozen=True, slots=True)
class Embedded:
    features: Tensor
    """[N, D] with NaN for a row that has none."""
    given: Tensor
    """[N] places in `classes`, negative where there is no label."""
    trusted: Tensor
    """[N] the rows whose label is known to be right."""
    classes: pa.Array
    keys: pa.Array


def judge_vectors(rows: Embedded, group: Group, seed: int) -> tuple[pa.Table, list[str]]:
    """The label table, and remarks that the user should read."""
    codec, sound = LabelCodec(len(rows.classes)), usable(rows.features)
    given = rows.given.masked_fill(~sound, -1)
    pinned = rows.trusted & (given >= 0)
    centre = sum(part.double().nansum(0) for part in rows.features.split(16384)) / sound.sum()
    weight = torch.where(pinned, trusted.WEIGHT, 1.0) * (given >= 0)
    vectors = directions(rows.features, centre.float())
    found = judge(Case(group, codec, len(given), vectors, given, pinned, weight, seed))
    findings = Findings(
        found.belief,
        unjudged=found.probe.blind,
        off_topic=found.off_topic,
        remarks=found.probe.remarks(),
    )
    unaided = decide(codec, findings, rows.given, sound, torch.full_like(given, -1))
    findings = spare_vanishing(_as_workspace(rows.classes, given), findings, unaided["label"])
    decided = decide(codec, findings, rows.given, sound, given.masked_fill(~pinned, -1))

    def look_up(values: pa.Array, ids: Tensor) -> pa.Array:
        return values.take(pa.array(ids.numpy(), mask=ids.numpy() < 0))

    reasons = [NO_VECTOR if each is Reason.UNREADABLE else each.value[1] for each in Reason]
    originals = found.first_copy.masked_fill(found.first_copy == torch.arange(len(given)), -1)
    columns = {
        "key": rows.keys,
        "given": look_up(rows.classes, rows.given),
        "label": look_up(rows.classes, decided["label"]),
        "suggested": look_up(rows.classes, decided["suggested"]),
        "confidence": pa.array(decided["confidence"].numpy(), from_pandas=True),
        "p_given": pa.array(decided["p_given"].numpy(), from_pandas=True),
        "verdict": look_up(pa.array([each.value[0] for each in Reason]), decided["reason"]),
        "reason": look_up(pa.array(reasons), decided["reason"]),
        "duplicate_of": look_up(rows.keys, originals),
    }
    return pa.table(columns), findings.remarks


def _as_workspace(classes: pa.Array, given: Tensor) -> Any:
    """As much of a run's workspace as the last guard reads."""

    def count(labels: Tensor) -> Tensor:
        return torch.bincount(labels[labels >= 0], minlength=len(classes))

    record = SimpleNamespace(classes=[str(name) for name in classes.to_pylist()])
    return SimpleNamespace(
        given=given, class_sizes=count(given), count_classes=count, record=record
    )
