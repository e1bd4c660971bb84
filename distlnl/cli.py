"""The command line. Progress goes to stderr and results to stdout."""

import atexit
import dataclasses
import gc
import io
import json
import sys
from collections import Counter
from typing import Annotated, Any

import typer

import distlnl

app = typer.Typer(
    help="Train on images with noisy labels: a classifier and corrected labels from one command.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The --out of a `train`.")]
Table = Annotated[str, typer.Option(metavar="FILE", help="A .csv or .parquet file to write.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]")]
Preset = Annotated[str | None, typer.Option(metavar="PRESET|FILE", help="Settings.")]
Trusted = Annotated[
    str | None, typer.Option(metavar="FILE", help="Labels known to be right: key, label.")
]
Workers = Annotated[
    str | None,
    typer.Option(metavar="N|MIN:MAX", help="Default: one for each GPU, or what the cluster has."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _show(result: Any, as_json: bool) -> None:
    print(
        json.dumps(dataclasses.asdict(result), indent=1) if as_json else "\n".join(result.lines())
    )


def _show_place(place: str, as_json: bool) -> None:
    print(json.dumps({"out": place}) if as_json else f"Wrote {place}")


def _counts(column: Any) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in column.value_counts().to_pylist()})


def _show_written(out: str, counts: Counter[str], as_json: bool) -> None:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    text = f"Wrote {counts.total():,} rows to {out}: {parts}."
    print(json.dumps({"out": out, "rows": counts.total(), "counts": counts}) if as_json else text)


@app.command()
def demo(
    out: Annotated[str, typer.Option(metavar="RUN", help="Where the run goes.")] = "distlnl-demo",
    as_json: Json = False,
) -> None:
    """Correct handwritten digits with 40% of their labels flipped, on two Ray workers."""
    _show(distlnl.demo(out, progress=True), as_json)


@app.command()
def pack(
    source: Annotated[str, typer.Argument(help="Class folders, a folder for --labels, or tars.")],
    dataset: Annotated[str, typer.Argument(help="The dataset to make or add to.")],
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Files and their labels.")
    ] = None,
    label_column: Annotated[str, typer.Option(metavar="C", help="The labels' column.")] = "label",
    file_column: Annotated[str, typer.Option(metavar="C", help="The file names' column.")] = "file",
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the source's own, or train.")
    ] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Reshuffle tars into new shards.")] = False,
    task: Annotated[
        str, typer.Option(metavar="KIND", help="class, numeric, grid, multilabel or pixel.")
    ] = "class",
    second_column: Annotated[
        str | None, typer.Option(metavar="C", help="Sigma, yaw or the difficult classes.")
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read and check the images of tars.")
    ] = False,
    subset: Annotated[str | None, typer.Option(metavar="mini", help="Take mini-WebVision.")] = None,
    max_unusable: Annotated[
        float, typer.Option(metavar="SHARE", help="Stop if more images than this are bad.")
    ] = 0.2,
    as_json: Json = False,
) -> None:
    """Pack images into indexed WebDataset shards."""
    summary = distlnl.pack(
        source,
        dataset,
        labels=labels,
        label_column=label_column,
        file_column=file_column,
        split=split,
        copy=copy,
        second_column=second_column,
        task=task,
        verify=verify,
        subset=subset,
        max_unusable=max_unusable,
        progress=True,
    )
    _show(summary, as_json)


@app.command()
def inspect(
    place: Annotated[str, typer.Argument(metavar="DATASET|RUN|SWEEP")],
    verify: Annotated[bool, typer.Option("--verify", help="Check every checksum.")] = False,
    as_json: Json = False,
) -> None:
    """Describe a dataset, a run or a sweep."""
    _show(distlnl.inspect(place, verify=verify), as_json)


@app.command()
def train(
    data: Annotated[str, typer.Argument(help="A dataset, or a local source to pack first.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="Where the run goes. Repeat to resume.")],
    overrides: Overrides = None,
    config: Preset = None,
    workers: Workers = None,
    trusted: Trusted = None,
    truth: Annotated[
        str | None, typer.Option(metavar="FILE", help="True labels that only score the result.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a classifier and correct the labels."""
    result = distlnl.train(
        data,
        out,
        config=config,
        workers=workers,
        trusted=trusted,
        truth=truth,
        overrides=overrides or (),
        progress=True,
    )
    _show(result, as_json)


@app.command()
def tune(
    data: Annotated[str, typer.Argument(help="A dataset, or a local source to pack first.")],
    out: Annotated[
        str, typer.Option(metavar="SWEEP", help="Where the sweep goes. Repeat to resume.")
    ],
    overrides: Overrides = None,
    config: Preset = None,
    trials: Annotated[int, typer.Option(metavar="N", min=1, help="Settings to try.")] = 16,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="For each trial.")] = None,
    trusted: Trusted = None,
    as_json: Json = False,
) -> None:
    """Search for the best settings, and write them to SWEEP/best.yaml."""
    result = distlnl.tune(
        data,
        out,
        config=config,
        trials=trials,
        workers=workers,
        trusted=trusted,
        overrides=overrides or (),
        progress=True,
    )
    _show(result, as_json)


@app.command()
def report(
    run: Annotated[str, typer.Argument(metavar="RUN|SWEEP")],
    plain: Annotated[
        str | None, typer.Option(metavar="RUN", help="A method=ce run to compare with.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write report.html, in which to look at the verdicts and review them."""
    _show_place(distlnl.report(run, plain=plain), as_json)


@app.command()
def export(
    run: RunFolder,
    dest: Annotated[str, typer.Argument(help="A new folder.")],
    format: Annotated[
        str, typer.Option(metavar="timm|dataset", help="The model, or clean shards.")
    ] = "timm",
    as_json: Json = False,
) -> None:
    """Write the model or the corrected data in a form that needs no distlnl."""
    _show_place(distlnl.export(run, dest, format=format, progress=True), as_json)


@app.command()
def labels(run: RunFolder, out: Table, as_json: Json = False) -> None:
    """Write the corrected label table."""
    _show_written(out, _counts(distlnl.labels(run, out)["verdict"]), as_json)


@app.command()
def predict(
    run: RunFolder,
    images: Annotated[str, typer.Argument(help="An image file, a folder or a dataset.")],
    out: Table,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a dataset. Default: all.")
    ] = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Classify images."""
    table = distlnl.predict(run, images, out, split=split, workers=workers, progress=True)
    unread = table.column(1).null_count
    _show_written(out, +Counter(predicted=len(table) - unread, unreadable=unread), as_json)


@app.command("eval")
def evaluate(
    run: RunFolder,
    data: Annotated[str, typer.Argument(help="A dataset, or a local source.")],
    split: Annotated[str, typer.Option(metavar="NAME", help="The split to score.")] = "test",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Score the model on labelled images."""
    _show(distlnl.eval(run, data, split=split, workers=workers, progress=True), as_json)


def main() -> None:
    # Importing torch makes a million objects that never die, and the collector would keep on
    # looking through them: a fifth of the start, and again at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="distlnl")
    except (distlnl.DistlnlError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except distlnl.StoppedError:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)
