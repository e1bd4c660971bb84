"""The report of a finished run."""

import json
from typing import Any

import pyarrow as pa

from distlnl.data.index import digest
from distlnl.engine.result import Result, read_result
from distlnl.engine.run import Record, Run
from distlnl.results.labels import label_parts
from distlnl.results.report import classes
from distlnl.results.report.baseline import read_plain
from distlnl.results.report.charts import training_charts
from distlnl.results.report.gallery import gallery
from distlnl.results.report.page import write_page
from distlnl.results.summary import summarise
from distlnl.storage import Location
from distlnl.tasks.scores import Scores


def write_report(run: Run) -> Location:
    record, result = run.finished(), read_result(run)
    split = next((name for name in ("test", "val", "validation") if name in result.scores), None)
    return write_page(
        run.root,
        "run.html",
        record=record,
        result=result,
        split=split,
        plain=read_plain(run).get(split or ""),
        charts=training_charts(summarise(run).epochs),
        labels=_labels(run, record, result, split) if result.task == "class" else None,
    )


def _labels(run: Run, record: Record, result: Result, split: str | None) -> dict[str, Any]:
    table = pa.concat_tables(label_parts(run, None))
    scores = result.scores.get(split or "")
    accuracy = scores.per_class if isinstance(scores, Scores) else {}
    rows, train = classes.class_rows(table, record.classes, accuracy), run.splits(record)["train"]
    identity = [json.dumps(record.settings), train.images_digest, train.labels_digest]
    return {
        "classes": classes.listed(rows),
        "bands": classes.bands(rows),
        "confusion": classes.confusion(table, record.classes),
        "review": {
            # The browser keeps decisions under this name, wherever the file is moved.
            "id": digest([*identity, record.trusted_digest or ""]),
            "classes": record.classes,
            "totals": {**result.verdicts, "copies": result.duplicates},
            **gallery(table, train),
        },
    }
