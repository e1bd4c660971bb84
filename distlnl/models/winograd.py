"""3 x 3 convolutions by Winograd's minimal filtering (Lavin and Gray, CVPR 2016), for CPUs.

A tile of 4 x 4 outputs takes 36 products for each pair of channels, where the direct way takes 144.
The result is the same to about 1e-6. Pictures are rows of pixels [B H W, C] here, and the
transforms into and out of tiles are sparse matrices that hold the padding and the overlap too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 1.5, -1.5)}
"""For each side of a tile, where its polynomials are evaluated. Pairs keep the matrices sparse."""
_FEWEST_TILES, _CHUNK_TILES = 16, 512
"""Enough to repay reading the transformed filters, and few enough to stay in the cache."""


@cache
def _transforms(tile: int) -> tuple[Tensor, ...]:
    """The paper's B^T, G and A^T, each for both axes at once."""
    points = torch.tensor(_POINTS[tile], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    matrices = evaluation(tile + 2).inverse().T, evaluation(3), evaluation(tile).T
    exact = (m.where(m.abs() > 1e-9, 0).contiguous() for m in matrices)
    return tuple(torch.kron(m, m).float() for m in exact)


@dataclass(frozen=True, slots=True)
class _Sparse:
    """A matrix in compressed rows. `embedding_bag` is torch's fastest product with a dense one."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> "_Sparse":
        rows, order = rows.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(height))
        return cls(columns[order].int(), starts.int(), values[order])

    def __matmul__(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            dense.flatten(0, -2),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
        )


@lru_cache(128)
def _links(shape: tuple[int, ...], tile: int, halo: int) -> tuple[_Sparse, _Sparse]:
    """From the pixels of [B, H, W] to [positions, tiles], and the transpose of that.

    With a halo of 1 it is the inputs' transform; with 0, the transpose is the outputs'.
    """
    matrix = _transforms(tile)[0] if halo else _transforms(tile)[2].T
    pixels, side = torch.arange(torch.Size(shape).numel()).view(shape), tile + 2 * halo
    margins = halo, halo + -shape[2] % tile, halo, halo + -shape[1] % tile
    tiles = functional.pad(pixels, margins, value=-1).unfold(1, side, tile).unfold(2, side, tile)
    tiles = tiles.reshape(-1, side * side)
    position, place = matrix.nonzero().unbind(1)
    number, entry = (tiles[:, place] >= 0).nonzero().unbind(1)
    slot, pixel = position[entry] * len(tiles) + number, tiles[number, place[entry]]
    values = matrix[position, place][entry]
    return (
        _Sparse.of(slot, pixel, values, len(matrix) * len(tiles)),
        _Sparse.of(pixel, slot, values, pixels.numel()),
    )


def _tiled(pixels: Tensor, tile: int, halo: int) -> Tensor:
    """[B, H, W, C] to [positions, tiles, C]."""
    product = _links(pixels.shape[:3], tile, halo)[0] @ pixels
    return product.view((tile + 2) ** 2, -1, pixels.shape[3])


def _untiled(tiles: Tensor, like: Tensor, tile: int, halo: int) -> Tensor:
    return (_links(like.shape[:3], tile, halo)[1] @ tiles).view(*like.shape[:3], -1)


def _tiles_in(image: Tensor, tile: int) -> int:
    return -(-image.shape[2] // tile) * -(-image.shape[3] // tile)


def _chunks(tile: int, *images: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Some pictures [b, H, W, C] at a time of each channels-last tensor."""
    step = max(1, _CHUNK_TILES // _tiles_in(images[0], tile))
    return zip(*(each.permute(0, 2, 3, 1).split(step) for each in images), strict=True)


def transformed(weight: Tensor, tile: int) -> Tensor:
    """[K, C, 3, 3] to [positions, K, C]."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (_transforms(tile)[1] @ taps).view(-1, *weight.shape[:2])


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, filters: Tensor, tile: int) -> Tensor:
        context.save_for_backward(images, filters)
        context.tile = tile
        shape = len(images), filters.shape[1], *images.shape[2:]
        output = torch.empty(shape, memory_format=torch.channels_last)
        for x, y in _chunks(tile, images, output):
            y.copy_(_untiled(_tiled(x, tile, 1) @ filters.mT, x, tile, 0))
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (images, filters), tile = context.saved_tensors, context.tile
        by_images, by_filters = torch.empty_like(images), torch.empty_like(filters)
        for number, (x, dx, dy) in enumerate(_chunks(tile, images, by_images, gradients[0])):
            dy = _tiled(dy, tile, 0)
            by_filters.baddbmm_(dy.mT, _tiled(x, tile, 1), beta=min(number, 1))
            dx.copy_(_untiled(dy @ filters, x, tile, 1))
        return by_images, by_filters, None


def tile_for(images: Tensor) -> int | None:
    """The side of the tiles for images [B, C, H, W], or None if the direct way is faster."""
    side = min(images.shape[2:])
    tile = 4 if side > 2 else 2
    return tile if side > 1 and len(images) * _tiles_in(images, tile) >= _FEWEST_TILES else None


def convolve(images: Tensor, filters: Tensor, tile: int) -> Tensor:
    """With stride 1 and padding 1, by filters from `transformed`."""
    return _Convolve.apply(images, filters, tile)
