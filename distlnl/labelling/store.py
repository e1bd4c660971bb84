"""The label table on disk: Parquet parts that pandas or DuckDB reads directly."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from distlnl.labelling.table import Columns
from distlnl.storage import parquet_bytes


def encode_rows(columns: Columns, ids: range) -> pa.Buffer:
    """A Parquet file of the rows `ids`. A column [n, k] becomes a list of k values."""
    arrays = {"row": pa.array(np.arange(ids.start, ids.stop))}
    for name, column in columns.items():
        values = pa.array(column.reshape(-1).numpy())
        lists = column.ndim == 2
        arrays[name] = (
            pa.FixedSizeListArray.from_arrays(values, column.shape[1]) if lists else values
        )
    # Splitting floats into byte planes is smaller than a dictionary, and six times as fast.
    floats = [
        f"{name}.list.element" if column.ndim == 2 else name
        for name, column in columns.items()
        if column.dtype == torch.float32
    ]
    return parquet_bytes(pa.table(arrays), use_dictionary=False, use_byte_stream_split=floats)


def decode_rows(content: bytes, ids: range) -> Columns:
    """The columns of such a file, for those of its rows that are among `ids`."""
    table = pq.read_table(pa.BufferReader(content))
    start, stop = np.searchsorted(table["row"].to_numpy(), [ids.start, ids.stop])
    table = table.slice(start, stop - start).drop_columns("row")
    columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        array = chunks.combine_chunks()
        shape = [array.type.list_size] if pa.types.is_fixed_size_list(array.type) else []
        values = (array.flatten() if shape else array).to_numpy(zero_copy_only=False, writable=True)
        columns[name] = torch.from_numpy(values).view(len(table), *shape)
    return columns
