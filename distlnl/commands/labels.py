"""`labels`."""

import pyarrow as pa

from distlnl.engine.run import Run
from distlnl.results.labels import label_parts
from distlnl.storage import PathLike
from distlnl.tables import table_file, write_table


def labels(run: PathLike, out: PathLike | None = None) -> pa.Table:
    """The corrected label table, in source order; also written to `out` (.csv or .parquet)."""
    place = None if out is None else table_file(out)
    table = pa.concat_tables(label_parts(Run.at(run)))
    if place:
        write_table([table], place)
    return table
