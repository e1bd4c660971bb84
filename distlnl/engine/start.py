"""Before the workers start: pack the source if need be, and begin the run or prove it the same."""

from dataclasses import replace
from pathlib import Path

from distlnl.config import OPERATIONAL, Config, resolve
from distlnl.data.index import Dataset, digest
from distlnl.data.pack import pack
from distlnl.data.sources import fingerprint
from distlnl.data.summary import summarise
from distlnl.engine import lease, trusted
from distlnl.engine.commit import manifests
from distlnl.engine.run import Record, Run
from distlnl.errors import DataError, RunError
from distlnl.models.catalog import preprocessing
from distlnl.progress import Event, Report
from distlnl.storage import Location, PathLike, parquet_bytes
from distlnl.tasks import TASKS, output_names

_PACKED = "data"
_SOURCE = "source.json"


def check_places(data: PathLike, run: Run) -> None:
    """Refuse, before anything is written, places where a run would do harm."""
    source, root = Location.of(data), run.root
    if source.is_local and not any(mark in source.uri for mark in "*?{") and not source.exists():
        raise DataError(f"{data} does not exist. Name a dataset or a folder of images.")
    if root.is_local and Path(root.uri).is_relative_to(source.uri) and not Dataset.lies_at(source):
        raise RunError(f"--out {root} lies inside the source {source}. Choose a place outside it.")
    names = {place.name for place in root.children()}
    ours = names & {run.record_file.name, lease.LOCK, lease.LEASE, _SOURCE}
    if root.size() is not None or (not ours and any(name[0] != "." for name in names)):
        raise RunError(f"{root} holds other files and is not a run. Choose a new or empty --out.")


def has_work(run: Run) -> bool:
    """Whether there is anything to lose. Until then, other data or settings may take the place."""
    return run.result.exists() or bool(manifests(run))


def open_data(data: PathLike, run: Run, report: Report) -> Dataset:
    """The dataset at `data`, or the source at `data` packed into the run."""
    if Dataset.lies_at(data):
        return Dataset.open(data)
    packed, note, now = run.root / _PACKED, run.root / _SOURCE, fingerprint(data)
    if note.exists() and note.read_json() == now and Dataset.lies_at(packed):
        return Dataset.open(packed)
    if has_work(run) and Dataset.lies_at(packed):
        # A copy of the source has new file times: only its content can tell.
        trial = run.root / f"{_PACKED}-check"
        try:
            return Dataset(packed, pack(data, trial.uri, report=report).manifest)
        finally:
            trial.remove()
    if not note.exists() or note.read_json() != now:
        packed.remove()
    note.write_json(now)
    dataset = pack(data, packed.uri, report=report)
    for warning in summarise(dataset).warnings():
        report(Event(warning))
    return dataset


def begin(
    run: Run, dataset: Dataset, config: Config, vouched: PathLike | None, *, gpu: bool
) -> Record:
    """Write the record of a new run, or check that this job continues the one that is there."""
    train = dataset.split("train")
    before = run.record() if has_work(run) else None
    gpu = before.gpu if before else gpu
    config = resolve(config, train, gpu=gpu)
    listed = None if vouched is None else trusted.match(vouched, train)
    shape = preprocessing(config.model.name, config.data.image_size, train.parts[0].longest_side)
    record = Record(
        settings=config.flat(),
        task=train.task,
        classes=output_names(train, config.task),
        preprocessing=replace(shape, crop=None) if TASKS[train.task].dense else shape,
        gpu=gpu,
        dataset=dataset.root.uri.removeprefix(f"{run.root.uri}/"),
        parts=dataset.manifest.parts,
        trusted_digest=listed and digest(column.to_numpy().tobytes() for column in listed.columns),
    )
    if before:
        if differences := before.differences(record):
            raise RunError(
                f"{run.root} holds another run: {'; '.join(differences)}. Repeat that run's "
                "command to resume it, or choose another --out."
            )
        if run.result.exists():
            return before
        changeable = {key: record.settings[key] for key in OPERATIONAL}
        record = before.model_copy(
            update={"dataset": record.dataset, "settings": before.settings | changeable}
        )
    if listed:
        run.trusted.write(parquet_bytes(listed))
    run.record_file.write_json(record.model_dump(mode="json"))
    return record
