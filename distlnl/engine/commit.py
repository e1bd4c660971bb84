"""Commits: weights, optimiser, label rows and position, stored whole or not at all.

Each rank writes its files in the background. When all have, rank 0 writes a manifest with their
checksums; a commit without one does not exist. Nothing in a commit depends on the number of ranks.
"""

import json
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data.index import digest
from distlnl.engine import lease
from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.labelling.store import decode_rows, encode_rows
from distlnl.labelling.table import Columns, join, take
from distlnl.progress import Event, Report
from distlnl.storage import Location

PART_ROWS = 1 << 20
KEPT = 2
"""Commits that pruning leaves: the newest, and one to fall back to."""


class Position(BaseModel, frozen=True):
    """The next step to take."""

    stage: int = 0
    begun: bool = False
    epoch: int = 0
    step: int = 0


class File(BaseModel, frozen=True):
    name: str
    """What it holds: `labels`, or a group of tensors."""
    path: str
    """Relative to the commits' folder."""
    size: int
    checksum: int
    rows: tuple[int, int] | None = None


class Manifest(BaseModel):
    number: int
    position: Position
    notes: dict[str, Any]
    files: list[File]


@dataclass(frozen=True, slots=True)
class State:
    position: Position
    tensors: dict[str, dict[str, Tensor]]
    """Groups of tensors that all ranks hold alike. Each group is one file."""
    rows: Columns
    """This rank's home rows."""
    notes: dict[str, Any]


class DamagedCommitError(Exception):
    pass


def manifests(run: Run) -> list[Location]:
    """The manifest files of a run, newest first."""
    return [place for place in reversed(run.commits.children()) if place.name.endswith(".json")]


def read_manifest(place: Location) -> Manifest:
    try:
        sealed = place.read_json()
        if digest([json.dumps(sealed["commit"])]) == sealed["digest"]:
            return Manifest.model_validate(sealed["commit"])
    except (ValueError, KeyError, TypeError):
        pass
    raise DamagedCommitError(f"{place} is damaged")


def newest(run: Run) -> Manifest | None:
    """The newest manifest that can be read, even while a job prunes them."""
    for place in manifests(run):
        with suppress(DamagedCommitError, FileNotFoundError):
            return read_manifest(place)
    return None


def history(run: Run) -> list[dict[str, Any]]:
    """The metrics of the committed epochs."""
    manifest = newest(run)
    return manifest.notes["history"] if manifest else []


def read_file(run: Run, file: File) -> bytes:
    place = run.commits / file.path
    try:
        content = place.read()
    except FileNotFoundError:
        raise DamagedCommitError(f"{place} is missing") from None
    if len(content) != file.size or zlib.crc32(content) != file.checksum:
        raise DamagedCommitError(f"{place} is damaged")
    return content


class Commits:
    """Reads and writes the commits of one run. Every method is collective."""

    def __init__(self, run: Run, attempt: str, group: Group, home: range, report: Report) -> None:
        self._run, self._attempt, self._group, self._home = run, attempt, group, home
        self._report = report
        self._found = group.share(manifests(run))
        self._number = int(self._found[0].name.removesuffix(".json")) if self._found else 0
        self._sound: list[Manifest] = []
        self._pool = ThreadPoolExecutor(1, "commit")
        self._pending: tuple[Manifest, Future[list[File]]] | None = None

    def load(self) -> State | None:
        """The newest commit that is whole, or None if the run has made none."""
        faults: list[str] = []
        for place in self._found:
            try:
                manifest = read_manifest(place)
                state, fault = self._read(manifest), None
            except DamagedCommitError as error:
                fault = str(error)
            fault = next(filter(None, self._group.collect(fault)), None)
            if fault is None:
                if faults:
                    self._report(Event(f"{'; '.join(faults)}. Falling back to the commit before."))
                self._sound = [manifest]
                return state
            faults.append(fault)
        if faults:
            raise RunError(
                f"No commit of this run is whole: {'; '.join(faults)}. Restore those files, or "
                "start again with another --out."
            )
        return None

    def _read(self, manifest: Manifest) -> State:
        home = self._home
        parts = [file for file in manifest.files if file.rows]
        mine = [f for f in parts if f.rows and f.rows[0] < home.stop and f.rows[1] > home.start]
        rows = join([decode_rows(read_file(self._run, file), home) for file in mine or parts[:1]])
        tensors = {
            file.name: safetensors.torch.load(read_file(self._run, file))
            for file in manifest.files
            if not file.rows
        }
        return State(manifest.position, tensors, rows, manifest.notes)

    def start(self, state: State) -> None:
        """Copy the state and write it in the background. `settle` completes the commit."""
        self.settle(wait=True)
        self._number += 1
        tensors = {
            name: {key: _copy(value) for key, value in values.items()}
            for name, values in state.tensors.items()
            if self._group.rank == 0
        }
        rows = {name: _copy(column) for name, column in state.rows.items()}
        notes = json.loads(json.dumps(state.notes))
        manifest = Manifest(number=self._number, position=state.position, notes=notes, files=[])
        self._pending = manifest, self._pool.submit(self._write, tensors, rows)

    def _write(self, tensors: dict[str, dict[str, Tensor]], rows: Columns) -> list[File]:
        files = [
            self._put(name, f"{name}.safetensors", safetensors.torch.save(values))
            for name, values in tensors.items()
        ]
        for start in range(0, len(self._home), PART_ROWS):
            part = slice(start, start + PART_ROWS)
            ids = self._home[part]
            content, name = encode_rows(take(rows, part), ids), f"labels-{ids.start:012d}.parquet"
            files.append(self._put("labels", name, content, (ids.start, ids.stop)))
        return files

    def _put(
        self, name: str, file_name: str, content: Any, rows: tuple[int, int] | None = None
    ) -> File:
        path = f"{self._number:06d}-{self._attempt}/{file_name}"
        file = File(
            name=name, path=path, size=len(content), checksum=zlib.crc32(content), rows=rows
        )
        for old in self._sound[-1].files if self._sound else []:
            same = old.model_copy(update={"path": path}) == file
            if same and name == "encoder" and self._unchanged(old, content):
                return old
        (self._run.commits / path).write(content)
        return file

    def _unchanged(self, old: File, content: bytes) -> bool:
        """A frozen encoder is stored once, for as long as that copy is whole."""
        try:
            return read_file(self._run, old) == content
        except DamagedCommitError:
            return False

    def settle(self, *, wait: bool) -> None:
        """Complete the commit that is under way, if all ranks have written or `wait` is set."""
        if self._pending is None:
            return
        manifest, writing = self._pending
        if not wait and not all(self._group.collect(writing.done())):
            return
        self._pending = None
        manifest.files = [file for files in self._group.collect(writing.result()) for file in files]
        self._sound = [*self._sound, manifest][-KEPT:]
        if self._group.rank == 0:
            lease.check(self._run.root, self._attempt)
            content = manifest.model_dump(mode="json")
            sealed = {"digest": digest([json.dumps(content)]), "commit": content}
            (self._run.commits / f"{manifest.number:06d}.json").write_json(sealed)
            self._prune()
        # No rank may write the next commit's files while rank 0 clears away unlisted ones.
        self._group.barrier()

    def close(self) -> None:
        """Wait for the background write, so that nothing is written once the lease is let go."""
        self._pool.shutdown()

    def _prune(self) -> None:
        keep = {f"{manifest.number:06d}.json" for manifest in self._sound}
        keep |= {file.path for manifest in self._sound for file in manifest.files}
        folders = {path.partition("/")[0] for path in keep}
        # Manifests go first, so that none outlives its files.
        for place in sorted(
            self._run.commits.children(), key=lambda p: not p.name.endswith(".json")
        ):
            if place.name not in folders:
                place.remove()
            for file in place.children():
                if f"{place.name}/{file.name}" not in keep:
                    file.remove()


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
