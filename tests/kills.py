"""Kills a run with SIGKILL at seeded points, and checks that it ends as an unbroken one does.

`python tests/kills.py` runs the long version: every method, on one worker and on two.
"""

import contextlib
import os
import random
import signal
import sys
import tempfile
from pathlib import Path

import torch
from pictures import SMALL, colour_folders, committed
from ranks import run_ranks

import distlnl
from distlnl import config
from distlnl.engine import lease, start
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.engine.worker import train_rank
from distlnl.progress import silent

# What the interpreter announces as a file is written, published or pruned.
_EVENTS = ("open", "os.rename", "os.remove", "shutil.rmtree")


def _doomed(group, run, attempt, victim, fuse, between_commits, note):
    """A rank that dies at its so-manieth step or, unless `between_commits`, touch of a file."""

    def tick(where):
        nonlocal fuse
        fuse -= where == "step" if between_commits else 1
        if fuse == 0 and group.rank == victim:
            Path(note).write_text(where)
            os.kill(os.getpid(), signal.SIGKILL)
        return False

    def watch(event, arguments):
        if event in _EVENTS and str(arguments[0]).startswith(run.root.uri):
            tick(f"{event} {Path(arguments[event == 'os.rename']).name}")

    sys.addaudithook(watch)
    train_rank(
        group,
        Link(report=lambda event: tick("progress"), stopping=lambda: tick("step")),
        run,
        attempt,
    )


def crash_and_resume(data, folder, method, workers, kills, seed):
    """Returns where each kill fell."""
    words = SMALL | {
        "method": method,
        "model.frozen": method == "auto",
        "epochs": 4,
        "commit.every_seconds": 0,
        "data.augment": "crop",
    }
    rng, note, places = random.Random(seed), folder / "last-words", []

    def attempt(name, fuse, between_commits=False):
        run = Run.at(folder / name)
        with lease.hold(run.root) as token:
            start.begin(
                run, start.open_data(data, run, silent), config.load(None, words), None, gpu=False
            )
            # Only rank 0 is asked between steps whether to stop.
            doom = 0 if between_commits else rng.randrange(workers), fuse, between_commits, note
            return run_ranks(workers, _doomed, run, token, *doom)[0]

    assert attempt("whole", -1) == [0] * workers
    for kill in range(kills):
        longest = 24 if method == "auto" else 150 // workers
        in_steps = kill % 2 == 1 and method != "auto"
        fuse = rng.randrange(2, 6) if in_steps else rng.randrange(5, longest)
        if -signal.SIGKILL in attempt("killed", fuse, in_steps):
            places.append(note.read_text())
    assert attempt("killed", -1) == [0] * workers
    torch.testing.assert_close(
        committed(folder / "killed"), committed(folder / "whole"), atol=0, rtol=0
    )
    assert distlnl.labels(folder / "killed") == distlnl.labels(folder / "whole")
    return places


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        distlnl.pack(colour_folders("source", wrong=0.25), "data")
        cases = [
            (method, workers)
            for method in ("auto", "ce", "gce", "pencil", "joint", "selcl", "dldl")
            for workers in (1, 2)
        ]
        for seed, case in enumerate(cases):
            Path(str(seed)).mkdir()
            print(
                *case,
                crash_and_resume("data", Path(str(seed)).resolve(), *case, 3, seed),
                flush=True,
            )
