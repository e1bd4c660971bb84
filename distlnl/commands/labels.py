"""`labels`."""

import pyarrow as pa

from distlnl.engine.run import Run
from distlnl.results.tables import label_parts, table_file, write_table
from distlnl.storage import PathLike


def labels(run: PathLike, out: PathLike | None = None) -> pa.Table:
    """The corrected label table, in source order; also written to `out` (.csv or .parquet)."""
    place = None if out is None else table_file(out)
    table = pa.concat_tables(label_parts(Run.at(run)))
    if place:
        write_table([table], place)
    return table
