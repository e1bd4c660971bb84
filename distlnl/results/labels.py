"""The label table of a finished run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.storage import read_parquet

COLUMNS = [
    "key",
    "given",
    "label",
    "suggested",
    "confidence",
    "p_given",
    "verdict",
    "reason",
    "duplicate_of",
]


def label_parts(run: Run, columns: list[str] | None = COLUMNS) -> Iterator[pa.Table]:
    """The label table in source order, a part at a time.

    The files also hold each row's id as `row` and, for `auto`, the ids of its `neighbours`.
    """
    result = read_result(run)
    if result.task != "class":
        raise RunError(
            f"{run.root} has no label table: only the class task has, not {result.task}."
        )
    missing = result.rows
    for place in run.labels.children():
        if place.name.startswith("part-"):
            part = read_parquet(place, columns)
            missing -= len(part)
            yield part
    if missing:
        raise RunError(
            f"{run.labels} lacks {missing:,} rows. Delete {run.result} and run `distlnl train` "
            "again, which writes them from the last commit."
        )


def class_ids(table: pa.Table, column: str, classes: tuple[str, ...]) -> np.ndarray:
    """[N] the place in `classes` of each name in a column, or -1 where it has none."""
    found = pc.index_in(table[column], pa.array(classes))
    return found.fill_null(-1).to_numpy().astype(np.int64)


def having(table: pa.Table, column: str, value: str) -> np.ndarray:
    """[N] the rows with this value."""
    return pc.equal(table[column], value).fill_null(False).to_numpy()
