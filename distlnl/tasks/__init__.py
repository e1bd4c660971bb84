"""What a dataset's labels are: a class, a number, a pose, several classes or a mask."""

import numpy as np

from distlnl.data.index import Split
from distlnl.data.samples import padded
from distlnl.errors import DataError
from distlnl.tasks.base import Task, TaskSettings
from distlnl.tasks.classes import Classes
from distlnl.tasks.multilabel import MultiLabel
from distlnl.tasks.pixel import Pixel
from distlnl.tasks.points import Grid, Numeric, Points, choose_bins

TASKS: dict[str, type[Task]] = {
    "class": Classes,
    "numeric": Numeric,
    "grid": Grid,
    "multilabel": MultiLabel,
    "pixel": Pixel,
}


def output_names(train: Split, settings: TaskSettings) -> tuple[str, ...]:
    """The network's outputs for a dataset: its classes, or bins that cover its values."""
    kind = TASKS[train.task]
    if not issubclass(kind, Points):
        return train.classes
    values = padded(train.read(["target"])["target"], 2)[:, : len(kind.axes)].numpy()
    values = values[np.isfinite(values).all(1)]
    if len(np.unique(values, axis=0)) < 2:
        raise DataError(f"{train.root}: training needs at least two different values.")
    return choose_bins(values, settings)
