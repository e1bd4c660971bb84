"""What a finished run found: `result.json`."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from distlnl.engine.run import Run
from distlnl.errors import RunError
from distlnl.tasks.scores import Measures, Scores, Share


@dataclass(frozen=True, slots=True)
class Audit:
    """The verdicts, measured on rows whose true label training did not know."""

    fixed: Share
    """Of the wrong labels, those that were corrected."""
    broken: Share
    """Of the right labels, those that were changed."""
    right_before: Share
    right_after: Share
    precision: Share
    """Of the rows with a verdict other than `keep`, those whose label was wrong."""
    recall: Share
    f1: float

    def __str__(self) -> str:
        return (
            f"labels right {self.right_before.value:.1%} before and {self.right_after.value:.1%} "
            f"after; {self.fixed} of the wrong ones fixed, {self.broken} of the right ones broken; "
            f"detection precision {self.precision.value:.1%}, recall {self.recall.value:.1%}, "
            f"F1 {self.f1:.1%}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    run: str
    task: str
    method: str
    model: str
    frozen: bool
    rows: int
    verdicts: dict[str, int] = field(default_factory=dict)
    wrong_share: float | None = None
    """The estimated share of the given labels that are wrong, if they could be judged."""
    duplicates: int = 0
    """Rows that are near-copies of an earlier row."""
    scores: dict[str, Scores | Measures]
    """By split, after the last epoch."""
    best_test_accuracy: float | None
    """Test accuracy at the epoch of the highest `val` accuracy, if both splits exist."""
    audit: Audit | None = None
    """On a part of the trusted rows."""
    truth: Audit | None = None
    """On the true labels, where noise was added or they were given for scoring."""
    embedded: int
    """Images that were not in the feature cache."""
    remarks: list[str]
    model_checksum: int = 0
    details: dict[str, Any]
    """What the method recorded of its work."""

    def lines(self) -> list[str]:
        layers = "frozen" if self.frozen else "all layers"
        lines = [f"Trained {self.model} ({layers}) by {self.method}."]
        if self.wrong_share is not None:
            lines.append(f"An estimated {self.wrong_share:.1%} of the given labels are wrong.")
        if counts := ", ".join(f"{count:,} {name}" for name, count in self.verdicts.items()):
            lines.append(f"Of {self.rows:,} rows: {counts}.")
        if self.duplicates:
            lines.append(f"{self.duplicates:,} rows are near-copies of others: see duplicate_of.")
        lines += [f"{split.capitalize()}: {scores}." for split, scores in self.scores.items()]
        if self.best_test_accuracy is not None:
            lines.append(f"Test accuracy at the best val epoch: {self.best_test_accuracy:.1%}.")
        for audit, rows in (self.audit, "held-out trusted rows"), (self.truth, "true labels"):
            if audit:
                lines.append(f"By {audit.right_before.total:,} {rows}: {audit}.")
        return [
            *lines,
            *(f"Note: {remark}" for remark in self.remarks),
            f"Report: {self.run}/report.html",
            *[f"Labels: {self.run}/labels.csv"] * bool(self.verdicts),
            f"Model:  {self.run}/model.safetensors",
        ]


_ADAPTER = TypeAdapter(Result)


def write_result(run: Run, result: Result) -> None:
    run.result.write_json(_ADAPTER.dump_python(result, mode="json", exclude={"run"}))


def read_result(run: Run) -> Result:
    run.finished()
    try:
        return _ADAPTER.validate_python({**run.result.read_json(), "run": str(run.root)})
    except (ValueError, TypeError):
        raise RunError(
            f"{run.result} is damaged. Delete it and run `distlnl train` again."
        ) from None
