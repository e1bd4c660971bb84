"""From beliefs to advice: keep, relabel, review or drop."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import pyarrow as pa
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.labelling.table import Columns, LabelCodec, take

VERDICTS = ("keep", "relabel", "review", "drop")

WATCHED_ROWS = 10
DOUBT = 0.5
"""A label is flagged when its probability of being right is below this."""
MARGIN = 0.35
"""It is replaced when another class is likelier by more than this."""


class Reason(Enum):
    """Each reason implies its verdict."""

    AGREES = "keep", ""
    CONFIRMED = "keep", "trusted"
    CLEAR = "relabel", "another class is clearly likelier"
    CORRECTED = "relabel", "trusted"
    UNCLEAR = "review", "likely wrong, with no safe replacement"
    DOUBTED = "review", "the model prefers another class, but the evidence is weak"
    UNJUDGED = "review", "the labels cannot be predicted from the pictures"
    UNLABELLED = "review", "no label"
    OFF_TOPIC = "drop", "off-topic"
    LEFT_OUT = "drop", "left out by noise.imbalance"
    UNREADABLE = "drop", "not a readable image"

    @property
    def code(self) -> int:
        return list(Reason).index(self)


@dataclass(frozen=True, slots=True)
class Findings:
    """What a method believes about a rank's n home rows."""

    belief: Columns
    """Log-probabilities of the true class, compressed by the codec."""
    relabels: bool | Tensor = True
    """Whether, or for which rows [n], the belief may replace labels."""
    unjudged: bool = False
    """Set if the pictures say nothing of the labels, so that none can be relied on."""
    doubted: Tensor | None = None
    """[n] rows to review even where the belief keeps their label."""
    off_topic: Tensor | None = None
    """[n] rows that belong to no class."""
    duplicate_of: Tensor | None = None
    """[n] the id of one row among each row's copies and itself, the same for all of them."""
    neighbours: Tensor | None = None
    """[n, 3] the ids of each row's nearest others, for people to look at."""
    remarks: list[str] = field(default_factory=list)
    """Sentences that the user should read."""


def decide(
    codec: LabelCodec,
    findings: Findings,
    given: Tensor,
    sound: Tensor,
    trusted: Tensor | None = None,
) -> Columns:
    """The columns `label`, `suggested`, `confidence`, `p_given` and `reason` (a code).

    Args:
        given: [n] the labels that came in, negative where there was none.
        sound: [n] whether the row has a readable image.
        trusted: [n] the right label, negative where nobody vouched for one.
    """

    def summarise(rows: slice) -> Columns:
        belief = codec.expand(take(findings.belief, rows)).softmax(1)
        confidence, suggested = belief.max(1)
        p_given = belief.gather(1, given[rows, None].clamp(min=0))[:, 0]
        return {"suggested": suggested, "confidence": confidence, "p_given": p_given}

    result = codec.build(summarise, len(given))
    trusted = torch.full_like(given, -1) if trusted is None else trusted
    vouched = trusted >= 0
    suggested = torch.where(vouched, trusted, result["suggested"])
    confidence = result["confidence"].masked_fill(vouched, 1)
    p_given = torch.where(vouched, (trusted == given).float(), result["p_given"])

    doubted = p_given < DOUBT
    reason = torch.full_like(given, Reason.AGREES.code)
    # Later lines overrule earlier ones.
    for rows, why in [
        (findings.doubted, Reason.DOUBTED),
        (doubted, Reason.UNCLEAR),
        (doubted & (confidence - p_given > MARGIN) & findings.relabels, Reason.CLEAR),
        (slice(None) if findings.unjudged else None, Reason.UNJUDGED),
        (given < 0, Reason.UNLABELLED),
        (findings.off_topic, Reason.OFF_TOPIC),
        (vouched, Reason.CORRECTED),
        (vouched & (trusted == given), Reason.CONFIRMED),
        (~sound, Reason.UNREADABLE),
    ]:
        if rows is not None:
            reason[rows] = why.code
    replaced = (reason == Reason.CLEAR.code) | (reason == Reason.CORRECTED.code)
    return {
        "label": torch.where(replaced, suggested, given),
        "suggested": suggested.masked_fill(~sound, -1),
        "confidence": confidence.masked_fill(~sound, torch.nan),
        "p_given": p_given.masked_fill(
            ~sound | (given < 0) | (findings.unjudged & ~vouched), torch.nan
        ),
        "reason": reason,
    }


def vanished_classes(before: Tensor, after: Tensor) -> Tensor:
    """[C] from the classes' sizes: those that had some rows, and have next to none left."""
    return (before >= WATCHED_ROWS) & (after < 0.02 * before)


def some_names(classes: Sequence[str], chosen: Tensor) -> str:
    names = [classes[number] for number in chosen.nonzero()[:, 0].tolist()]
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def spare_vanishing(
    group: Group, classes: Sequence[str], findings: Findings, given: Tensor
) -> Findings:
    """The last guard, for every method: the verdicts must empty no class. Collective."""
    count, labelled = len(classes), given >= 0
    labels = decide(LabelCodec(count), findings, given, labelled)["label"]
    vanished = vanished_classes(
        *(group.sum(torch.bincount(each[labelled], minlength=count)) for each in (given, labels))
    )
    if not vanished.any():
        return findings
    remark = (
        f"Nearly all rows of some classes look like others ({some_names(classes, vanished)}). "
        "They keep their labels, for review: these may be second names for a class."
    )
    return replace(findings, relabels=~vanished[given], remarks=[*findings.remarks, remark])


def look_up(values: pa.Array, ids: Tensor) -> pa.Array:
    """The values at some places, and null for a negative one."""
    return values.take(pa.array(ids.numpy(), mask=ids.numpy() < 0))


def named(classes: pa.Array, given: Tensor, decided: Columns) -> dict[str, pa.Array]:
    """The columns of the label table that `decide` fills, as users read them."""
    verdicts, reasons = map(pa.array, zip(*(reason.value for reason in Reason), strict=True))
    return {
        "given": look_up(classes, given),
        "label": look_up(classes, decided["label"]),
        "suggested": look_up(classes, decided["suggested"]),
        "confidence": pa.array(decided["confidence"].numpy(), from_pandas=True),
        "p_given": pa.array(decided["p_given"].numpy(), from_pandas=True),
        "verdict": look_up(verdicts, decided["reason"]),
        "reason": look_up(reasons, decided["reason"]),
    }
