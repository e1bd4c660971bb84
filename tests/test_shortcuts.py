"""The fast paths give what the plain ones give."""

import copy
import random

import pytest
import timm
import torch
from torch import nn

from distlnl.config import OptimSettings
from distlnl.data.augment import Preprocessing
from distlnl.data.stream import Pictures
from distlnl.engine.infer import Compute, Inference
from distlnl.engine.optimiser import Optimiser
from distlnl.models import winograd
from distlnl.models.catalog import build_network
from distlnl.models.shortcuts import FastConv, skip_unread_tokens, speed_up_convolutions

CPU = Compute(torch.device("cpu"), torch.float32, 2)


def assert_alike(fast, plain, inputs, tolerance=2e-5):
    """In their outputs, and in the gradients of their inputs and parameters."""
    results = []
    for module in (fast, plain):
        torch.manual_seed(0)
        outputs = module(inputs.requires_grad_())
        loss = (outputs * torch.randn(outputs.shape)).sum()
        results.append([outputs, *torch.autograd.grad(loss, [inputs, *module.parameters()])])
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm() + 1e-6


@pytest.mark.parametrize("seed", range(48))
def test_each_way_is_the_same_convolution_for_any_shape(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(winograd, "_CHUNK_TILES", rng.choice([1, 20, 512]))
    side, stride = rng.choice([(3, 1), (3, 1), (3, 2), (1, 1), (1, 2)])
    channels = (rng.choice([50, 128, 131]) for _ in range(2))
    plain = nn.Conv2d(*channels, side, stride, side // 2, bias=seed % 2 == 0)
    speed_up_convolutions(fast := copy.deepcopy(plain))
    assert type(fast) is FastConv
    sides = (rng.choice([1, 2, 3, 4, 7, 13]) for _ in range(2))
    images = torch.randn(rng.choice([1, 17, 23]), plain.in_channels, *sides)
    layout = rng.choice([torch.channels_last, torch.contiguous_format])
    assert_alike(fast, plain, images.contiguous(memory_format=layout))


@pytest.mark.parametrize(
    "options",
    [
        {"stride": (1, 2)},
        {"dilation": 2},
        {"groups": 2},
        {"padding": 0},
        {"padding_mode": "reflect"},
    ],
)
def test_other_convolutions_are_left_alone(options):
    speed_up_convolutions(layer := nn.Conv2d(64, 64, 3, **{"padding": 1} | options))
    assert type(layer) is nn.Conv2d


def test_a_training_layer_follows_its_weights():
    speed_up_convolutions(layer := nn.Conv2d(64, 64, 3, padding=1, bias=False))
    images = torch.randn(4, 64, 8, 8)
    with torch.no_grad():
        before = layer(images)
        layer.weight *= 2
        torch.testing.assert_close(layer(images), 2 * before)


@pytest.mark.parametrize(
    ("name", "options", "skips"),
    [
        ("vit_tiny_patch16_224", {}, True),
        ("vit_small_patch14_reg4_dinov2", {"init_values": 0.5}, True),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, False),
        ("deit_tiny_distilled_patch16_224", {}, False),
    ],
)
def test_a_transformer_skips_only_tokens_that_nothing_reads(name, options, skips):
    plain = timm.create_model(name, img_size=32, depth=2, num_classes=0, **options)
    skip_unread_tokens(fast := copy.deepcopy(plain))
    tokens = []
    fast.blocks[-1].mlp.register_forward_hook(lambda _, __, out: tokens.append(out.shape[1]))
    assert_alike(fast, plain, torch.randn(3, 3, 32, 32), 1e-4)
    assert (tokens == [1]) == skips


def test_batches_on_threads_come_back_in_order_and_leave_the_thread_count_alone():
    plain = build_network("preact32", 16, 2, pretrained=False).eval().requires_grad_(False)
    shape = Preprocessing(16, 1.0, (0, 0, 0), (1, 1, 1))
    pixels, sound = torch.randint(256, (90, 1, 16, 16, 3), dtype=torch.uint8), torch.rand(90) > 0.1
    inference = Inference(CPU.place(copy.deepcopy(plain)), shape, CPU)
    torch.set_num_threads(3)
    try:
        found = torch.cat(list(inference.encode(map(Pictures, pixels.split(8), sound.split(8)))))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
    expected = plain.encode(pixels[:, 0].permute(0, 3, 1, 2) / 255)
    assert found[~sound].isnan().all()
    torch.testing.assert_close(found[sound], expected[sound], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_the_optimiser_steps_as_torch_does_under_a_loss_scaler(name):
    ours, theirs = (build_network("small", 8, 3, pretrained=False) for _ in range(2))
    optimiser = Optimiser(ours, OptimSettings(name=name, weight_decay=0.1), pretrained=False)
    optimiser.rate = 0.01
    groups = [
        {"params": [p], "weight_decay": 0.1 * (p.ndim > 1 or name == "sgd")}
        for p in theirs.parameters()
    ]
    reference = (
        torch.optim.AdamW(groups, 0.01, fused=True)
        if name == "adamw"
        else torch.optim.SGD(groups, 0.01, 0.9, fused=True)
    )
    scaler = torch.GradScaler("cpu")
    for images in torch.randn(3, 4, 3, 8, 8):
        optimiser.zero_grad()
        scaler.scale(ours(images).square().mean()).backward()
        scaler.step(optimiser)
        scaler.update()
        reference.zero_grad()
        theirs(images).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
