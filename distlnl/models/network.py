"""A network: an encoder and a linear head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from distlnl.collectives import Group


class Head(nn.Linear):
    """A linear layer on standardised features, so that one learning rate suits any encoder."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        # Half precision would round logits more coarsely than labels move.
        with torch.autocast(features.device.type, enabled=False):
            return super().forward((features.float() - self.centre) / self.scale)

    def standardise(self, group: Group, features: Tensor) -> None:
        """Centre on the mean of all ranks' features [n, D], and scale to unit variance overall."""
        parts = features.split(16384)
        count = group.sum((~features[:, 0].isnan()).sum())
        mean = group.sum(torch.stack([p.double().nansum(0) for p in parts]).sum(0)) / count
        spread = group.sum(torch.stack([(p - mean).square().mean(1).nansum() for p in parts]).sum())
        self.centre.copy_(mean)
        self.scale.copy_((spread / count).sqrt().clamp(min=1e-6))

    @torch.no_grad()
    def fold(self) -> None:
        """Move the standardisation into the weights: a plain linear layer then gives the same."""
        self.weight.div_(self.scale)
        self.bias.sub_(self.weight @ self.centre)
        self.centre.zero_()
        self.scale.fill_(1)


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = Head(width, outputs)
        self.extras = nn.Module()
        """Whatever else a method trains or remembers."""

    def encode(self, inputs: Tensor) -> Tensor:
        """Features [B, D] of images [B, 3, H, W]. Features from the cache pass through."""
        return inputs if inputs.ndim == 2 else self.encoder(inputs)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classify(self.encode(inputs))


class DenseNetwork(Network):
    """FCN-8s: class scores from an encoder's last three resolutions, added and enlarged."""

    def __init__(self, encoder: nn.Module, width: int, outputs: int, size: int) -> None:
        super().__init__(encoder, width, outputs)
        self._size = size

    def encode(self, inputs: Tensor) -> Tensor:
        """[B, D, h, w]"""
        maps = self.encoder(inputs)
        return torch.cat(
            [functional.interpolate(m, maps[0].shape[2:], mode="bilinear") for m in maps], 1
        )

    def classify(self, features: Tensor) -> Tensor:
        """[B, C, S, S]"""
        logits = self.head(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return functional.interpolate(logits, (self._size, self._size), mode="bilinear")


def batch_norms(module: nn.Module) -> list[nn.Module]:
    return [part for part in module.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
