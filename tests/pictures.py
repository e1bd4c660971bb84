"""Made-up pictures whose class can be seen, and short runs on them."""

import csv
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from ranks import on_ranks

import distlnl
from distlnl import config as configs
from distlnl.collectives import Group
from distlnl.engine import lease, start
from distlnl.engine.commit import manifests, read_file, read_manifest
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.engine.worker import train_rank
from distlnl.labelling.store import decode_rows
from distlnl.labelling.table import join
from distlnl.progress import silent

COLOURS = {
    "red": (40, 40, 200),
    "green": (40, 200, 40),
    "blue": (200, 40, 40),
    "gold": (30, 190, 220),
}
SMALL = {"model.name": "small", "data.image_size": 8, "batch_size": 16, "device": "cpu"}
FROZEN = {**SMALL, "model.frozen": True}


def picture(path, colour, rng, side=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.clip(rng.normal(colour, 45, (side, side, 3)), 0, 255).astype(np.uint8)
    cv2.imwrite(str(path), pixels)


def colour_folders(root, counts=None, wrong=0.0, test=4, seed=0):
    """Class folders in which a file's name starts with its true class."""
    rng = np.random.default_rng(seed)
    counts = counts or dict.fromkeys(["red", "green", "blue"], 30)
    for name, count in counts.items():
        for number in range(count):
            given = rng.choice([n for n in counts if n != name]) if rng.random() < wrong else name
            picture(Path(root, "train", given, f"{name}-{number}.png"), COLOURS[name], rng)
        for number in range(test):
            picture(Path(root, "test", name, f"{name}-{number}.png"), COLOURS[name], rng)
    return root


def truth_of(row):
    return Path(row["key"]).name.partition("-")[0]


def share_right(run, column="label"):
    rows = distlnl.labels(run).to_pylist()
    return sum(row[column] == truth_of(row) for row in rows) / len(rows)


def write_csv(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


class StopAfter:
    """Asks for a stop at the so-manieth look; with `commit.every_seconds=0` that is a step."""

    def __init__(self, looks):
        self.looks = looks

    def __call__(self):
        self.looks -= 1
        return self.looks <= 0


def _rank(group, run, attempt, stop_after):
    if run.record().config.device == "cuda":
        group = Group(device=torch.device("cuda", 0))
    try:
        train_rank(group, Link(stopping=StopAfter(stop_after or 10**9)), run, attempt)
    except distlnl.StoppedError:
        return "stopped"
    return "finished"


def train_on(workers, data, out, settings, stop_after=None):
    """`distlnl.train` on real ranks without Ray. Returns whether it finished or stopped."""
    run = Run.at(out)
    with lease.hold(run.root) as attempt:
        dataset = start.open_data(data, run, silent)
        start.begin(run, dataset, configs.load(None, settings), None, gpu=False)
        return on_ranks(workers, _rank, run, attempt, stop_after)[0]


def committed(out):
    """The newest commit of a run: all its tensors by name, label rows among them."""
    run = Run.at(out)
    files = read_manifest(manifests(run)[0]).files
    state = join([decode_rows(read_file(run, f), range(2**40)) for f in files if f.rows])
    for file in (file for file in files if not file.rows):
        tensors = safetensors.torch.load(read_file(run, file))
        state |= {f"{file.name}.{name}": value for name, value in tensors.items()}
    return state
