"""The label table for embeddings that the user made, by the judge of `auto`."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.engine import trusted
from distlnl.labelling.case import Case, directions
from distlnl.labelling.judge import judge
from distlnl.labelling.table import LabelCodec
from distlnl.labelling.verdicts import Findings, decide, look_up, named, spare_vanishing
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
    findings = spare_vanishing(
        group, [str(name) for name in rows.classes.to_pylist()], findings, given
    )
    decided = decide(codec, findings, rows.given, sound, given.masked_fill(~pinned, -1))
    columns = named(rows.classes, rows.given, decided)
    columns["reason"] = pc.if_else(sound.numpy(), columns["reason"], NO_VECTOR)
    originals = found.first_copy.masked_fill(found.first_copy == torch.arange(len(given)), -1)
    return pa.table(
        {"key": rows.keys, **columns, "duplicate_of": look_up(rows.keys, originals)}
    ), findings.remarks
