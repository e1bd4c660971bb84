"""Room for images that cannot be read where they lie: compressed, in Parquet or as raw pixels."""

from collections.abc import Iterable

from distlnl.data.index import digest
from distlnl.data.sources.listing import File
from distlnl.storage import Location


def spill(
    chunks: Iterable[bytes], origin: File, scratch: Location
) -> tuple[File, list[tuple[int, int]]]:
    """Write what came out of `origin` to one file, and give each chunk's (offset, size) in it."""
    place = scratch / digest([ascii(origin)])
    spans, size = [], 0
    with place.staged() as draft, draft.open("wb") as file:
        for chunk in chunks:
            spans.append((size, len(chunk)))
            size += file.write(chunk)
    return File(place.uri, size, origin.modified), spans
