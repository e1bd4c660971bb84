"""Randomness without state: a number is a hash of what it is for.

So no result depends on the worker that asks, on the order of asking, or on a resume.
"""

import zlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Key = int | str | Tensor


def _hash(keys: tuple[Key, ...]) -> NDArray[np.uint64]:
    """SplitMix64, fed one key after another. Tensors broadcast."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        number = zlib.crc32(key.encode()) if isinstance(key, str) else key
        state = state + np.asarray(number).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def integers(*keys: Key) -> Tensor:
    """Non-negative int64 values, in the shape of the keys that are (CPU) tensors."""
    return torch.from_numpy((_hash(keys) >> np.uint64(1)).astype(np.int64))


def uniform(*keys: Key) -> Tensor:
    """float32 values in [0, 1), in the shape of the keys that are (CPU) tensors."""
    return torch.from_numpy((_hash(keys) >> np.uint64(40)).astype(np.float32) / np.float32(1 << 24))


def seed(*keys: Key) -> int:
    return int(integers(*keys))


def shuffled(places: Tensor, length: Tensor, *keys: Key) -> Tensor:
    """Where each of `places` lands in a shuffle of `range(length)`, without building the shuffle.

    A Feistel network permutes the next power of four, and runs again on what lands outside.
    `length` and tensor keys are as long as `places`; equal ones mean the same shuffle.
    """
    half = (length.double().log2() / 2).ceil().long().clamp(min=1)
    salt = integers(*keys).expand(len(places))
    result, walking = places.clone(), torch.arange(len(places))
    while len(walking):
        bits = half[walking]
        mask = (1 << bits) - 1
        left, right = result[walking] >> bits, result[walking] & mask
        for turn in range(4):
            left, right = right, left ^ (integers(salt[walking], turn, right) & mask)
        result[walking] = (left << bits) | right
        walking = walking[result[walking] >= length[walking]]
    return result
