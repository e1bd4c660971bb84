"""From a picture to network input: geometry as it is decoded, the rest on whole batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distlnl.data.decode import decode, decode_mask

DICE = 13
"""Random numbers for each view of a sample: flip, x, y, area, aspect, six for colour, two spare."""
GEOMETRY, _COLOUR, SPARE = slice(5), slice(5, 11), slice(11, 13)
VOID = 255
"""In a mask, a pixel of no class."""

_LOG_ASPECT = math.log(4 / 3)


@dataclass(frozen=True, slots=True)
class Preprocessing:
    """What a network expects. A run stores it."""

    size: int
    crop: float | None
    """The share of the shorter side that the centre square covers. None takes the whole picture."""
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class View:
    """How a sample is varied. The default is the centre square, as in prediction."""

    augment: Literal["crop", "shift", "none"] = "none"
    flip: bool = False
    min_area: float = 1.0
    colour: bool = False
    """Jitter the colours of most pictures, and turn some grey."""
    mask: bool = False
    """The file holds class numbers, which must not be blended."""

    @property
    def decodes_alike(self) -> bool:
        """Whether every visit starts from the same pixels, so that they can be kept."""
        return self.augment != "crop"


def render(
    data: bytes | memoryview,
    shape: Preprocessing,
    view: View,
    dice: Sequence[float],
    out: np.ndarray,
) -> None:
    """Decode an image file into `out` [S, S, 3], cropping before it is resized."""
    size, read = shape.size, _mask_as_picture if view.mask else decode
    if view.decodes_alike:
        image = read(data, size / (shape.crop or 1))
        height, width = image.shape[:2]
        if shape.crop:
            height = width = max(1, round(min(height, width) * shape.crop))
        across = down = 0.5
    else:
        _, across, down, area, aspect = dice
        area = view.min_area + area * (1 - view.min_area)
        stretch = math.exp((aspect - 0.5) * _LOG_ASPECT)
        image = read(data, size / math.sqrt(area))
        side = math.sqrt(area * image.shape[0] * image.shape[1])
        # In a very long picture the crop shrinks to fit, and keeps its shape.
        side = min(side, image.shape[0] * stretch, image.shape[1] / stretch)
        height, width = max(1, int(side / stretch)), max(1, int(side * stretch))
    if image.shape[:2] != (height, width):
        top = int(down * (image.shape[0] - height + 1))
        left = int(across * (image.shape[1] - width + 1))
        image = image[top : top + height, left : left + width]
    while not (view.decodes_alike or view.mask) and max(height, width) > 2 * size:
        # Averaging by 2 is ten times as fast as by any other factor.
        height, width = height // 2, width // 2
        image = cv2.resize(
            image[: 2 * height, : 2 * width], (width, height), None, interpolation=cv2.INTER_AREA
        )
    if height == width == size:
        out[:] = image
    else:
        cv2.resize(image, (size, size), out, interpolation=_filter(max(height, width) / size, view))
    if view.flip and not view.decodes_alike and dice[0] < 0.5:
        cv2.flip(out, 1, out)


def _mask_as_picture(data: bytes | memoryview, shortest: float) -> np.ndarray:
    return cv2.cvtColor(decode_mask(data), cv2.COLOR_GRAY2RGB)


def _filter(shrink: float, view: View) -> int:
    if view.mask:
        return cv2.INTER_NEAREST_EXACT
    if shrink > 2:
        return cv2.INTER_AREA
    return cv2.INTER_CUBIC if shrink < 1 and view.decodes_alike else cv2.INTER_LINEAR


class Finisher:
    """Shifts, flips and normalises batches of rendered pictures on the device."""

    def __init__(self, shape: Preprocessing, device: torch.device) -> None:
        # Tiled along a line of pixels, as arithmetic over a last dimension of 3 is slow on CPUs.
        mean = torch.tensor(shape.mean, device=device).repeat(shape.size)
        std = torch.tensor(shape.std, device=device).repeat(shape.size)
        self._gain, self._bias = 1 / (255 * std), -mean / std
        to_yiq = torch.tensor(
            [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]]
        )
        self._to_yiq, self._to_rgb = to_yiq.to(device), to_yiq.inverse().to(device)

    def __call__(
        self, pixels: Tensor, view: View | None = None, dice: Tensor | None = None
    ) -> Tensor:
        """uint8 [B, S, S, 3] to float32 [B, 3, S, S], channels last. `dice` is [B, DICE]."""
        if view and dice is not None:
            pixels = moved(pixels, view, dice)
            if view.colour:
                pixels = _recoloured(pixels.float(), dice[:, _COLOUR], self._to_yiq, self._to_rgb)
        lines = pixels.flatten(2).float()
        torch.addcmul(self._bias, lines, self._gain, out=lines)
        return lines.view(pixels.shape).permute(0, 3, 1, 2)


def _recoloured(pixels: Tensor, dice: Tensor, to_yiq: Tensor, to_rgb: Tensor) -> Tensor:
    """Brightness, contrast and saturation by 0.4 and hue by 0.1 for 80%, then grey for 20%.

    All of these are linear in YIQ, so each picture takes one 3 x 3 product.
    """
    jitter = (2 * dice[:, :4] - 1) * (dice[:, 4:5] < 0.8)
    bright, contrast, colourful = (1 + 0.4 * jitter[:, :3]).unbind(1)
    colourful, angle = colourful * (dice[:, 5] >= 0.2), 0.2 * math.pi * jitter[:, 3]
    cos, sin, zero = colourful * angle.cos(), colourful * angle.sin(), torch.zeros_like(angle)
    turn = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(-1, 3, 3)
    matrix = to_rgb @ turn @ to_yiq * (bright * contrast)[:, None, None]
    flat = pixels.flatten(1, 2)
    grey = flat.mean(1) @ to_yiq[0] * bright * (1 - contrast)
    return torch.baddbmm(grey[:, None, None], flat, matrix.mT).clamp_(0, 255).view(pixels.shape)


def mirrored(view: View, dice: Tensor) -> Tensor:
    """[B] which samples the view flips."""
    return dice[:, 0] < (0.5 if view.flip else 0)


def moved(pixels: Tensor, view: View, dice: Tensor) -> Tensor:
    """Shift by up to an eighth of the side, and mirror. For a crop, `render` has done so."""
    if not view.decodes_alike or not (view.flip or view.augment == "shift"):
        return pixels
    count, size = pixels.shape[:2]
    margin = size // 8 if view.augment == "shift" else 0
    padded = functional.pad(
        pixels, (0, 0, margin, margin, margin, margin), value=VOID if view.mask else 128
    )
    wide = size + 2 * margin
    across, down = (dice[:, 1:3] * (2 * margin + 1)).long().unbind(1)
    line = torch.arange(size, device=pixels.device)
    columns = torch.where(mirrored(view, dice)[:, None], size - 1 - line, line) + across[:, None]
    rows = (torch.arange(count, device=pixels.device) * wide + down)[:, None] + line
    lines = padded.view(-1, wide * 3).index_select(0, rows.flatten()).view(count, size, wide * 3)
    values = (columns[:, :, None] * 3 + torch.arange(3, device=pixels.device)).view(count, 1, -1)
    return lines.gather(2, values.expand(-1, size, -1)).view(pixels.shape)
