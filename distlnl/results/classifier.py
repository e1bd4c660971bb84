"""A finished run's model. It needs neither the dataset nor Ray."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.decode import decode
from distlnl.data.index import Split
from distlnl.data.samples import Samples
from distlnl.data.stream import Content, contents, read_file
from distlnl.engine.infer import Compute, Inference
from distlnl.engine.link import Link
from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.errors import DataError, RunError, StoppedError
from distlnl.models.network import Network
from distlnl.progress import Event, Meter
from distlnl.results.summary import damaged_model
from distlnl.storage import Location
from distlnl.tasks.pixel import labelled
from distlnl.tasks.scores import Measures, Scores


def trained_network(run: Run) -> Network:
    """The run's final network, on the CPU."""
    network, weights = run.finished().network(), run.model.read() if run.model.exists() else b""
    if fault := damaged_model(run, read_result(run), weights):
        raise RunError(f"{fault}. Delete {run.result} and run `distlnl train` again to rewrite it.")
    network.load_state_dict(safetensors.torch.load(weights))
    return network


def predict_files(
    group: Group, link: Link, run: Run, files: list[tuple[str, Path]], masks: Location | None
) -> pa.Table | None:
    """Collective. Rank 0 gets the table."""
    return Classifier(run, group, link, masks).predict_files(files)


def predict_splits(
    group: Group, link: Link, run: Run, splits: list[Split], masks: Location | None
) -> pa.Table | None:
    """Collective. Rank 0 gets the table, with each split in the order of its source."""
    classifier = Classifier(run, group, link, masks)
    tables = [classifier.predict_split(split) for split in splits]
    return pa.concat_tables(tables) if group.rank == 0 else None


def score_split(group: Group, link: Link, run: Run, split: Split) -> Scores | Measures:
    """Collective."""
    return Classifier(run, group, link).score(split)


class Classifier:
    """One rank's copy of the model. Each rank takes its share of the images."""

    def __init__(self, run: Run, group: Group, link: Link, masks: Location | None = None) -> None:
        """`masks` is the folder for the predictions of a pixel model."""
        record = self._record = run.finished()
        self._group, self._link, self._masks, self._done = group, link, masks, 0
        self._task = record.task_on(group.device)
        # Half precision is up to this hardware, whatever the run was trained on.
        precision = "float32" if record.config.precision == "float32" else "auto"
        compute = Compute.on(group.device, precision, link.threads)
        network = compute.place(trained_network(run).requires_grad_(False))
        self._inference = Inference(network, record.preprocessing, compute)

    def predict_files(self, files: list[tuple[str, Path]]) -> pa.Table | None:
        inference, home = self._inference, self._group.home(len(files))
        paths = [path for _, path in files[home.start : home.stop]]
        if paths and not any(path.exists() for path in paths):
            raise DataError(
                f"Worker {self._group.rank} cannot see {paths[0]}. Put the images on storage that "
                "every node has, or unset RAY_ADDRESS."
            )
        features = inference.encode(inference.stream.from_files(paths, inference.batch_size))
        table = self._table(len(files), features, map(read_file, paths))
        return table and table.add_column(0, "key", pa.array([key for key, _ in files]))

    def predict_split(self, split: Split) -> pa.Table | None:
        samples = Samples.load(split, self._group)
        files = contents([place for place, _ in split.shards()], samples.extents)
        table = self._table(len(split), self._inference.features(samples), files)
        if table is None:
            return None
        index = split.read(["key", "position"])
        return table.add_column(0, "key", index["key"]).take(index["position"].to_numpy().argsort())

    def score(self, split: Split) -> Scores | Measures:
        if split.task != self._record.task:
            raise DataError(f"{split.root} has {split.task} labels, not {self._record.task} ones.")
        samples, known = Samples.load(split, self._group), self._record.classes
        if split.task == "class":
            samples = self._by_name(samples)
        elif split.classes != known[: len(split.classes)]:
            raise DataError(f"{split.root} must have the model's classes: {', '.join(known)}.")
        logits = self._logits(self._inference.features(samples), len(split))
        return self._task.score(self._group, logits, samples)

    def _by_name(self, samples: Samples) -> Samples:
        """The samples under the model's class ids. Classes that it lacks count as missed."""
        split, own = samples.split, self._record.classes
        known = {name: number for number, name in enumerate(own)}
        ids = torch.tensor([*(known.setdefault(name, len(known)) for name in split.classes), -1])
        labels, classes = ids[samples.given], tuple(known)
        if not ((labels >= 0) & (labels < len(own))).any():
            raise DataError(
                f"No label in {split.root} is a class of the model, such as {own[0]!r}. "
                "Name data that has the classes it was trained on."
            )
        if foreign := [classes[n] for n in labels[labels >= len(own)].unique().tolist()]:
            text = f"The model lacks {len(foreign)} classes, such as {foreign[0]!r}."
            self._link.report(Event(text))
        return replace(samples, given=labels, split=replace(split, classes=classes))

    def _logits(self, features: Iterable[Tensor], total: int) -> Iterator[tuple[slice, Tensor]]:
        """Rank 0 counts for all: their shares are equal."""
        meter = Meter(self._link.report, "Predicting", total)

        def advance(images: int) -> None:
            meter.advance(images * self._group.size)
            if self._link.stopping():
                raise StoppedError

        return self._inference.logits(features, advance)

    def _table(
        self, total: int, features: Iterable[Tensor], files: Iterator[Content]
    ) -> pa.Table | None:
        """On rank 0, the task's columns for all ranks' images."""
        group, parts = self._group, []
        numbers = count(self._done + group.home(total).start)
        self._done += total
        for _, logits in self._logits(features, total):
            unreadable = logits.flatten(1)[:, 0].isnan().cpu().numpy()
            columns = self._task.columns(logits.nan_to_num())
            if self._task.dense and self._masks:
                names = [self._write_mask(each, next(files), next(numbers)) for each in logits]
                columns["mask"] = pa.array(names, pa.string())
            parts.append(pa.table(columns).take(pa.array(range(len(logits)), mask=unreadable)))
        mine = [pa.concat_tables(parts).combine_chunks()] if parts else []
        letters = group.deal([pickle.dumps(mine), *[pickle.dumps([])] * (group.size - 1)])
        arrived = [table for letter in letters for table in pickle.loads(letter)]
        return pa.concat_tables(arrived) if arrived else None

    def _write_mask(self, logits: Tensor, picture: Content, number: int) -> str | None:
        """A PNG of class numbers at the picture's own size. Keys may be any text, so no names."""
        if self._masks is None or picture is None or logits.isnan().any():
            return None
        mask = labelled(logits, decode(picture).shape[:2]).byte().cpu().numpy()
        name = f"{number:08d}.png"
        (self._masks / name).write(cv2.imencode(".png", mask)[1].tobytes())
        return f"{self._masks.name}/{name}"
