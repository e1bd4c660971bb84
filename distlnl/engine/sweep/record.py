"""A sweep's folder: what it was started with, and what became of each trial."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, PositiveInt, TypeAdapter

from distlnl.engine.run import Record, Run
from distlnl.engine.sweep.space import Point, Space, brief
from distlnl.errors import RunError
from distlnl.settings import Settings
from distlnl.storage import Location

FORMAT = 1
T = TypeVar("T")

Status = Literal["finished", "running", "pruned", "diverged", "failed"]
_ORDER = ("finished", "pruned", "running", "diverged", "failed")


class TuneSettings(Settings):
    rank_by: Literal["validation", "val"] = "validation"
    """The rows that `data.validation` keeps out of training, or the dataset's `val` split."""
    prune: bool = True
    """Stop trials early that lag behind."""
    parallel: PositiveInt | None = None
    """The most trials at a time. Default: as many as fit."""


class Plan(BaseModel):
    """`plan.json`."""

    format: int = FORMAT
    base: Record
    """Of a run with the settings that all trials share."""
    settings: dict[str, Any]
    """Those settings before defaults were filled in, as some depend on swept keys."""
    space: Space
    first: Point
    """The values of the first trial: the config's own, where the space holds them."""
    tune: TuneSettings
    trusted: str | None
    """A copy of the --trusted file, in the sweep's folder."""

    def differences(self, other: "Plan") -> list[str]:
        found = self.base.differences(other.base)
        for key in sorted({*self.space, *other.space}):
            old, new = (plan.space.get(key) or "fixed" for plan in (self, other))
            if old != new:
                found.append(f"{key} was {old}, and is now {new}")
        if self.tune.rank_by != other.tune.rank_by:
            found.append(f"tune.rank_by was {self.tune.rank_by}")
        return found


@dataclass(frozen=True, slots=True)
class Trial:
    name: str
    settings: Point
    """The swept values."""
    status: Status = "running"
    score: float | None = None
    """The last one."""
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The score after each epoch that was scored."""
    test_accuracy: float | None = None
    """Of a finished trial. It has no say in the ranking."""
    forked_at: int = 0
    """The epochs that it took over from a shared commit."""
    note: str = ""

    @property
    def scorings(self) -> list[float]:
        """The scores since the fork, by which it may be pruned."""
        return [score for epoch, score in self.curve if epoch > self.forked_at]


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """`sweep.json`."""

    format: int = FORMAT
    sweep: str
    method: str
    ranked_by: str
    metric: str
    trials: list[Trial]
    """Best first."""

    @property
    def sign(self) -> int:
        """Times a score, more is better."""
        return -1 if self.metric == "mae" else 1

    @property
    def best(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.status == "finished"), None)

    def ranked(self, trials: list[Trial]) -> list[Trial]:
        return sorted(
            trials, key=lambda t: (_ORDER.index(t.status), -self.sign * (t.score or 0), t.name)
        )

    def shown(self, score: float | None) -> str:
        return "" if score is None else format(score, ".4g" if self.metric == "mae" else ".2%")

    def lines(self) -> list[str]:
        keys = list(dict.fromkeys(key for trial in self.trials for key in trial.settings))
        rows = [["trial", "status", "epochs", self.metric, *keys]] + [
            [
                trial.name,
                trial.status,
                str(trial.curve[-1][0]) if trial.curve else "",
                self.shown(trial.score),
                *(brief(trial.settings.get(key)) for key in keys),
            ]
            for trial in self.trials
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            f"{len(self.trials)} trials of {self.method}, ranked by {self.ranked_by}:",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            *(f"Trial {t.name}: {t.note}" for t in self.trials if t.status == "failed"),
        ]
        if any(trial.status == "running" for trial in self.trials) or not self.best:
            return [*lines, "Not finished. Run `tune` again to resume."]
        return [
            *lines,
            f"Best run:      {self.sweep}/trials/{self.best.name}",
            f"Best settings: {self.sweep}/best.yaml",
        ]


@dataclass(frozen=True, slots=True)
class Sweep:
    """The files of a sweep."""

    root: Location

    @property
    def plan_file(self) -> Location:
        return self.root / "plan.json"

    @property
    def summary_file(self) -> Location:
        return self.root / "sweep.json"

    @property
    def best(self) -> Location:
        return self.root / "best.yaml"

    def run(self, trial: Trial) -> Run:
        return Run(self.root / "trials" / trial.name)

    def stem(self, name: str) -> Run:
        return Run(self.root / "shared" / name)

    def exists(self) -> bool:
        return self.root.is_folder() and self.summary_file.exists()

    def plan(self) -> Plan:
        return self._read(self.plan_file, Plan)

    def summary(self) -> Summary:
        return self._read(self.summary_file, Summary)

    def write(self, summary: Summary) -> None:
        content = TypeAdapter(Summary).dump_python(summary, mode="json", exclude={"sweep"})
        self.summary_file.write_json(content)

    def _read(self, place: Location, kind: type[T]) -> T:
        try:
            content = place.read_json()
            if content["format"] > FORMAT:
                raise RunError(f"{place} was written by a later version. Upgrade distlnl.")
            return TypeAdapter(kind).validate_python({**content, "sweep": str(self.root)})
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            raise RunError(f"{place} is missing or damaged. Restore it from a copy.") from None
