"""The collapse guard. A network that teaches itself can drift until classes swallow each other."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from distlnl.engine.workspace import RankWorkspace
from distlnl.labelling.table import RESTING, prefixed, section
from distlnl.labelling.verdicts import WATCHED_ROWS, some_names, vanished_classes

_SOUND = f"{RESTING}sound_"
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
        watched, vanished = before >= WATCHED_ROWS, vanished_classes(before, sizes)
        fault = None
        if vanished.sum() >= max(1, int(watched.sum()) / 10):
            fault = f"classes vanished ({some_names(self.work.record.classes, vanished)})"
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
