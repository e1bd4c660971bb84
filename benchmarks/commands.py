"""Whole commands, each in a new process with an empty feature cache."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import in_turn, rates, seconds, spread
from inputs import true_class

from distlnl.methods.base import apportion
from distlnl.methods.pencil import Pencil
from distlnl.models.catalog import DEFAULT_ENCODER


def python(*words, check=True, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, **options)
    assert done.returncode == 0 or not check, done.stderr.decode()
    return done.stdout


def train(inputs, data, *words, **options):
    """The run's folder and its result."""
    folder = Path(tempfile.mkdtemp(dir=inputs.work))
    command = "-m", "distlnl", "train", data, "--out", folder / "run", "--json", *words
    env = os.environ | {"DISTLNL_CACHE": str(folder / "cache")}
    return folder / "run", json.loads(python(*command, env=env, **options))


def outcome(table, accuracy):
    rows = csv.DictReader(table.read_text().splitlines())
    right = statistics.mean(row["label"] == true_class(row["key"]) for row in rows)
    return f"labels {right:.1%}, test {accuracy:.1%}"


def race(inputs, source, settings, script, arguments, rounds):
    """`distlnl train` beside a script of `peers.py`, with what each of them achieved."""
    outcomes, table = {}, inputs.work / "peer.csv"

    def ours():
        run, result = train(inputs, source, *settings.split())
        outcomes["ours"] = run / "labels.csv", result["scores"]["test"]["accuracy"]

    def theirs():
        peers = Path(__file__).with_name("peers.py")
        outcomes["theirs"] = table, float(python(peers, script, source, table, *arguments.split()))

    *both, ratios = in_turn(ours, theirs, rounds, warm=False)
    cells = zip(both, outcomes.values(), strict=True)
    return *(f"{time:.1f} s, {outcome(*found)}" for time, found in cells), spread(ratios, 2)


def pencil(inputs):
    for rows, batch, epochs, rounds in (2000, 64, 8, 3), (20_000, 128, 4, 2):
        settings = (
            f"method=pencil model.name=small pencil.short_warmup=false {epochs=} batch_size={batch}"
        )
        stages = " ".join(map(str, apportion(epochs, Pencil().proportions)))
        source, arguments = (
            inputs.folders("icons", rows, 2000),
            f"--batch {batch} --stages {stages}",
        )
        cells = race(inputs, source, settings, "pencil", arguments, rounds)
        yield "`train` PENCIL, `small`", f"{rows:,} icons, {epochs} epochs", *cells


def frozen(inputs):
    for kind, rows, test, size, rounds in (
        ("photos", 200, 60, 224, 2),
        ("icons", 3000, 500, 112, 1),
    ):
        source, arguments = (
            inputs.folders(kind, rows, test),
            f"--model {DEFAULT_ENCODER} --size {size}",
        )
        cells = race(inputs, source, "model.frozen=true", "frozen", arguments, rounds)
        yield "Folder to labels, frozen", f"{rows:,} {kind}", *cells


def fine_tuning(inputs):
    name, epochs = "resnet18.a1_in1k", 5
    settings = f"model.name={name} model.frozen=false data.image_size=64 {epochs=} batch_size=32"
    arguments = f"--model {name} --size 64 --epochs {epochs} --batch 32"
    cells = race(inputs, inputs.folders("photos", 1227, 316), settings, "folds", arguments, 1)
    yield "Labels with fine-tuning", f"1,227 photos, {epochs} epochs", *cells


def epoch_seconds(inputs, dataset, settings, workers):
    """Of each of three epochs, with one core for each worker."""
    cores = sorted(os.sched_getaffinity(0))[:workers]
    words = "--workers", workers, "device=cpu", "method=pencil", "epochs=3", *settings.split()
    run, _ = train(inputs, dataset, *words, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    return [
        json.loads(line)["seconds"] for line in (run / "metrics.jsonl").read_text().splitlines()
    ]


def two_workers(inputs):
    for name, rows, size, batch in [
        ("small", 20_000, 32, 128),
        ("small", 20_000, 32, 512),
        ("resnet18.a1_in1k", 1024, 64, 256),
    ]:
        settings = f"model.name={name} data.image_size={size} batch_size={batch}"
        two, one = (
            epoch_seconds(inputs, inputs.dataset("icons", rows), settings, n) for n in (2, 1)
        )
        ratios = [b / a for a, b in zip(two, one, strict=True)]
        timing = statistics.median(two), statistics.median(one), ratios
        yield "Two workers", f"`{name}`, batch {batch}", *rates(rows, timing)


def answers(inputs):
    mistake = "train", inputs.work, "--out", inputs.work / "never", "epoch=3"
    for path, words in ("`--help`", ["--help"]), ("A config error", mistake):
        times = [seconds(partial(python, "-m", "distlnl", *words, check=False)) for _ in range(5)]
        yield (
            path,
            "",
            f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})",
            "",
            "",
        )
