"""Less work for the same result. Nothing here changes a network's parameters or their names."""

from torch import Tensor, nn

from distlnl.models.winograd import WinogradConv


def use_winograd(encoder: nn.Module) -> None:
    """For float32 on a CPU. Half precision would lose too many digits."""
    for layer in filter(WinogradConv.suits, encoder.modules()):
        layer.__class__ = WinogradConv
        vars(layer)["fixed"] = None if layer.get_parameter("weight").requires_grad else {}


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
