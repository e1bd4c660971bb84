"""The report of a sweep."""

from typing import Any

from pydantic import BaseModel

from distlnl.errors import RunError
from distlnl.results.report.charts import chart
from distlnl.results.report.page import write_page
from distlnl.storage import Location

FILE, FORMAT = "sweep.json", 1
_DRAWN = 40


class _Trial(BaseModel):
    name: str
    status: str
    score: float | None = None
    settings: dict[str, Any] = {}
    curve: list[tuple[float, Any]] = []
    test_accuracy: float | None = None


class _Sweep(BaseModel):
    method: str
    ranked_by: str
    trials: list[_Trial]
    """The best first."""


def write_report(root: Location) -> Location:
    place = root / FILE
    try:
        content = place.read_json()
        if content["format"] > FORMAT:
            raise RunError(f"{place} has format {content['format']}. Upgrade distlnl.")
        sweep = _Sweep.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise RunError(f"{place} is damaged. Run its `distlnl tune` again.") from None
    scored = [trial for trial in sweep.trials if trial.score is not None]
    shares = all(0 <= (trial.score or 0) <= 1 for trial in scored)
    curves = {trial.name: trial.curve for trial in sweep.trials[:_DRAWN]}
    return write_page(
        root,
        "sweep.html",
        sweep=sweep,
        best=scored[0] if scored else None,
        shares=shares,
        keys=list(dict.fromkeys(key for trial in sweep.trials for key in trial.settings)),
        curves=chart("Score by epoch", curves, shares=shares),
    )
