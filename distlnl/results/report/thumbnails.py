"""Small copies of a split's pictures, as data URIs."""

import base64
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch

from distlnl.data.decode import BadImage, decode
from distlnl.data.index import Split
from distlnl.data.stream import EXTENT, Content, contents
from distlnl.hardware import cpu_count

_LOSSLESS_SIDE = 16


class Thumbnails:
    """Raises DataError if the split's files have gone or changed."""

    def __init__(self, split: Split) -> None:
        split.check_shards()
        self._shards, self._index = [place for place, _ in split.shards()], split.read(EXTENT)

    def make(self, sides: dict[int, int]) -> dict[int, str]:
        """For row ids and the longer side that each may have, the pictures that can be read."""
        if not sides:
            return {}
        extents = np.stack([c.to_numpy() for c in self._index.take(list(sides)).columns], 1)
        with ThreadPoolExecutor(cpu_count()) as pool:
            files = contents(self._shards, torch.from_numpy(extents))
            made = pool.map(_thumbnail, files, sides.values())
            return {row: uri for row, uri in zip(sides, made, strict=True) if uri}


def _thumbnail(content: Content, side: int) -> str | None:
    try:
        pixels = decode(content or b"", side * 0.75)
    except BadImage:
        return None
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    if scale < 1:
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    # A picture that is small already will be enlarged, and its artefacts with it.
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, 70 if scale < 1 else 90, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    kind, options = ("png", []) if max(height, width) <= _LOSSLESS_SIDE else ("jpeg", jpeg)
    encoded = cv2.imencode(f".{kind}", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"
