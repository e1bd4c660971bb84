"""The report's size, and the time to build and to open it, for a very large run.

    python benchmarks/report.py PHOTOS

A small run on the class folders PHOTOS is blown up: its label table is replaced by a made-up one,
and every row of its index points at one of the real photos.
"""

import argparse
import shutil
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from common import hardware, header, row, seconds
from playwright.sync_api import sync_playwright

import distlnl
from distlnl.engine.result import read_result, write_result
from distlnl.engine.run import Run
from distlnl.labelling.verdicts import VERDICTS
from distlnl.storage import parquet_bytes, read_parquet


def made_up_labels(rows, names, rng):
    keys = pa.array([f"images/{n % 997:03d}/{n:012d}.jpg" for n in range(rows)])
    verdict = rng.choice(4, rows, p=[0.7, 0.2, 0.08, 0.02])
    given = rng.integers(0, len(names), rows)
    suggested = np.where(verdict == 0, given, (given + rng.integers(1, 50, rows)) % len(names))
    confidence = rng.uniform(0.5, 1, rows).astype(np.float32)
    neighbours = rng.integers(0, rows, 3 * rows, dtype=np.int32)
    columns = {
        "key": keys,
        "given": names.take(given),
        "label": names.take(np.where(verdict == 1, suggested, given)),
        "suggested": names.take(suggested),
        "confidence": confidence,
        "p_given": np.where(verdict == 0, confidence, (1 - confidence) / 2),
        "verdict": pa.array(VERDICTS).take(verdict),
        "reason": pa.repeat("", rows),
        "duplicate_of": keys.take(pa.array(neighbours[:rows], mask=rng.random(rows) > 0.01)),
        "row": rng.permutation(rows),
        "neighbours": pa.FixedSizeListArray.from_arrays(neighbours, 3),
    }
    return pa.table(columns)


def blow_up(run, rows, classes):
    rng, record, result = np.random.default_rng(0), run.record(), read_result(run)
    names = tuple(f"class number {n}" for n in range(classes))
    train = run.splits(record)["train"]
    part = train.parts[0]
    index = read_parquet(train.root / part.index).take(rng.integers(0, part.rows, rows))
    (train.root / part.index).write(parquet_bytes(index))
    table = made_up_labels(rows, pa.array(names), rng)
    (run.labels / "part-00000.parquet").write(parquet_bytes(table))
    update = {"classes": names, "parts": (part.model_copy(update={"rows": rows}),)}
    run.record_file.write_json(record.model_copy(update=update).model_dump(mode="json"))
    per_class = dict(zip(names, rng.random(classes).tolist(), strict=True))
    result = replace(
        result,
        rows=rows,
        verdicts={v: pc.sum(pc.equal(table["verdict"], v)).as_py() for v in VERDICTS},
        duplicates=rows - table["duplicate_of"].null_count,
        scores={name: replace(each, per_class=per_class) for name, each in result.scores.items()},
    )
    write_result(run, result)


def open_page(page, file):
    """Until the first page of pictures is decoded and a frame has been drawn."""
    page.goto(file.as_uri())
    page.evaluate(
        "Promise.all([...document.images].map((image) => image.decode()))"
        ".then(() => new Promise(requestAnimationFrame))"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--classes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        quick = {"model.name": "small", "model.frozen": True, "data.image_size": 8}
        distlnl.train(options.photos, scratch, overrides=quick)
        blow_up(Run.at(scratch), options.rows, options.classes)
        builds = [seconds(distlnl.report, scratch) for _ in range(3)]
        file, opens = Path(scratch, "report.html"), []
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for _ in range(3):
            page = browser.new_page()
            opens.append(seconds(open_page, page, file))
            queued = page.locator("#views span").first.text_content()
            page.close()

        def times(values):
            return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"

        print(hardware())
        header("Rows", "Classes", "Queue", "MB", "Seconds to build", "Seconds to open")
        size = f"{file.stat().st_size / 1e6:.1f}"
        row(f"{options.rows:,}", f"{options.classes:,}", queued, size, times(builds), times(opens))


if __name__ == "__main__":
    main()
