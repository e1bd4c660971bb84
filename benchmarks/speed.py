"""The speed table: each path beside the strongest thing that a user would run instead.

The two sides take turns. A ratio is the median over the rounds, with its range.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import commands
from common import hardware, header, row
from inference import predicting
from inputs import Inputs
from loader import loading
from neighbors import searching
from steps import pencil_step, resnets

PARTS = {
    "loading": loading,
    "pencil": commands.pencil,
    "resnets": resnets,
    "step": pencil_step,
    "predict": predicting,
    "frozen": commands.frozen,
    "fine-tuning": commands.fine_tuning,
    "knn": searching,
    "workers": commands.two_workers,
    "answers": commands.answers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="Holds `cifar10n` and `clothing`. Default: made-up pictures."
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options, started = parser.parse_args(), time.perf_counter()
    print(f"{hardware()}; {'real' if options.data else 'made-up'} pictures\n")
    header("Path", "Input", "distlnl", "Beside", "Ratio")
    with tempfile.TemporaryDirectory() as work:
        os.environ["DISTLNL_CACHE"], inputs = f"{work}/cache", Inputs(options.data, Path(work))
        for name in options.only:
            for cells in PARTS[name](inputs):
                row(*cells)
    print(f"\nThis took {(time.perf_counter() - started) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
