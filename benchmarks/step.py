"""PENCIL's step beside plain cross-entropy's: the same network and batches, in turn."""

import argparse
import tempfile

from common import hardware, header, in_turn, row, spread

from distlnl import config
from distlnl.collectives import Group
from distlnl.data.index import Dataset
from distlnl.engine import start
from distlnl.engine.feed import Feed
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.engine.step import Stepper, tracked_columns
from distlnl.engine.workspace import RankWorkspace
from distlnl.hardware import default_device


def stepping(work, stage):
    """A function that takes one step of the stage."""
    stepper = Stepper(work, stage)
    feed = Feed(work, stage, stepper.views, seed=0)
    stepper.hold(*feed.borrow())
    work.train_mode()
    batch = next(feed.batches(0))
    return lambda: (stepper(batch, 0.5), stepper.table["loss"][0].item())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("overrides", nargs="*", default=["model.name=small", "batch_size=128"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run, settings = Run.at(folder), config.load(None, ["method=pencil", *options.overrides])
        start.begin(run, Dataset.open(options.dataset), settings, None, gpu=False)
        work = RankWorkspace(run, Group(device=default_device()), Link())
        work.build(None)
        work.fill(None)
        method = work.config.chosen
        work.rows = tracked_columns(work.total) | method.start(work)
        plain, learning, _ = method.stages(work.recipe)
        work.rows |= {name: work.rows["loss"].clone() for name in learning.terms}
        ce, pencil, ratios = in_turn(stepping(work, plain), stepping(work, learning), options.steps)
    ratios = sorted(ratios)[len(ratios) // 4 : -len(ratios) // 4]
    print(hardware())
    header("`ce`, ms", "PENCIL, ms", "Ratio (quartiles)")
    row(f"{1000 * ce:.2f}", f"{1000 * pencil:.2f}", spread(ratios, 3))


if __name__ == "__main__":
    main()
