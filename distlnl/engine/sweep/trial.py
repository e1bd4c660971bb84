"""One trial: fork from the stages that it shares with others, then train the rest."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distlnl.collectives import Group
from distlnl.config import resolve, validate
from distlnl.data.index import Dataset, digest
from distlnl.engine import fork, lease, start
from distlnl.engine.commit import Manifest, history, newest
from distlnl.engine.link import Link
from distlnl.engine.result import read_result
from distlnl.engine.run import Run
from distlnl.engine.sweep.record import Plan, Sweep, Trial
from distlnl.engine.sweep.space import Point
from distlnl.engine.worker import train_rank
from distlnl.errors import StoppedError
from distlnl.progress import Event

Launch = Callable[..., Any]
"""`launch(link, function, *arguments)` runs `function(group, link, *arguments)` on the ranks."""


@dataclass(frozen=True, slots=True)
class TrialRunner:
    sweep: Sweep
    plan: Plan
    metric: str
    launch: Launch
    link: Link

    def run(self, trial: Trial, scored: Callable[[Trial], None]) -> Trial:
        """Take a trial from its last commit to its end, and show it to `scored` on the way."""
        run, split = self.sweep.run(trial), self.plan.tune.rank_by

        def noted(trial: Trial, entry: dict[str, Any]) -> Trial:
            score = entry.get(f"{split}_{self.metric}", math.nan)
            if not math.isfinite(score):
                return trial
            curve = [point for point in trial.curve if point[0] < entry["epoch"]]
            return replace(trial, score=score, curve=[*curve, (entry["epoch"], score)])

        def epoch_done(entry: dict[str, Any]) -> None:
            nonlocal trial
            before, trial = trial, noted(trial, entry)
            # A trial that has done all its epochs is worth its last minute.
            if trial is not before and entry["epoch"] < epochs:
                scored(trial)

        with lease.hold(run.root) as attempt:
            epochs = self._begin(run, trial.settings)
            if shared := self._shared(trial.settings):
                if not start.has_work(run):
                    fork.fork(*shared, run)
                trial = replace(trial, forked_at=len(shared[1].notes["history"]))
            for entry in history(run):
                trial = noted(trial, entry)
            if not run.result.exists():
                self.launch(replace(self.link, epoch_done=epoch_done), train_rank, run, attempt)
        scores = read_result(run).scores
        metric, score = scores[split].headline
        if metric != self.metric or not math.isfinite(score):
            return replace(trial, status="diverged", score=None)
        test = getattr(scores.get("test"), "accuracy", None)
        return replace(trial, status="finished", score=score, test_accuracy=test)

    @property
    def _dataset(self) -> Dataset:
        """The parts that the sweep began with, whatever was packed since."""
        base, now = self.plan.base, Dataset.open(self.plan.base.dataset)
        return Dataset(now.root, now.manifest.model_copy(update={"parts": base.parts}))

    def _begin(self, run: Run, point: Point) -> int:
        plan = self.plan
        trusted = plan.trusted and (self.sweep.root / plan.trusted).uri
        config = validate(plan.settings | point)
        return (
            start.begin(run, self._dataset, config, trusted, gpu=plan.base.gpu).config.epochs or 1
        )

    def _shared(self, point: Point) -> tuple[Run, Manifest] | None:
        """The commit to fork from. The first trial that needs it makes it, and the others wait."""
        plan = self.plan
        train = self._dataset.split("train")
        config = resolve(validate(plan.settings | point), train, gpu=plan.base.gpu)
        before = {key: fork.stages_before(key, config) for key in point}
        # Two trials may make the same choice, but never draw the same number.
        drawn = [before[key] for key in point if plan.space[key].kind != "choice"]
        stages = min(drawn, default=max(before.values()))
        if not stages:
            return None
        early = {key: value for key, value in sorted(point.items()) if before[key] < stages}
        stem = self.sweep.stem(digest([repr((stages, early))])[:12])
        while (commit := newest(stem)) is None or commit.position.stage < stages:
            if self.link.stopping():
                raise StoppedError
            try:
                with lease.hold(stem.root) as attempt, suppress(StoppedError):
                    self._begin(stem, early)
                    self.launch(self.link, _train_stages, stem, attempt, stages)
                    return (stem, commit) if (commit := newest(stem)) else None
            except lease.TakenError:
                self.link.report(Event("waiting for the shared stages"))
                time.sleep(0.5)
        return stem, commit


def _train_stages(group: Group, link: Link, run: Run, attempt: str, stages: int) -> None:
    train_rank(group, replace(link, stages=stages), run, attempt)
