"""The collapse guard. A network that teaches itself can drift until classes swallow each other."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import RESTING, prefixed, section
from distlnl.labelling.verdicts import Findings

_SOUND = f"{RESTING}sound_"
_WATCHED_ROWS = 10
_HELD_OUT_ROWS = 30


@dataclass(frozen=True, slots=True)
class Guard:
    """Watches one stage. It keeps a copy of the last sound labels in the label table."""

    work: RankWorkspace

    def begin(self) -> None:
        history = self.work.notes["history"]
        agreement = history[-1].get("held_out_agreement") if history else None
        self.work.notes["guard"] = {"best": agreement or 0.0, "sizes": self._sizes().tolist()}
        self._keep()

    def check(self, agreement: float | None, rows: int) -> str | None:
        """What went wrong in the last epoch, if anything did. The sound labels are then back."""
        memory, sizes = self.work.notes["guard"], self._sizes()
        before = torch.tensor(memory["sizes"])
        watched, vanished = before >= _WATCHED_ROWS, _vanished(before, sizes)
        fault = None
        if vanished.sum() >= max(1, int(watched.sum()) / 10):
            fault = f"classes vanished ({_list(self.work, vanished)})"
        falling = False
        if agreement is not None and rows >= _HELD_OUT_ROWS:
            best = memory["best"] = max(memory["best"], agreement)
            error = math.sqrt(best * (1 - best) / rows)
            falling = agreement < best - max(2 * error, 0.05 * best)
            if agreement < best - max(4 * error, 0.25 * best):
                fault = fault or f"held-out agreement fell from {best:.0%} to {agreement:.0%}"
        if fault:
            self.work.rows |= section(_SOUND, self.work.rows)
        elif not falling and not (watched & (sizes < 0.2 * before)).any():
            self._keep()
        return fault

    def end(self) -> None:
        for name in section(_SOUND, self.work.rows):
            del self.work.rows[_SOUND + name]
        del self.work.notes["guard"]

    def _keep(self) -> None:
        self.work.rows |= prefixed(_SOUND, self.work.rows)

    def _sizes(self) -> Tensor:
        work = self.work
        return work.count_classes(work.codec.best(work.rows).masked_fill(work.given < 0, -1))


def _vanished(before: Tensor, after: Tensor) -> Tensor:
    return (before >= _WATCHED_ROWS) & (after < 0.02 * before)


def _list(work: RankWorkspace, classes: Tensor) -> str:
    names = [work.record.classes[number] for number in classes.nonzero()[:, 0].tolist()]
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def spare_vanishing(work: RankWorkspace, findings: Findings, labels: Tensor) -> Findings:
    """The last guard, for every method: verdicts that end in these labels [n] empty no class."""
    vanished = _vanished(
        work.class_sizes, work.count_classes(labels.masked_fill(work.given < 0, -1))
    )
    if not vanished.any():
        return findings
    remark = (
        f"Nearly all rows of some classes look like other classes ({_list(work, vanished)}). They "
        "keep their labels, for review: these may be second names for a class."
    )
    return replace(findings, relabels=~vanished[work.given], remarks=[*findings.remarks, remark])
