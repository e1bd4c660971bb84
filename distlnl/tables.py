"""Tables for people, as CSV or Parquet files."""

from collections.abc import Iterable
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from distlnl.errors import ConfigError
from distlnl.storage import Location, PathLike

_CSV_START = b'"key","'
_MARK = {b"written_by": b"distlnl"}


def table_file(out: PathLike) -> Location:
    """A place for a table: a new file, or one that holds an earlier table of ours."""
    place = Location.of(out)
    if not place.name.lower().endswith((".csv", ".parquet")) or place.is_folder():
        raise ConfigError(f"--out {out} must be a file that ends in .csv or .parquet.")
    if place.size() and not _is_ours(place):
        raise ConfigError(
            f"--out {out} would replace a file that another program wrote or saved. Choose "
            "another name, or delete it."
        )
    return place


def _is_ours(place: Location) -> bool:
    """Spreadsheets and pandas save a header without the quotes that ours has."""
    if place.name.lower().endswith(".csv"):
        return place.read_range(0, len(_CSV_START)) == _CSV_START
    try:
        with place.open() as file:
            return pq.read_schema(file).metadata == _MARK
    except pa.ArrowException:
        return False


def write_table(parts: Iterable[pa.Table], place: Location) -> None:
    as_csv = place.name.lower().endswith(".csv")
    tables = map(_for_spreadsheets, parts) if as_csv else iter(parts)
    first = next(tables)
    kind = pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter
    with place.staged() as draft, kind(str(draft), first.schema.with_metadata(_MARK)) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run. Our readers take it off."""
    columns = [
        pc.replace_substring_regex(column, r"^('*[=+\-@])", r"'\1")
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)
