"""Less work for the same result. Nothing here changes a network's parameters or their names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from distlnl.models import winograd

_TILED_CHANNELS, _MATRIX_CHANNELS, _MATRIX_SIDE = 48, 128, 16


class FastConv(nn.Conv2d):
    """A square, ungrouped convolution that takes the fastest of three ways for each input."""

    fixed: dict[int, Tensor] | None
    """Transformed filters by the side of a tile, kept where the weights never change."""

    def forward(self, input: Tensor) -> Tensor:
        if (self.kernel_size[0], self.stride[0]) == (3, 1) and (tile := winograd.tile_for(input)):
            known = {} if self.fixed is None else self.fixed
            if tile not in known:
                known[tile] = winograd.transformed(self.weight, tile)
            output = winograd.convolve(input, known[tile], tile)
            return output if self.bias is None else output.add_(self.bias[:, None, None])
        wide = min(self.in_channels, self.out_channels) >= _MATRIX_CHANNELS
        if wide and torch.is_grad_enabled() and max(input.shape[2:]) <= _MATRIX_SIDE:
            return self._as_matrices(input)
        return super().forward(input)

    def _as_matrices(self, images: Tensor) -> Tensor:
        """On small maps, oneDNN's backward pass is slower than that of a plain product."""
        side, stride, pixels = self.kernel_size[0], self.stride[0], images.permute(0, 2, 3, 1)
        if side > 1:
            patches = functional.pad(pixels, (0, 0, *[side // 2] * 4)).unfold(1, side, stride)
            pixels = patches.unfold(2, side, stride).permute(0, 1, 2, 4, 5, 3).flatten(3)
        elif stride > 1:
            pixels = pixels[:, ::stride, ::stride]
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(pixels, weight, self.bias).permute(0, 3, 1, 2)


def speed_up_convolutions(encoder: nn.Module) -> None:
    """For float32 on a CPU. In half precision, Winograd's way would lose too many digits."""
    for layer in encoder.modules():
        if (
            type(layer) is nn.Conv2d
            and (*layer.kernel_size, *layer.padding) in ((1, 1, 0, 0), (3, 3, 1, 1))
            and (*layer.dilation, layer.groups, layer.padding_mode) == (1, 1, 1, "zeros")
            and layer.stride[0] == layer.stride[1]
            and min(layer.in_channels, layer.out_channels) >= _TILED_CHANNELS
        ):
            layer.__class__ = FastConv
            vars(layer)["fixed"] = None if layer.weight.requires_grad else {}


def skip_unread_tokens(encoder: nn.Module) -> None:
    """If a timm ViT's features are its class token, its last block need finish no other."""
    blocks = getattr(encoder, "blocks", None)
    if (
        type(encoder).__name__ == "VisionTransformer"
        and (encoder.global_pool, encoder.attn_pool) == ("token", None)
        and isinstance(blocks, nn.Sequential)
        and type(blocks[-1]).__name__ == "Block"
    ):
        # The residual sums spread this one token over the others' places, which nothing reads.
        for name in ("attn.proj", "norm2"):
            blocks[-1].get_submodule(name).register_forward_pre_hook(_class_token)


def _class_token(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]
