"""`predict` and `eval`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from distlnl.cluster.messages import Workers
from distlnl.cluster.ranks import start_ranks
from distlnl.collectives import Group
from distlnl.data.index import Dataset
from distlnl.data.pack import pack
from distlnl.data.sources import list_images
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.hardware import cpu_count, default_device
from distlnl.progress import Report, display
from distlnl.results.classifier import predict_files, predict_splits, score_split
from distlnl.storage import Location, PathLike
from distlnl.tables import table_file, write_table
from distlnl.tasks.scores import Measures, Scores

MANY_IMAGES = 50_000
"""Fewer are done before Ray has repaid its start."""


def predict(
    run: PathLike,
    images: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    workers: int | str | None = None,
    progress: bool = False,
) -> pa.Table:
    """`key`, `label` and `confidence` for an image file, a folder or a dataset's splits.

    An image that cannot be read keeps its row, with no label. Other tasks have their own columns;
    a pixel model writes its masks into a folder beside `out`.

    Args:
        workers: Default: this process, or for many images every GPU or what the cluster has.
    """
    place = None if out is None else table_file(out)
    masks = place and Location(f"{place.uri.rpartition('.')[0]}-masks")
    with display(progress) as report:
        call = _caller(Run.at(run), Workers.parse(workers), report)
        if Dataset.lies_at(images):
            dataset = Dataset.open(images)
            splits = [dataset.split(name) for name in ([split] if split else dataset.splits)]
            table = call(sum(map(len, splits)), predict_splits, splits, masks)
        else:
            files = list_images(images if split is None else Path(images, split))
            table = call(len(files), predict_files, files, masks)
    if place:
        write_table([table], place)
    return table


def eval(
    run: PathLike,
    data: PathLike,
    *,
    split: str = "test",
    workers: int | str | None = None,
    progress: bool = False,
) -> Scores | Measures:
    """Score the run's model on a split of a dataset or source. A source without splits is one."""
    with display(progress) as report, tempfile.TemporaryDirectory() as scratch:
        call = _caller(Run.at(run), Workers.parse(workers), report)
        if Dataset.lies_at(data):
            scored = Dataset.open(data).split(split)
            return call(len(scored), score_split, scored)
        folder = Path(data, split)
        dataset = pack(folder if folder.is_dir() else data, scratch, report=report)
        whole = dataset.splits == ["train"] and (
            folder.is_dir() or not Path(data, "train").is_dir()
        )
        # No other machine sees this copy, so its size must not call for a cluster.
        return call(0, score_split, dataset.split("train" if whole else split))


def _caller(run: Run, workers: Workers, report: Report) -> Callable[..., Any]:
    """Calls `function(group, link, run, *arguments)` on ranks that suit so many images."""
    run.finished()

    def call(images: int, function: Callable[..., Any], *arguments: Any) -> Any:
        if workers.most is None and images < MANY_IMAGES:
            link = Link(report, threads=cpu_count())
            return function(Group(device=default_device()), link, run, *arguments)
        with start_ranks(workers, "auto", run.root, report) as ranks:
            return ranks.run(function, run, *arguments)

    return call
