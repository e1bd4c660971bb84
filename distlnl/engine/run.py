"""A run's folder, and the record of what it was started with."""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import BaseModel

from distlnl.config import OPERATIONAL, Config, validate
from distlnl.data.augment import Preprocessing
from distlnl.data.index import Part, Split
from distlnl.errors import RunError
from distlnl.models.catalog import build_network
from distlnl.models.network import Network
from distlnl.storage import Location, PathLike
from distlnl.tasks import TASKS
from distlnl.tasks.base import Task

FORMAT = 1


class Record(BaseModel):
    """`run.json`. With the weights it is all that prediction needs."""

    format: int = FORMAT
    settings: dict[str, Any]
    task: str
    classes: tuple[str, ...]
    """A name for each output of the network."""
    preprocessing: Preprocessing
    gpu: bool
    """Whether the defaults were chosen for a GPU."""
    dataset: str
    """Where the dataset lay when the run last started; relative to the run if it is inside it."""
    parts: tuple[Part, ...]
    trusted_digest: str | None = None

    @property
    def config(self) -> Config:
        return validate(self.settings)

    def describe(self) -> str:
        config, rows = self.config, sum(part.rows for part in self.parts if part.split == "train")
        layers = "frozen" if config.model.frozen else "all layers"
        return (
            f"{config.method} on {rows:,} rows with {len(self.classes):,} outputs: "
            f"{config.model.name} ({layers}) at {self.preprocessing.size} px"
        ).replace("outputs", "classes" if self.task == "class" else "outputs", 1)

    def task_on(self, device: torch.device) -> Task:
        return TASKS[self.task](self.classes, self.config.task, device)

    def network(self, *, pretrained: bool = False, seed: int = 0) -> Network:
        name, size, dense = self.config.model.name, self.preprocessing.size, TASKS[self.task].dense
        return build_network(
            name, size, len(self.classes), pretrained=pretrained, seed=seed, dense=dense
        )

    def differences(self, other: "Record") -> list[str]:
        """Why a job with the `other` record could not continue this run."""
        mine, theirs = self.config.flat(), other.config.flat()
        found = [
            f"{key} was {value}, and is now {theirs[key]}"
            for key, value in mine.items()
            if key in theirs and key not in OPERATIONAL and theirs[key] != value
        ]
        old, new = ([p for p in each.parts if p.split == "train"] for each in (self, other))
        rows = [sum(part.rows for part in parts) for parts in (old, new)]
        if rows[0] != rows[1]:
            found.append(f"the train split had {rows[0]:,} rows, and now has {rows[1]:,}")
        elif [part.images_digest for part in old] != [part.images_digest for part in new]:
            found.append("the images are other ones")
        elif [part.labels_digest for part in old] != [part.labels_digest for part in new]:
            found.append("the labels are other ones")
        elif self.task == "class" and other.classes[: len(self.classes)] != self.classes:
            found.append("the classes are other ones")
        else:
            now = {(p.split, p.images_digest, p.labels_digest) for p in other.parts}
            gone = {
                p.split
                for p in self.parts
                if (p.split, p.images_digest, p.labels_digest) not in now
            }
            found += [f"the {split} split is another one" for split in sorted(gone)]
        if self.trusted_digest != other.trusted_digest:
            found.append("the trusted rows are other ones")
        return found


@dataclass(frozen=True, slots=True)
class Run:
    """The files of a run."""

    root: Location

    @classmethod
    def at(cls, place: PathLike | Location) -> "Run":
        return cls(Location.of(place))

    @property
    def record_file(self) -> Location:
        return self.root / "run.json"

    @property
    def commits(self) -> Location:
        return self.root / "commits"

    @property
    def model(self) -> Location:
        return self.root / "model.safetensors"

    @property
    def labels(self) -> Location:
        return self.root / "labels"

    @property
    def result(self) -> Location:
        """Written last: a run that has it is finished."""
        return self.root / "result.json"

    @property
    def trusted(self) -> Location:
        return self.root / "trusted.parquet"

    @property
    def truth(self) -> Location:
        return self.root / "truth.parquet"

    @property
    def metrics(self) -> Location:
        return self.root / "metrics.jsonl"

    def record(self) -> Record:
        if not self.root.is_folder() or not self.record_file.exists():
            raise RunError(f"{self.root} is not a run. Name the --out of a `distlnl train`.")
        try:
            content = self.record_file.read_json()
            if content["format"] > FORMAT:
                raise RunError(
                    f"{self.root} has run format {content['format']}, and this version reads up "
                    f"to {FORMAT}. Upgrade distlnl."
                )
            return Record.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise RunError(f"{self.record_file} is damaged. Restore it from a copy.") from None

    def finished(self) -> Record:
        record = self.record()
        if not self.result.exists():
            raise RunError(
                f"{self.root} has not finished. Run its `distlnl train` again to resume."
            )
        return record

    def splits(self, record: Record) -> dict[str, Split]:
        """The parts that the run pinned. A `trusted` split follows the train split's own rows."""
        inside = record.dataset[0] != "/" and "://" not in record.dataset
        root = self.root / record.dataset if inside else Location(record.dataset)
        groups = {"train": ("train", "trusted"), "val": ("val",), "test": ("test",)}
        found = {
            name: tuple(part for split in members for part in record.parts if part.split == split)
            for name, members in groups.items()
        }
        return {
            name: Split(root, record.classes, parts, record.task)
            for name, parts in found.items()
            if parts
        }
