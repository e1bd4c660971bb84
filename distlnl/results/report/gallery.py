"""The rows and pictures that the page's script shows for review."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlnl.data.index import Split
from distlnl.errors import DataError
from distlnl.results.labels import COLUMNS, having
from distlnl.results.report.queue import TRUSTED, queue, shown
from distlnl.results.report.thumbnails import Thumbnails

PICTURE_BYTES = 14_000_000
TRUSTED_BYTES = 2_500_000
_FEW_ROWS, _LARGE, _MEDIUM, _SMALL = 700, 256, 160, 64
_STEP = 32

Item = dict[str, Any]


def gallery(table: pa.Table, train: Split) -> dict[str, Any]:
    """JSON for `review.js`, of a bounded size whatever the number of rows."""
    queued = queue(table)
    places = shown(table, queued)
    items = _items(table, places, queued)
    try:
        count, pictures = _illustrate(items, Thumbnails(train))
    except (DataError, OSError):
        count, pictures = len(items), None
    trusted = table.select(["key", "label"]).filter(having(table, "reason", TRUSTED))
    fits = trusted.nbytes <= TRUSTED_BYTES
    return {
        "items": sorted(items[:count], key=lambda item: item["turn"] or np.inf),
        "pictures": pictures,
        # Earlier decisions go into the download too, so that each round's file is complete.
        "trusted": list(zip(*trusted.to_pydict().values(), strict=True)) if fits else None,
    }


def _items(table: pa.Table, places: np.ndarray, queued: np.ndarray) -> list[Item]:
    chosen = table.take(places)
    turns = {place: turn for turn, place in enumerate(queued.tolist(), 1)}
    items = chosen.select([*COLUMNS, "row"]).to_pylist()
    originals = _look_up(table, "key", chosen["duplicate_of"].drop_null())
    near = chosen["neighbours"] if "neighbours" in table.column_names else None
    others = {} if near is None else _look_up(table, "row", pc.list_flatten(near).cast(pa.int64()))
    lists = [[]] * len(items) if near is None else near.to_pylist()
    for item, place, ids in zip(items, places.tolist(), lists, strict=True):
        original = originals.get(item["duplicate_of"])
        # A neighbour that the table lacks is in the dataset's `trusted` split.
        related = [others.get(n, {"row": n, "key": "", "label": None}) for n in ids if n >= 0]
        item |= {
            "turn": turns.get(place),
            "original": original,
            "neighbours": [each for each in related if each != original],
        }
    return items


def _look_up(table: pa.Table, column: str, values: pa.ChunkedArray) -> dict[Any, Item]:
    found = table.select(["row", "key", "label"]).filter(pc.is_in(table[column], values))
    return {row[column]: row for row in found.to_pylist()}


def _illustrate(items: list[Item], thumbnails: Thumbnails) -> tuple[int, dict[int, str]]:
    """How many of the items the page has room for, and their pictures by row id."""
    side, own = _LARGE if len(items) <= _FEW_ROWS else _MEDIUM, {item["row"] for item in items}
    pictures: dict[int, str] = {}
    room = PICTURE_BYTES
    for start in range(0, len(items), _STEP):
        rows = [
            each["row"]
            for item in items[start : start + _STEP]
            for each in (item, item["original"], *item["neighbours"])
            if each and each["row"] not in pictures
        ]
        made = thumbnails.make({row: side if row in own else _SMALL for row in rows})
        room -= sum(map(len, made.values()))
        if room < 0:
            return start, pictures
        pictures |= made
    return len(items), pictures
