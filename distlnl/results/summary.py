"""The state of a run, finished or not."""

import zlib
from dataclasses import dataclass
from typing import Any

from distlnl.engine.commit import DamagedCommitError, history, manifests, read_file, read_manifest
from distlnl.engine.result import Result, read_result
from distlnl.engine.run import Run
from distlnl.errors import DistlnlError
from distlnl.results.labels import label_parts


@dataclass(frozen=True, slots=True)
class RunSummary:
    run: str
    settings: dict[str, Any]
    classes: tuple[str, ...]
    epochs: list[dict[str, Any]]
    """The metrics of each committed epoch."""
    result: Result | None

    def lines(self) -> list[str]:
        settings = " ".join(
            f"{key}={value}" for key, value in self.settings.items() if value is not None
        )
        unfinished = (
            f"Not finished: {len(self.epochs)} epochs are committed. Run `train` again to resume."
        )
        return [
            f"Run {self.run}: {len(self.classes):,} classes",
            f"Settings: {settings}",
            *(self.result.lines() if self.result else [unfinished]),
        ]


def summarise(run: Run) -> RunSummary:
    record = run.record()
    result = read_result(run) if run.result.exists() else None
    return RunSummary(str(run.root), record.settings, record.classes, history(run), result)


def damaged_model(run: Run, result: Result, weights: bytes) -> str | None:
    return None if zlib.crc32(weights) == result.model_checksum else f"{run.model} is damaged"


def damaged_files(run: Run) -> list[str]:
    """A sentence for each file of the run that is not as it was written."""
    faults: list[str | None] = []
    for place in manifests(run):
        try:
            files = read_manifest(place).files
        except DamagedCommitError as error:
            files = []
            faults.append(str(error))
        for file in files:
            try:
                read_file(run, file)
            except DamagedCommitError as error:
                faults.append(str(error))
    if run.result.exists():
        faults.append(
            damaged_model(run, read_result(run), run.model.read() if run.model.exists() else b"")
        )
        try:
            sum(map(len, label_parts(run, None) if read_result(run).task == "class" else []))
        except DistlnlError as error:
            faults.append(str(error))
    return list(dict.fromkeys(filter(None, faults)))
