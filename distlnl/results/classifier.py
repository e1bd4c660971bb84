"""A finished run's model. It needs neither the dataset nor Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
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
from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.errors import DataError, RunError
from distlnl.hardware import cpu_count, default_device
from distlnl.progress import Event, Meter, Report
from distlnl.results.summary import damaged_model
from distlnl.storage import Location
from distlnl.tasks.pixel import labelled
from distlnl.tasks.scores import Measures, Scores


class Classifier:
    def __init__(self, run: Run, report: Report, masks: Location | None = None) -> None:
        """`masks` is the folder for the predictions of a pixel model."""
        record = self._record = run.finished()
        weights = run.model.read()
        if fault := damaged_model(run, read_result(run), weights):
            raise RunError(
                f"{fault}. Delete {run.result} and run `distlnl train` again to rewrite it."
            )
        self._report, self._masks, self._written = report, masks, 0
        self._group = Group(device=default_device())
        self._task, network = record.task_on(self._group.device), record.network()
        network.load_state_dict(safetensors.torch.load(weights))
        compute = Compute.on(self._group.device, "auto", cpu_count())
        self._inference = Inference(compute.place(network), record.preprocessing, compute)

    def predict_files(self, files: list[tuple[str, Path]]) -> pa.Table:
        inference, (keys, paths) = self._inference, zip(*files, strict=True)
        features = inference.encode(inference.stream.from_files(paths, inference.batch_size))
        return self._table(pa.array(keys), features, map(read_file, paths))

    def predict_split(self, split: Split) -> pa.Table:
        index, samples = split.read(["key", "position"]), Samples.load(split, self._group)
        files = contents([place for place, _ in split.shards()], samples.extents)
        table = self._table(index["key"], self._inference.features(samples), files)
        return table.take(index["position"].to_numpy().argsort())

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
            self._report(Event(f"The model lacks {len(foreign)} classes, such as {foreign[0]!r}."))
        return replace(samples, given=labels, split=replace(split, classes=classes))

    def _logits(self, features: Iterable[Tensor], count: int) -> Iterator[tuple[slice, Tensor]]:
        return self._inference.logits(features, Meter(self._report, "Predicting", count).advance)

    def _table(
        self, keys: pa.Array, features: Iterable[Tensor], files: Iterator[Content]
    ) -> pa.Table:
        parts = []
        for _, logits in self._logits(features, len(keys)):
            unreadable = logits.flatten(1)[:, 0].isnan().cpu().numpy()
            columns = self._task.columns(logits.nan_to_num())
            if self._task.dense and self._masks:
                columns["mask"] = pa.array(
                    [self._write_mask(each, next(files)) for each in logits], pa.string()
                )
            parts.append(pa.table(columns).take(pa.array(range(len(logits)), mask=unreadable)))
        return pa.concat_tables(parts).add_column(0, "key", keys)

    def _write_mask(self, logits: Tensor, picture: Content) -> str | None:
        """A PNG of class numbers at the picture's own size. Keys may be any text, so no names."""
        if self._masks is None or picture is None or logits.isnan().any():
            return None
        mask = labelled(logits, decode(picture).shape[:2]).byte().cpu().numpy()
        name, self._written = f"{self._written:08d}.png", self._written + 1
        (self._masks / name).write(cv2.imencode(".png", mask)[1].tobytes())
        return f"{self._masks.name}/{name}"
