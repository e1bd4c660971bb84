"""Training batches from the same shards, beside stock WebDataset + Pillow + torchvision.

Both sides read, decode, augment and normalise every picture on one core; nothing is kept between
passes.
"""

import os
from contextlib import contextmanager
from functools import partial

import torch
import webdataset
from common import in_turn, rates
from torchvision import transforms

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.augment import DICE, Finisher, Preprocessing, View
from distlnl.data.index import Dataset
from distlnl.data.plan import block_rows, plan_epoch
from distlnl.data.samples import Samples
from distlnl.data.stream import Stream, Window
from distlnl.hardware import reused_memory

BATCH = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@reused_memory()
def ours(split, size):
    shape = Preprocessing(size, 1.0, MEAN, STD)
    view = View("shift" if size <= 64 else "crop", flip=True, min_area=0.35)
    finish, samples = Finisher(shape, torch.device("cpu")), Samples.load(split, Group())
    block = block_rows(split, BATCH)
    plan = plan_epoch(Group(), samples.sound.long(), len(split), block, BATCH, seed=0)
    ids = plan.ids[plan.slots]
    dice = chance.uniform(0, ids[..., None, None], torch.arange(DICE)[None])
    spans = zip(ids.split(max(block, 2)), dice.split(max(block, 2)), strict=True)
    windows = (
        Window(samples.extents[i.flatten()], ids.shape[1], d.flatten(0, 1)) for i, d in spans
    )
    batches = Stream(shape, 1, (view,)).from_shards([place for place, _ in split.shards()], windows)
    for batch, rolls in zip(batches, dice, strict=True):
        finish(batch.pixels[:, 0], view, rolls[:, 0])


def stock(split, size):
    small = size <= 64
    crop = (
        transforms.RandomCrop(size, size // 8)
        if small
        else transforms.RandomResizedCrop(size, (0.35, 1))
    )
    steps = [
        crop,
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    shards = webdataset.WebDataset([place.uri for place, _ in split.shards()], shardshuffle=100)
    pairs = shards.shuffle(1000).decode("pil").to_tuple("jpg;png", "cls")
    for _ in pairs.map_tuple(transforms.Compose(steps), None).batched(BATCH):
        pass


@contextmanager
def one_core():
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, [min(cores)])
    torch.set_num_threads(1)
    yield
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


def loading(inputs):
    for path, kind, count, size, rounds in [
        ("Loading photos", "photos", 1227, 224, 5),
        ("Loading photos", "mosaics", 300, 224, 5),
        ("Loading 32 px images", "icons", 2000, 32, 5),
        ("Loading 32 px images", "icons", 20_000, 32, 2),
    ]:
        split = Dataset.open(inputs.dataset(kind, count)).split("train")
        with one_core():
            timing = in_turn(
                partial(ours, split, size), partial(stock, split, size), rounds, rounds > 2
            )
        yield path, f"{count:,} {kind}", *rates(count, timing)
