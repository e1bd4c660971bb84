"""`judge`: verdicts from the user's own embeddings."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.errors import DataError
from distlnl.hardware import default_device
from distlnl.results.vectors import Embedded, judge_vectors
from distlnl.storage import PathLike
from distlnl.tables import table_file, write_table


def judge(
    embeddings: Any,
    labels: Any,
    *,
    keys: Any = None,
    trusted: Any = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> pa.Table:
    """The label table for vectors of any kind, by the judge that `auto` uses. Needs no images.

    Args:
        embeddings: [N, D] numbers, from an encoder that was not trained on these labels.
        labels: [N] names or numbers, with None or NaN where there is no label.
        keys: [N] a name for each row. Default: its place.
        trusted: [N] True where the label is known to be right.
        out: A .csv or .parquet file to write the table to.
    """
    place, features = None if out is None else table_file(out), _features(embeddings)
    count = len(features)
    names = _column(labels, "labels", count)
    classes = names.filter(features[:, 0].isfinite().numpy()).drop_null()
    if len(classes) == 0 or len(classes.unique()) < 2:
        raise DataError("labels: judging needs finite embeddings of at least two classes.")
    classes = names.drop_null().unique().sort()
    vouched = _column(np.zeros(count, bool) if trusted is None else trusted, "trusted", count)
    if not pa.types.is_boolean(vouched.type):
        raise DataError(f"trusted holds {vouched.type} values. Give True or False for each row.")
    rows = Embedded(
        features,
        torch.tensor(pc.index_in(names, classes).fill_null(-1).to_numpy()).long(),
        torch.tensor(vouched.fill_null(False).to_numpy(zero_copy_only=False)),
        classes,
        _column(np.arange(count) if keys is None else keys, "keys", count),
    )
    table, remarks = judge_vectors(rows, Group(device=default_device()), seed)
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    if place:
        write_table([table], place)
    return table


def _features(embeddings: Any) -> Tensor:
    """A float32 copy, in which a row that is not finite throughout is NaN."""
    try:
        if isinstance(embeddings, Tensor):
            features = embeddings.detach().to("cpu", torch.float32, copy=True)
        else:
            features = torch.from_numpy(np.array(embeddings, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise DataError(f"embeddings must be an array [N, D] of numbers: {error}") from None
    if features.ndim != 2 or not features.numel():
        raise DataError(
            f"embeddings has the shape {list(features.shape)}. Give a vector for each row: [N, D]."
        )
    return features.masked_fill_(~features.isfinite().all(1, keepdim=True), torch.nan)


def _column(values: Any, name: str, count: int) -> pa.Array:
    try:
        plain = values.cpu().numpy() if isinstance(values, Tensor) else values
        column = pa.array(plain, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"{name} must be a flat list of values of one type: {error}") from None
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if pa.types.is_nested(column.type):
        raise DataError(f"{name} holds lists. Give one value for each row.")
    if len(column) != count:
        raise DataError(f"{name} has {len(column):,} rows and embeddings {count:,}. Align them.")
    return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column
