"""The label rows that a rank borrows from their homes for an epoch, so that steps stay local."""

import torch

from distlnl.collectives import Group
from distlnl.data.plan import Plan
from distlnl.labelling.table import RESTING, Columns

_PIECE = 1 << 16
"""Rows that go home at a time, so that no second copy of the table is made."""


class Loan:
    """The constructor and `give_back` are collective."""

    def __init__(self, group: Group, rows: Columns, total: int, plan: Plan, first: int = 0) -> None:
        """`rows` are this rank's home rows, and `first` is the step to start at."""
        self._group, self._rows, self._total, self._plan = group, rows, total, plan
        self._returned = first
        names = sorted(name for name in rows if not name.startswith(RESTING))
        columns = group.fetch_all([rows[name] for name in names], plan.ids, total)
        self.table = {name: c.to(group.device) for name, c in zip(names, columns, strict=True)}
        """The rows `plan.ids`, on the device."""

    def give_back(self, step: int) -> None:
        """Send home the rows that the steps before this one have visited since they last went."""
        group, plan = self._group, self._plan
        visited = torch.zeros(len(plan.ids), dtype=torch.bool)
        visited[plan.slots[self._returned : step]], self._returned = True, step
        slots = visited[: plan.padding].nonzero()[:, 0]
        for start in range(0, int(group.max(torch.tensor(len(slots)))), _PIECE):
            piece = slots[start : start + _PIECE]
            pairs = [
                (self._rows[name], column.index_select(0, piece.to(group.device)).cpu())
                for name, column in self.table.items()
            ]
            group.store(plan.ids[piece], self._total, *pairs)
