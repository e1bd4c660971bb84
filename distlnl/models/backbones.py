"""Encoders that are built in. Each maps images [B, 3, H, W] to features [B, num_features]."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn


class Encoder(nn.Sequential):
    """Layers that keep the picture's plane, then a top: by default, global average pooling."""

    def __init__(self, *layers: nn.Module, width: int, top: Sequence[nn.Module] = ()) -> None:
        super().__init__(*layers, nn.Sequential(*top or (nn.AdaptiveAvgPool2d(1), nn.Flatten())))
        self.num_features = width
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")


class Pyramid(nn.Sequential):
    """An encoder's last map at each of its three coarsest resolutions."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(*list(encoder)[:-1])

    def forward(self, input: Tensor) -> list[Tensor]:
        maps = {}
        for layer in self:
            input = layer(input)
            maps[input.shape[-1]] = input
        return list(maps.values())[-3:]


def _conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def _activation(width: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))


class _Pool(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Tensor:
        fits = input.shape[2] == input.shape[3] == self.output_size
        return input if fits else super().forward(input)


def small() -> Encoder:
    """Four layers. GroupNorm makes its results independent of the number of workers."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, 16, 32, 64]):
        pool = nn.MaxPool2d(2, ceil_mode=True)
        layers += [_conv(inputs, outputs), pool, nn.GroupNorm(4, outputs), nn.ReLU(inplace=True)]
    dense = (
        _Pool(4),
        nn.Flatten(),
        nn.Linear(1024, 256),
        nn.LayerNorm(256),
        nn.ReLU(),
    )
    return Encoder(*layers, width=256, top=dense)


class _PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = _activation(inputs)
        self.body = nn.Sequential(
            _conv(inputs, outputs, stride), _activation(outputs), _conv(outputs, outputs)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = _conv(inputs, outputs, stride, kernel=1) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activation(x)
        return self.body(active) + (x if self.shortcut is None else self.shortcut(active))


def _preact_stages(widths: list[int], blocks: int) -> list[nn.Module]:
    per_block = [widths[0]] + [width for width in widths for _ in range(blocks)]
    return [_PreActBlock(a, b, 1 if a == b else 2) for a, b in pairwise(per_block)]


def preact32() -> Encoder:
    return Encoder(_conv(3, 32), *_preact_stages([32, 64, 128], 5), _activation(128), width=128)


def preact18() -> Encoder:
    stages = _preact_stages([64, 128, 256, 512], 2)
    return Encoder(_conv(3, 64), _activation(64), *stages, width=512)


def cifar_resnet34() -> Encoder:
    """ResNet-34 with a 3 x 3 stem of stride 1 and no max-pooling."""
    from torchvision.models import resnet34

    net = resnet34()
    stages = net.layer1, net.layer2, net.layer3, net.layer4
    return Encoder(_conv(3, 64), _activation(64), *stages, width=512)


BUILT_IN: dict[str, Callable[[], Encoder]] = {
    build.__name__: build for build in (small, preact18, preact32, cifar_resnet34)
}
