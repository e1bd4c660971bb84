"""Soft labels that agree with the label table.

The table has the final probabilities of the suggested and the given class. The last commit has
whole distributions, but from before the verdicts weighed them; they share out what is left.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.engine.commit import DamagedCommitError, manifests, read_file, read_manifest
from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.labelling.store import decode_rows
from distlnl.labelling.table import RESTING, Columns, join, one_hot, section


@dataclass(frozen=True, slots=True)
class Known:
    """A class [B], or -1, and its probability [B]."""

    ids: Tensor
    p: Tensor


def committed_labels(run: Run, rows: int) -> Columns:
    """The label columns of the first so many rows. Empty for a method that keeps none."""
    parts = []
    try:
        for place in manifests(run)[:1]:
            for file in (file for file in read_manifest(place).files if file.rows):
                columns = decode_rows(read_file(run, file), range(rows))
                parts.append(section(f"{RESTING}judged_", columns) or section("", columns))
    except DamagedCommitError as error:
        raise RunError(f"{error}, and soft labels need it. Restore it from a copy.") from None
    return join(parts) if parts else {}


def soft_labels(logits: Tensor, suggested: Known, given: Known) -> Tensor:
    """[B, C]: the known probabilities, the suggested class on top, the rest as in `logits`."""
    first, second = (one_hot(each.ids, logits.shape[1]) for each in (suggested, given))
    second *= 1 - first
    top, free = suggested.p[:, None], 1 - first - second
    fixed = first * top + second * given.p[:, None]
    left = (1 - fixed.sum(1, keepdim=True)).clamp(min=0)
    even = left * free / free.sum(1, keepdim=True).clamp(min=1)
    shaped = left * free * logits.masked_fill(free == 0, -1e9).softmax(1)
    # Even shares never pass the suggested class, so go toward them as far as that takes.
    peak, level = shaped.amax(1, keepdim=True), even.amax(1, keepdim=True)
    share = ((0.99 * top - level) / (peak - level).clamp(min=1e-9)).clamp(0, 1)
    return fixed + torch.lerp(even, shaped, share)
