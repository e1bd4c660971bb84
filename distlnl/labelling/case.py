"""What the judge is given: features and labels, and nothing of how they were made."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.labelling.table import LabelCodec


@dataclass(frozen=True)
class Case:
    """A rank's n home rows."""

    group: Group
    codec: LabelCodec
    total: int
    vectors: Tensor
    """[n, D] from `directions`."""
    given: Tensor
    """[n] negative for rows with no label or no image."""
    pinned: Tensor
    """[n] rows whose label is known to be right."""
    weight: Tensor
    """[n] what each row counts."""
    seed: int

    @property
    def ids(self) -> Tensor:
        home = self.group.home(self.total)
        return torch.arange(home.start, home.stop)

    @cached_property
    def class_sizes(self) -> Tensor:
        """[C] the weight of each given class. Collective at first use."""
        sizes = torch.zeros(self.codec.classes).index_add_(0, self.given.clamp(min=0), self.weight)
        return self.group.sum(sizes)

    def inequality(self, ratio: float) -> float:
        """0 for given classes of one size, up to 1 if the largest is `ratio` times the least."""
        sizes = self.class_sizes[self.class_sizes > 0].log()
        return min(float(sizes.max() - sizes.min()) / math.log(ratio), 1)


def directions(features: Tensor, centre: Tensor) -> Tensor:
    """float16 unit vectors [n, D] from the centre to each row's features. NaN stays NaN."""
    parts = features.split(65536)
    return torch.cat([functional.normalize(part - centre.cpu()).half() for part in parts])
