"""A sweep against the same trials each run whole, and its pick against their test accuracy.

    python benchmarks/sweep.py DATASET [--trials 8] [KEY=VALUE ...]

The whole trials run without Ray, as many at a time as the sweep's, in processes that are reused.
So they have the same cores and less start-up. The dataset needs a test split.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from common import hardware, header, row

import distlnl
from distlnl.engine.sweep.record import Sweep
from distlnl.hardware import cpu_count
from distlnl.storage import Location


def take_cores(shares):
    cores = shares.get()
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))


def whole(data, out, settings):
    result = distlnl.train(data, out, overrides=settings)
    return result.scores["validation"].accuracy, result.scores["test"].accuracy


def run_whole(data, folder, settings, parallel):
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    shares = context.Queue()
    for number in range(parallel):
        shares.put(cores[number::parallel])
    with ProcessPoolExecutor(parallel, context, take_cores, (shares,)) as pool:
        runs = {
            name: pool.submit(whole, data, folder / name, each) for name, each in settings.items()
        }
        return {name: run.result() for name, run in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--trials", type=int, default=8)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        sweep, started = Sweep(Location.of(Path(scratch, "sweep"))), time.perf_counter()
        summary = distlnl.tune(
            options.data,
            sweep.root.uri,
            trials=options.trials,
            overrides=[*options.overrides, "device=cpu"],
            progress=True,
        )
        swept, started = time.perf_counter() - started, time.perf_counter()
        shared = sweep.plan().settings
        settings = {trial.name: shared | trial.settings for trial in summary.trials}
        scores = run_whole(options.data, Path(scratch), settings, min(cpu_count(), options.trials))
        plain = time.perf_counter() - started
        trained = {
            trial.name: len(distlnl.inspect(sweep.run(trial).root.uri).epochs) - trial.forked_at
            for trial in summary.trials
        }

    print(f"{hardware()}; load {os.getloadavg()[1]:.1f}\n")
    header("trial", "in the sweep", "own epochs", "its score", "whole: holdout", "whole: test")
    for trial in summary.trials:
        shown = map(summary.shown, [trial.score, *scores[trial.name]])
        row(trial.name, trial.status, trained[trial.name], *shown)
    pick, best = summary.best, max(test for _, test in scores.values())
    finished = max(trial.test_accuracy or 0 for trial in summary.trials)
    print(
        f"\nTest accuracy: pick {pick.test_accuracy:.2%}, best finished trial {finished:.2%}, "
        f"best whole trial {best:.2%}.\n"
        f"Epochs: {sum(trained.values()) + pick.forked_at} against "
        f"{len(trained) * pick.curve[-1][0]}.\n"
        f"Time: {swept:.0f} s against {plain:.0f} s, {plain / swept:.2f}x."
    )


if __name__ == "__main__":
    main()
