"""`train`."""

from distlnl import config as configs
from distlnl.cluster.messages import Workers
from distlnl.cluster.ranks import start_ranks
from distlnl.engine import lease, start
from distlnl.engine.result import Result, read_result
from distlnl.engine.run import Run
from distlnl.engine.trusted import match
from distlnl.engine.worker import train_rank
from distlnl.progress import Event, display
from distlnl.results.labels import label_parts
from distlnl.results.report.run import write_report
from distlnl.storage import PathLike, parquet_bytes
from distlnl.tables import write_table


def train(
    data: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    workers: int | str | None = None,
    trusted: PathLike | None = None,
    truth: PathLike | None = None,
    overrides: configs.Overrides = (),
    progress: bool = False,
) -> Result:
    """Train a classifier and correct the labels. Repeat the call to resume.

    Args:
        data: A dataset, or a local source to pack first.
        out: The run's folder.
        config: A preset's name or a YAML file.
        workers: A number, or "MIN:MAX" to follow a cluster that shrinks and grows.
        trusted: A table with the columns `key` and `label`, of labels known to be right.
        truth: A table like it that only scores the result, and never reaches training.
        overrides: "KEY=VALUE" words, or a mapping of dotted keys.
    """
    settings, run, wanted = configs.load(config, overrides), Run.at(out), Workers.parse(workers)
    start.check_places(data, run)
    with display(progress) as report, lease.hold(run.root) as attempt:
        if run.result.exists():
            start.begin(run, start.open_data(data, run, report), settings, trusted, gpu=False)
        else:
            with start_ranks(wanted, settings.device, run.root, report) as ranks:
                dataset = start.open_data(data, run, report)
                record = start.begin(run, dataset, settings, trusted, gpu=ranks.gpu)
                report(Event(f"{record.describe()}, on {ranks}."))
                run.truth.remove()
                if truth is not None:
                    run.truth.write(parquet_bytes(match(truth, dataset.split("train"))))
                ranks.run(train_rank, run, attempt)
        if read_result(run).verdicts and not (run.root / "labels.csv").exists():
            write_table(label_parts(run), run.root / "labels.csv")
        if not (run.root / "report.html").exists():
            write_report(run)
    return read_result(run)
