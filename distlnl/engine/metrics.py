"""What an epoch did, from the columns that the steps left in the label table."""

from typing import Any

import torch
from torch import Tensor

from distlnl.engine.workspace import RankWorkspace
from distlnl.methods.base import Stage


def measure(work: RankWorkspace, stage: Stage) -> dict[str, Any]:
    """Collective. A metric that no row has is left out."""
    rows, labelled = work.rows, work.given >= 0
    seen = rows["predicted"] >= 0
    held = seen & work.held_out & stage.holds_out
    agrees = rows["predicted"] == work.given
    means: dict[str, tuple[Tensor, Tensor]] = {
        name: (rows[name], seen & ~held) for name in ("loss", *stage.terms)
    }
    if work.record.task == "class":
        means |= {"agreement": (agrees, seen & ~held), "held_out_agreement": (agrees, held)}
    if "logits" in rows:
        best = work.codec.best(rows)
        means["labels_changed"] = best != work.given, labelled
        if work.truth is not None:
            means["labels_right"] = best == work.truth, labelled & (work.truth >= 0)
    if "confident" in rows:
        means["confident_share"] = rows["confident"], labelled
        if work.truth is not None:
            means["confident_right"] = (
                work.given == work.truth,
                rows["confident"] & (work.truth >= 0),
            )
    sums = torch.stack(
        [
            torch.stack([values[among].double().sum(), among.sum()])
            for values, among in means.values()
        ]
    )
    found = zip(means, work.group.sum(sums).tolist(), strict=True)
    return {
        **{name: total / count for name, (total, count) in found if count},
        "held_out_rows": int(work.group.sum(held.sum())),
    }
