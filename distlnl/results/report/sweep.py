"""The report of a sweep."""

from distlnl.engine.sweep.record import Sweep
from distlnl.results.report.charts import chart
from distlnl.results.report.page import write_page
from distlnl.storage import Location

_DRAWN = 40


def write_report(sweep: Sweep) -> Location:
    summary = sweep.summary()
    curves = {trial.name: trial.curve for trial in summary.trials[:_DRAWN]}
    return write_page(
        sweep.root,
        "sweep.html",
        sweep=summary,
        best=summary.best,
        keys=list(dict.fromkeys(key for trial in summary.trials for key in trial.settings)),
        curves=chart("Score by epoch", curves, shares=summary.sign > 0),
    )
