"""A run's metrics for each epoch, for people and their tools."""

import json
import time
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from distlnl.engine.run import Run


def write(run: Run, history: list[dict[str, Any]]) -> None:
    """Called by rank 0 after each epoch. A resumed run repeats the epochs since its last commit."""
    run.metrics.write("".join(json.dumps(line) + "\n" for line in history).encode())
    # Object stores cannot append, so each epoch is a file. A repeated epoch replaces its own.
    folder = run.root / "tensorboard"
    written = set(folder.children())
    for entry in history:
        place = folder / f"events.out.tfevents.{entry['epoch']:06d}"
        if place not in written or entry is history[-1]:
            with place.staged() as draft:
                _write_events(str(draft), entry)


def _write_events(path: str, entry: dict[str, Any]) -> None:
    writer, now = RecordWriter(path), time.time()
    writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for name, value in entry.items():
        if name != "epoch" and isinstance(value, int | float):
            event = Event(wall_time=now, step=entry["epoch"], summary=scalar(name, value))
            writer.write(event.SerializeToString())
    writer.close()
