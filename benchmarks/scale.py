"""Whole commands on 100,000 and 1,000,000 small made-up images, with two Ray workers.

Prints each command's seconds, and the most memory that any one of its processes held.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
from common import hardware, header, row

CLASSES, SIDE = 100, 8


def write_images(folder, rows):
    """Noisy views of 100 patterns in class folders; 30% lie in a random one."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(60, 196, (CLASSES, SIDE // 2, SIDE // 2, 3)).repeat(2, 1).repeat(2, 2)
    for name in range(CLASSES):
        (folder / str(name)).mkdir(parents=True)
    for number in range(rows):
        true = number % CLASSES
        pixels = (patterns[true] + rng.integers(-60, 60, patterns.shape[1:])).astype(np.uint8)
        given = rng.integers(CLASSES) if rng.random() < 0.3 else true
        cv2.imwrite(str(folder / str(given) / f"{number}.jpg"), pixels)


def measured(*words):
    """The seconds and the peak bytes of a command."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "distlnl", *map(str, words)], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak, *(each.memory_info().rss for each in (process, *process.children(True)))
            )
        time.sleep(0.25)
    assert process.returncode == 0, words
    seconds = time.perf_counter() - started
    print(f"{words[0]}: {seconds:.0f} s, {peak / 1e9:.2f} GB", file=sys.stderr)
    return seconds, peak


def commands(work, rows):
    source, dataset = work / f"files-{rows}", work / f"dataset-{rows}"
    if not source.exists():
        write_images(source, rows)
    train = "train", dataset, "--workers", 2, "model.name=small", "batch_size=1024", "--out"
    found = {"`pack`": measured("pack", source, dataset)}
    found["`auto`, frozen"] = measured(*train, work / f"auto-{rows}", "model.frozen=true")
    search = json.loads((work / f"auto-{rows}/result.json").read_text())["details"]["search"][
        "seconds"
    ]
    found["`auto` without its search"] = (
        found["`auto`, frozen"][0] - search,
        found.pop("`auto`, frozen")[1],
    )
    found["Its neighbour search"] = search, 0
    found["`pencil`, an epoch of each stage"] = measured(
        *train, work / f"pencil-{rows}", "method=pencil", "epochs=3", "data.image_size=4"
    )
    found["`labels`"] = measured(
        "labels", work / f"auto-{rows}", "--out", work / f"labels-{rows}.csv"
    )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="A new folder, with 6 GB free.")
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000])
    options = parser.parse_args()
    few, many = (commands(options.work, rows) for rows in options.rows)
    print(hardware())
    header(
        "Command", *(f"{rows:,} rows, s" for rows in options.rows), "Growth", "Largest process, GB"
    )
    for name, (short, _) in few.items():
        long, peak = many[name]
        row(
            name,
            f"{short:.1f}",
            f"{long:.1f}",
            f"{long / short:.1f}x",
            f"{peak / 1e9:.2f}" if peak else "",
        )


if __name__ == "__main__":
    main()
