"""Networks by name: the built-in ones and all of timm's, which is imported only when used."""

import logging
from typing import Any

import torch

from distlnl.data.augment import Preprocessing
from distlnl.errors import ConfigError
from distlnl.models.backbones import BUILT_IN, Pyramid
from distlnl.models.network import DenseNetwork, Network
from distlnl.settings import Settings, nearest

DEFAULT_ENCODER = "vit_small_patch14_dinov2.lvd142m"


class ModelSettings(Settings):
    name: str = DEFAULT_ENCODER
    """`small`, `preact18`, `preact32`, `cifar_resnet34`, or any timm name."""
    pretrained: bool | None = None
    """Start from timm's published weights. Default: true for timm models."""
    frozen: bool | None = None
    """Train only the head, on cached features. Default: true on CPU for `auto` and for the default
    encoder, if pretrained; else false."""


def _timm_facts(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        known = [*BUILT_IN, *timm.list_models()]
        raise ConfigError(f"model.name: there is no model {name!r}.{nearest(name, known)}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        known = timm.list_pretrained()
        raise ConfigError(
            f"model.name: timm has no weights {name!r}.{nearest(name, known)}"
        ) from None


def preprocessing(name: str, size: int | None, picture_side: int | None) -> Preprocessing:
    """The input of a model, at `size` or else at a size that suits pictures of the given side."""
    if name in BUILT_IN:
        size = size or max(8, min(picture_side or 32, 64 if name == "small" else 32))
        return Preprocessing(size, 1.0, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
    facts = _timm_facts(name)
    if size is None and name == DEFAULT_ENCODER:
        # Its own 518 px would take five times as long.
        size = 112 if (picture_side or 224) <= 112 else 224
    tiny = picture_side is not None and picture_side <= 64
    crop = 1.0 if tiny else min(facts.crop_pct, 1.0)
    return Preprocessing(size or facts.input_size[-1], crop, tuple(facts.mean), tuple(facts.std))


def build_network(
    name: str, size: int, outputs: int, *, pretrained: bool, seed: int = 0, dense: bool = False
) -> Network:
    """A network on the CPU. The same arguments give the same weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoder: Any = (
            BUILT_IN[name]() if name in BUILT_IN else _timm_encoder(name, size, pretrained, dense)
        )
        if not dense:
            return Network(
                encoder, getattr(encoder, "head_hidden_size", None) or encoder.num_features, outputs
            )
        encoder = (Pyramid(encoder) if name in BUILT_IN else encoder).eval()
        width = sum(each.shape[1] for each in encoder(torch.zeros(1, 3, size, size)))
        return DenseNetwork(encoder, width, outputs, size)


def _timm_encoder(name: str, size: int, pretrained: bool, dense: bool) -> Any:
    import timm

    options: dict[str, Any] = {"img_size": size} if _timm_facts(name).fixed_input_size else {}
    options |= {"features_only": True, "out_indices": (-3, -2, -1)} if dense else {"num_classes": 0}
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # The hub client, its HTTP library and timm each raise their own.
        cause = str(error).strip().partition("\n")[0]
        if not pretrained:
            raise ConfigError(f"{name} cannot be built for {size} px images: {cause}") from None
        raise ConfigError(
            f"The pretrained weights of {name} are not on this machine and could not be loaded "
            f"({cause}). Connect to huggingface.co once, or train without them: method=pencil "
            "model.name=small."
        ) from None
