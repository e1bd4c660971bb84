"""A number such as age, or a pose: a distribution over bins on one axis or two."""

from functools import cached_property
from itertools import product
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.samples import Samples
from distlnl.errors import ConfigError
from distlnl.tasks.base import Logits, Spread, Task, TaskSettings, scored
from distlnl.tasks.scores import Measures

_MOST_BINS = 20_000


def choose_bins(values: np.ndarray, settings: TaskSettings) -> tuple[str, ...]:
    """The names of the bins for annotations [N, axes]: their coordinates."""
    count = values.shape[1]
    if settings.axes is not None:
        sizes = [(last - first) / step if step > 0 else -1 for first, last, step in settings.axes]
        if len(sizes) != count or min(sizes) < 1 or np.prod(sizes) > _MOST_BINS:
            raise ConfigError(
                f"task.axes needs {count} of [first, last, step], each with two bins or more, and "
                f"{_MOST_BINS:,} at most in all."
            )
        axes = [np.arange(first, last + step / 2, step) for first, last, step in settings.axes]
    elif count == 2 and len(seen := np.unique(values, axis=0)) <= min(500, len(values) // 4):
        return tuple(f"{pitch:.9g},{yaw:.9g}" for pitch, yaw in seen)
    else:
        axes = [_cover(column, 100 if count == 1 else 20) for column in values.T]
    return tuple(",".join(f"{value:.9g}" for value in point) for point in product(*axes))


def _cover(values: np.ndarray, steps: int) -> np.ndarray:
    low, high = values.min(), values.max()
    whole = (values == values.round()).all() and high - low <= steps
    return np.arange(low, high + 1) if whole else np.unique(np.linspace(low, high, steps + 1))


def gaussian(points: Tensor, centres: Tensor, sigma: Tensor) -> Tensor:
    """[B, C] over points [C, A] around centres [B, A]. Where sigma [B] is 0, the nearest point."""
    distances = (points - centres[:, None]).square().sum(2)
    nearest = torch.arange(len(points), device=points.device) == distances.argmin(1, keepdim=True)
    spread = (-distances / (2 * sigma[:, None].square()).clamp(min=1e-20)).softmax(1)
    return torch.where(sigma[:, None] > 0, spread, nearest)


class Points(Task):
    axes: ClassVar[tuple[str, ...]]
    default_decoder: ClassVar[str]
    default_steps: ClassVar[int]
    """The default sigma, in steps between bins."""

    @cached_property
    def points(self) -> Tensor:
        """[C, A] on the device."""
        coordinates = [[float(value) for value in name.split(",")] for name in self.outputs]
        return torch.tensor(coordinates, device=self.device)

    @cached_property
    def _step(self) -> float:
        gaps = torch.cat([axis.unique().diff() for axis in self.points.T])
        return float(gaps.median())

    def _sigma(self, target: Tensor, spread: Spread) -> Tensor:
        default = self.default_steps * self._step if spread.sigma is None else spread.sigma
        return torch.full_like(target[:, 0], default)

    def distribution(self, target: Tensor, spread: Spread) -> Tensor:
        target = target.float()
        return gaussian(
            self.points, target[:, : len(self.axes)].nan_to_num(), self._sigma(target, spread)
        )

    def loss(self, logits: Tensor, target: Tensor, spread: Spread) -> Tensor:
        expected = (logits.softmax(1)[:, :, None] * self.points).sum(1)
        distance = (expected - target[:, : len(self.axes)].float().nan_to_num()).abs().sum(1)
        return super().loss(logits, target, spread) + spread.expectation * distance

    def decode(self, logits: Tensor) -> Tensor:
        """[B, A]"""
        points = self.points.to(logits.device)
        expected = (self.settings.decoder or self.default_decoder) == "exp"
        return logits.softmax(1) @ points if expected else points[logits.argmax(1)]

    def columns(self, logits: Tensor) -> dict[str, pa.Array]:
        values = self.decode(logits)
        squares = (self.points - values[:, None]).square().sum(2)
        found = dict(zip(self.axes, values.T, strict=True))
        found["deviation"] = (logits.softmax(1) * squares).sum(1).sqrt()
        return {name: pa.array(column.contiguous().cpu().numpy()) for name, column in found.items()}

    def _errors(self, predicted: Tensor, target: Tensor) -> dict[str, Tensor]:
        """For each metric, its value [m] for each row; NaN where a row has none."""
        raise NotImplementedError

    def score(self, group: Group, batches: Logits, samples: Samples) -> Measures:
        pairs = [
            (self.decode(logits), target.float()) for logits, target in scored(batches, samples)
        ]
        pairs.append((torch.zeros(0, len(self.axes)), torch.zeros(0, 2)))
        predicted, target = (torch.cat(each) for each in zip(*pairs, strict=True))
        metrics = {}
        for name, values in self._errors(predicted, target).items():
            total, count = group.sum(
                torch.stack([values.double().nansum(), values.isfinite().sum()])
            ).tolist()
            if count:
                metrics[name] = total / count
        return Measures(int(group.sum(torch.tensor(len(target)))), metrics)


class Numeric(Points):
    """A target is the number, and the annotators' standard deviation or NaN."""

    axes, default_decoder, default_steps = ("value",), "exp", 2

    def _sigma(self, target: Tensor, spread: Spread) -> Tensor:
        default, own = super()._sigma(target, spread), target[:, 1]
        return torch.where(own.isnan(), default, own) if spread.sigma is None else default

    def _errors(self, predicted: Tensor, target: Tensor) -> dict[str, Tensor]:
        error = (predicted[:, 0] - target[:, 0]).abs()
        return {"mae": error, "epsilon_error": 1 - (-((error / target[:, 1]).square()) / 2).exp()}


class Grid(Points):
    axes, default_decoder, default_steps = ("pitch", "yaw"), "max", 1

    def flipped(self, target: Tensor, mirrored: Tensor) -> Tensor:
        return torch.stack([target[:, 0], torch.where(mirrored, -target[:, 1], target[:, 1])], 1)

    def _errors(self, predicted: Tensor, target: Tensor) -> dict[str, Tensor]:
        error, points = (predicted - target).abs(), self.points.cpu()
        right = error <= self.settings.tolerance
        if not self.settings.tolerance:
            bins = [points[torch.cdist(each, points).argmin(1)] for each in (predicted, target)]
            right = bins[0] == bins[1]
        return {
            "mae": error.norm(dim=1),
            "pitch_mae": error[:, 0],
            "yaw_mae": error[:, 1],
            "accuracy": right.all(1).float(),
            "pitch_accuracy": right[:, 0].float(),
            "yaw_accuracy": right[:, 1].float(),
        }
