"""An epoch from S3 against one from the local disk.

    python benchmarks/s3.py DATASET s3://BUCKET/FOLDER [KEY=VALUE ...]

It uploads the local dataset to FOLDER, trains on both copies in turn, and removes the upload.
"""

import argparse
import os
import statistics
import tempfile
import uuid
from pathlib import Path

from common import hardware, header, row, spread

import distlnl
from distlnl.storage import Location

# The smallest network, so that reading is as large a share of the work as it can be.
SETTINGS = ["method=ce", "model.name=small", "data.image_size=64", "data.augment=crop", "epochs=3"]


def epochs(data, overrides, cache_gb):
    """The seconds of each epoch of a new run with an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(DISTLNL_CACHE=f"{scratch}/cache", DISTLNL_CACHE_GB=str(cache_gb))
        run = Path(scratch, "run")
        distlnl.train(data, run, workers=1, overrides=[*SETTINGS, "eval_every=99", *overrides])
        return [epoch["seconds"] for epoch in distlnl.inspect(run).epochs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    local, remote = Location.of(options.data), Location.of(options.folder) / uuid.uuid4().hex
    times = {name: [] for name in ("disk", "S3, first epoch", "S3, later epochs", "S3, no cache")}
    try:
        for name, _, _ in local.files():
            (remote / name).write((local / name).read())
        epochs(local.uri, options.overrides, 0)
        for _ in range(options.rounds):
            disk = epochs(local.uri, options.overrides, 0)
            first, *later = epochs(remote.uri, options.overrides, 100)
            (uncached,) = epochs(remote.uri, [*options.overrides, "epochs=1"], 0)
            found = statistics.mean(disk[1:]), first, statistics.mean(later), uncached
            for values, seconds in zip(times.values(), found, strict=True):
                values.append(seconds)
    finally:
        remote.remove()

    print(f"{hardware()}; load {os.getloadavg()[0]:.1f}\n")
    header("read from", "seconds an epoch", "against the disk")
    for name, values in times.items():
        ratios = [ours / disk for ours, disk in zip(values, times["disk"], strict=True)]
        row(name, f"{statistics.median(values):.2f}", spread(ratios, 2))


if __name__ == "__main__":
    main()
