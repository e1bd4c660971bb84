"""Training batches from the same shards, beside stock WebDataset + Pillow + torchvision.

Both sides read, decode, augment and normalise every picture on one core; nothing is kept between
passes. Name a dataset of photos, or of 32 px images with --size 32.
"""

import argparse
import os

import torch
import webdataset
from common import hardware, header, in_turn, row, spread
from torchvision import transforms

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.augment import DICE, Finisher, Preprocessing, View
from distlnl.data.index import Dataset
from distlnl.data.plan import block_rows, plan_epoch
from distlnl.data.samples import Samples
from distlnl.data.stream import Stream, Window

BATCH = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    print(hardware())
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    split = Dataset.open(options.dataset).split("train")
    mine, theirs, ratios = in_turn(
        lambda: ours(split, options.size), lambda: stock(split, options.size), 5
    )
    header("Images", "distlnl, a second", "Stock, a second", "Ratio")
    row(
        f"{len(split):,}",
        f"{len(split) / mine:,.0f}",
        f"{len(split) / theirs:,.0f}",
        spread(ratios),
    )


if __name__ == "__main__":
    main()
