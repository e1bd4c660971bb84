"""Steady training steps: ResNets beside a timm loop, and PENCIL beside our own cross-entropy."""

import tempfile
import time
from itertools import chain, repeat

import peers
import torch
from common import in_turn, rates, spread
from torchvision.datasets import ImageFolder

from distlnl import config
from distlnl.collectives import Group
from distlnl.data.index import Dataset
from distlnl.engine import start
from distlnl.engine.feed import Feed
from distlnl.engine.link import Link
from distlnl.engine.loan import Loan
from distlnl.engine.run import Run
from distlnl.engine.step import Stepper, tracked_columns
from distlnl.engine.workspace import RankWorkspace
from distlnl.hardware import cpu_count, default_device, reused_memory


def steppers(inputs, dataset, name, size, batch):
    """For `ce` and for PENCIL's label learning: a function that takes a step, and its batches."""
    words = {"method": "pencil", "model.name": name, "data.image_size": size, "batch_size": batch}
    run, device = Run.at(tempfile.mkdtemp(dir=inputs.work)), default_device()
    start.begin(run, Dataset.open(dataset), config.load(None, words), None, gpu=False)
    work = RankWorkspace(run, Group(device=device), Link(threads=cpu_count()))
    work.build(None)
    work.fill(None)
    method = work.config.chosen
    plain, learning, _ = method.stages(work.recipe)
    work.rows = tracked_columns(work.total) | method.start(work)
    work.rows |= {name: torch.zeros(work.total) for name in learning.terms}
    work.norms.train()

    def of(stage):
        stepper = Stepper(work, stage)
        feed = Feed(work, stage, stepper.views, seed=0)
        facts, table = feed.facts(), Loan(work.group, work.rows, work.total, feed.plan).table

        def step(batch):
            stepper(batch, facts, table, 0.5)
            return table["loss"][0]

        return step, chain.from_iterable(each.batches() for each in repeat(feed))

    return of(plain), of(learning)


def steady(step, batches, count):
    """The seconds of so many steps with their loading, after one that is not timed."""
    step(next(batches)).item()
    started = time.perf_counter()
    for _ in range(count):
        last = step(next(batches))
    last.item()
    return time.perf_counter() - started


def beside_timm(inputs, name, size, batch, count):
    if peers.DEVICE == "cuda":
        batch, count = 256, 50
    ours = steppers(inputs, inputs.dataset("photos", 1024), name, size, batch)[0]
    model, varied, _ = peers.timm_model(name, size, 10)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    images = ImageFolder(inputs.folders("photos", 1024) / "train", varied)
    # As long as a real epoch, so that the loader's workers do not keep starting again.
    loader = iter(peers.batches(torch.utils.data.ConcatDataset([images] * 100), batch, True))
    timing = in_turn(
        lambda: reused_memory()(steady)(*ours, count),
        lambda: steady(lambda pair: peers.step(model, optimiser, *pair), loader, count),
        3,
        warm=False,
    )
    return f"{size} px, batch {batch}", *rates(batch * count, timing)


def resnets(inputs):
    for depth, size, batch, count in (
        (18, 64, 32, 8),
        (18, 224, 32, 1),
        (50, 96, 32, 2),
        (50, 224, 16, 1),
    ):
        cells = beside_timm(inputs, f"resnet{depth}.a1_in1k", size, batch, count)
        yield f"`train`, ResNet-{depth}", *cells


@reused_memory()
def beside_ce(inputs, name, batch, rounds):
    (ce, batches), (pencil, _) = steppers(inputs, inputs.dataset("icons", 2048), name, 32, batch)
    batch = next(batches)
    *both, ratios = in_turn(lambda: [ce(batch).item()], lambda: [pencil(batch).item()], rounds)
    middle = sorted(ratios)[rounds // 4 : -rounds // 4]
    return *(f"{1000 * each:.1f} ms" for each in reversed(both)), f"{spread(middle, 3)} as long"


def pencil_step(inputs):
    for name, batch, rounds in ("small", 128, 300), ("resnet18.a1_in1k", 64, 60):
        yield "PENCIL's step", f"`{name}`, batch {batch}", *beside_ce(inputs, name, batch, rounds)
