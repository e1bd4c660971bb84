"""A finished run's model. It needs neither the dataset nor Ray."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.index import Split
from distlnl.data.samples import Samples
from distlnl.engine.infer import Compute, Inference
from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.engine.scores import Scores, score
from distlnl.errors import DataError, RunError
from distlnl.hardware import cpu_count, default_device
from distlnl.models.catalog import build_network
from distlnl.progress import Event, Meter, Report
from distlnl.results.summary import damaged_model


class Classifier:
    def __init__(self, run: Run, report: Report) -> None:
        record = run.finished()
        shape, weights = record.preprocessing, run.model.read()
        if fault := damaged_model(run, read_result(run), weights):
            raise RunError(
                f"{fault}. Delete {run.result} and run `distlnl train` again to rewrite it."
            )
        self.classes, self._report = record.classes, report
        self._group = Group(device=default_device())
        network = build_network(
            record.config.model.name, shape.size, len(self.classes), pretrained=False
        )
        network.load_state_dict(safetensors.torch.load(weights))
        compute = Compute.on(self._group.device, "auto", cpu_count())
        self._inference = Inference(compute.place(network), shape, compute)

    def predict_files(self, files: list[tuple[str, Path]]) -> pa.Table:
        inference, (keys, paths) = self._inference, zip(*files, strict=True)
        features = inference.encode(inference.stream.from_files(paths, inference.batch_size))
        return self._table(pa.array(keys), features)

    def predict_split(self, split: Split) -> pa.Table:
        index = split.read(["key", "position"])
        table = self._table(
            index["key"], self._inference.features(Samples.load(split, self._group))
        )
        return table.take(index["position"].to_numpy().argsort())

    def score(self, split: Split) -> Scores:
        """Classes are matched by name; those that the model lacks count as missed."""
        samples = Samples.load(split, self._group)
        known = {name: number for number, name in enumerate(self.classes)}
        ids = torch.tensor([*(known.setdefault(name, len(known)) for name in split.classes), -1])
        labels, classes = ids[samples.given], tuple(known)
        if not ((labels >= 0) & (labels < len(self.classes))).any():
            raise DataError(
                f"No label in {split.root} is a class of the model, such as {self.classes[0]!r}. "
                "Name data that has the classes it was trained on."
            )
        if foreign := [classes[n] for n in labels[labels >= len(self.classes)].unique().tolist()]:
            self._report(
                Event(f"The model lacks {len(foreign)} of these classes, such as {foreign[0]!r}.")
            )
        logits = self._logits(self._inference.features(samples), len(split))
        return score(self._group, logits, labels, classes)

    def _logits(self, features: Iterable[Tensor], count: int) -> Iterator[tuple[slice, Tensor]]:
        return self._inference.logits(features, Meter(self._report, "Predicting", count).advance)

    def _table(self, keys: pa.Array, features: Iterable[Tensor]) -> pa.Table:
        best = [logits.softmax(1).max(1) for _, logits in self._logits(features, len(keys))]
        confidence, label = (torch.cat(part).cpu().numpy() for part in zip(*best, strict=True))
        confidence = pa.array(confidence, from_pandas=True)
        label = pa.array(label, mask=confidence.is_null().to_numpy(zero_copy_only=False))
        return pa.table(
            {"key": keys, "label": pa.array(self.classes).take(label), "confidence": confidence}
        )
