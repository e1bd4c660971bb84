"""`predict` and `eval`."""

import tempfile
from pathlib import Path

import pyarrow as pa

from distlnl.data.index import Dataset
from distlnl.data.pack import pack
from distlnl.data.sources import list_images
from distlnl.engine.run import Run
from distlnl.progress import display
from distlnl.results.classifier import Classifier
from distlnl.storage import Location, PathLike
from distlnl.tables import table_file, write_table
from distlnl.tasks.scores import Measures, Scores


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

    An image that cannot be read keeps its row, with no label. Other tasks have their own columns; a pixel
    model writes its masks into a folder beside `out`.
    """
    place = None if out is None else table_file(out)
    masks = place and Location(f"{place.uri.rpartition('.')[0]}-masks")
    with display(progress) as report:
        if Dataset.lies_at(images):
            dataset = Dataset.open(images)
            splits = [dataset.split(name) for name in ([split] if split else dataset.splits)]
            classifier = Classifier(Run.at(run), report, masks)
            table = pa.concat_tables(classifier.predict_split(each) for each in splits)
        else:
            files = list_images(images)
            table = Classifier(Run.at(run), report, masks).predict_files(files)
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
        classifier = Classifier(Run.at(run), report)
        if Dataset.lies_at(data):
            return classifier.score(Dataset.open(data).split(split))
        folder = Path(data, split)
        dataset = pack(folder if folder.is_dir() else data, scratch, report=report)
        whole = dataset.splits == ["train"] and (
            folder.is_dir() or not Path(data, "train").is_dir()
        )
        return classifier.score(dataset.split("train" if whole else split))
