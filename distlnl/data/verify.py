"""Checks every byte of a dataset that has a checksum."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from distlnl.data.index import Dataset, Split
from distlnl.errors import DataError
from distlnl.hardware import cpu_count
from distlnl.storage import Location


def damaged_files(dataset: Dataset) -> list[str]:
    """A sentence for each index file or shard that is not as it was packed."""
    faults: list[str] = []
    for part in dataset.manifest.parts:
        split = Split(dataset.root, dataset.manifest.classes, (part,))
        try:
            table = split.read(["shard", "offset", "size", "checksum", "key", "position", "label"])
        except DataError as error:
            faults.append(str(error))
            continue
        rows = np.stack([column.to_numpy() for column in table.columns[:4]], 1)
        rows = rows[(rows[:, 2] > 0) & (rows[:, 3] >= 0)]
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        by_shard = np.split(rows[:, 1:], np.searchsorted(rows[:, 0], range(1, len(part.shards))))
        with ThreadPoolExecutor(cpu_count()) as pool:
            faults += filter(None, pool.map(_check, split.shards(), by_shard))
    return faults


def _check(shard: tuple[Location, int], rows: np.ndarray) -> str | None:
    place, size = shard
    if (found := place.size()) != size:
        return f"{place} is {'missing' if found is None else 'cut or changed'}"
    content = memoryview(place.read() if len(rows) else b"")
    wrong = sum(zlib.crc32(content[at : at + length]) != crc for at, length, crc in rows.tolist())
    return f"{place} is damaged in {wrong:,} of its images" if wrong else None
