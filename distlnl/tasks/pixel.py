"""A class for each pixel. In the index a target is where its mask lies; in a batch, the mask."""

from typing import ClassVar

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.data.augment import VOID
from distlnl.data.decode import decode_mask
from distlnl.data.samples import Samples
from distlnl.data.stream import contents
from distlnl.tasks.base import Logits, Spread, Task
from distlnl.tasks.scores import Measures

_SIGMA, _REACH = 3.0, 2


def labelled(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    """The class [H, W] of each pixel of a picture of that size, from its logits [C, S, S]."""
    return functional.interpolate(logits[None], size, mode="bilinear")[0].max(0).indices


class Pixel(Task):
    dense: ClassVar[bool] = True

    def distribution(self, target: Tensor, spread: Spread) -> Tensor:
        """Void pixels take mass from labelled neighbours; a pixel with none is all zero."""
        count, sigma = len(self.outputs), _SIGMA if spread.sigma is None else spread.sigma
        masks = (
            target[:, None] == torch.arange(count, device=target.device)[:, None, None]
        ).float()
        if not sigma:
            return masks
        line = (
            -torch.arange(-_REACH, _REACH + 1.0, device=target.device).square() / (2 * sigma**2)
        ).softmax(0)
        with torch.autocast(target.device.type, enabled=False):
            blurred = functional.conv2d(
                masks, line.outer(line).expand(count, 1, -1, -1), groups=count
            )
        masks[:, :, _REACH:-_REACH, _REACH:-_REACH] = blurred
        return masks / masks.sum(1, keepdim=True).clamp(min=1e-12)

    def loss(self, logits: Tensor, target: Tensor, spread: Spread) -> Tensor:
        wanted = self.distribution(target, spread)
        return -(wanted * logits.log_softmax(1)).sum((1, 2, 3)) / (wanted.sum((1, 2, 3)) + 1)

    def score(self, group: Group, batches: Logits, samples: Samples) -> Measures:
        """At each mask's own size, from one confusion matrix."""
        count, rows = len(self.outputs), 0
        confusion = torch.zeros(count * count, dtype=torch.int64, device=self.device)
        masks = contents([place for place, _ in samples.split.shards()], samples.mask_extents)
        for logits, content in zip(
            (each for _, batch in batches for each in batch), masks, strict=True
        ):
            if content is not None and not logits[0, 0, 0].isnan():
                truth = torch.from_numpy(decode_mask(content)).to(self.device).long()
                cells = (truth * count + labelled(logits, truth.shape))[truth != VOID]
                confusion += torch.bincount(cells, minlength=count * count)
                rows += 1
        confusion = group.sum(confusion).view(count, count).double()
        hits, union = (
            confusion.diagonal(),
            confusion.sum(0) + confusion.sum(1) - confusion.diagonal(),
        )
        metrics = {
            "mean_iou": (hits / union).nanmean(),
            "pixel_accuracy": hits.sum() / confusion.sum(),
        }
        found = {name: float(value.nan_to_num()) for name, value in metrics.items()}
        return Measures(int(group.sum(torch.tensor(rows))), found)

    def columns(self, logits: Tensor) -> dict[str, pa.Array]:
        return {"confidence": pa.array(logits.softmax(1).amax(1).mean((1, 2)).cpu().numpy())}
