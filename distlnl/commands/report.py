"""`report`."""

from distlnl.engine.run import Run
from distlnl.engine.sweep.record import Sweep
from distlnl.results.report import run as run_page
from distlnl.results.report import sweep as sweep_page
from distlnl.results.report.baseline import keep_plain
from distlnl.storage import Location, PathLike


def report(run: PathLike, *, plain: PathLike | None = None) -> str:
    """Write `report.html` into a run or a sweep, and return its place.

    Args:
        plain: A `method=ce` run on the same data, whose accuracy is shown beside this run's. The
            run remembers it for later reports.
    """
    root = Location.of(run)
    if plain is not None:
        keep_plain(Run(root), Run.at(plain))
    if Sweep(root).exists():
        return str(sweep_page.write_report(Sweep(root)))
    return str(run_page.write_report(Run(root)))
