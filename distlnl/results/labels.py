"""The label table of a finished run."""

from collections.abc import Iterator

import pyarrow as pa

from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.storage import read_parquet


def label_parts(run: Run) -> Iterator[pa.Table]:
    """The label table in source order, a part at a time."""
    missing = read_result(run).rows
    for place in run.labels.children():
        if place.name.startswith("part-"):
            part = read_parquet(place).drop_columns("row")
            missing -= len(part)
            yield part
    if missing:
        raise RunError(
            f"{run.labels} lacks {missing:,} rows. Delete {run.result} and run `distlnl train` "
            "again, which writes them from the last commit."
        )
