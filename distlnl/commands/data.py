"""`pack` and `inspect`."""

from typing import TYPE_CHECKING

from distlnl.cluster.packing import shard_tasks
from distlnl.data import pack as packing
from distlnl.data.index import Dataset
from distlnl.data.summary import DatasetSummary, summarise
from distlnl.data.verify import damaged_files
from distlnl.errors import DataError
from distlnl.progress import display
from distlnl.storage import Location, PathLike

if TYPE_CHECKING:
    from distlnl.engine.sweep.record import Summary
    from distlnl.results.summary import RunSummary


def pack(
    source: PathLike,
    dataset: PathLike,
    *,
    labels: PathLike | None = None,
    label_column: str = "label",
    file_column: str = "file",
    second_column: str | None = None,
    task: str = "class",
    split: str | None = None,
    copy: bool = False,
    verify: bool = False,
    subset: str | None = None,
    max_unusable: float = 0.2,
    progress: bool = False,
) -> DatasetSummary:
    """Pack a source into a dataset, or add it to one. Repeat the call to resume.

    Args:
        labels: A label file. Only the files that it lists are taken.
        second_column: A number's standard deviation, a grid's yaw, or the difficult classes.
        task: What the labels are: class, numeric, grid, multilabel or pixel.
        split: The split to fill. By default the source's own splits, or else "train". Of a source
            with several splits, it picks one.
        copy: Shuffle tars into new shards instead of indexing them where they lie.
        verify: Decode and checksum the images of tars that stay where they lie.
        subset: "mini" for mini-WebVision.
        max_unusable: The share of a split's images that may be missing or undecodable.
    """
    with display(progress) as report, shard_tasks(Location.of(dataset), report) as map_tasks:
        packed = packing.pack(
            source,
            dataset,
            labels=labels,
            label_column=label_column,
            file_column=file_column,
            split=split,
            copy=copy,
            second_column=second_column,
            task=task,
            verify=verify,
            subset=subset,
            max_unusable=max_unusable,
            map_tasks=map_tasks,
            report=report,
        )
    return summarise(packed)


def inspect(place: PathLike, *, verify: bool = False) -> "DatasetSummary | RunSummary | Summary":
    """Describe a dataset, run or sweep. With `verify`, damage is an error that names the files."""
    root = Location.of(place)
    if Dataset.lies_at(root):
        dataset = Dataset.open(root)
        _refuse(damaged_files(dataset) if verify else [])
        for split in dataset.splits:
            dataset.split(split).check_shards()
        return summarise(dataset)
    if not root.is_folder() or not any((root / n).exists() for n in ("run.json", "sweep.json")):
        raise DataError(
            f"{place} is neither a dataset nor a run or sweep. `distlnl pack` makes a dataset."
        )
    from distlnl.engine.run import Run
    from distlnl.engine.sweep.record import Sweep
    from distlnl.results import summary

    if (sweep := Sweep(root)).exists():
        found = sweep.summary()
        runs = [sweep.run(trial) for trial in found.trials] if verify else []
        _refuse([fault for run in runs for fault in summary.damaged_files(run)])
        return found
    _refuse(summary.damaged_files(Run(root)) if verify else [])
    return summary.summarise(Run(root))


def _refuse(faults: list[str]) -> None:
    if faults:
        raise DataError("\n  ".join(["Restore these files from a copy:", *faults]))
