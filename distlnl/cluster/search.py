"""Optuna and ASHA for Ray Tune. Both are rebuilt from `sweep.json`, so no pickle is ever read."""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import optuna
from pydantic import TypeAdapter
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from distlnl.engine.sweep.record import Plan, Summary, Trial
from distlnl.engine.sweep.space import Point, Range

MERIT, SCORINGS = "merit", "scorings"
WORST = -1e30
"""The merit of a trial with no score. ASHA would let a NaN run to its end."""
TRIAL = TypeAdapter(Trial)


def merit(trial: Trial, sign: int) -> float:
    return WORST if trial.score is None else sign * trial.score


def halving(summary: Summary) -> ASHAScheduler:
    """A trial goes on after 2, 6, 18, ... scorings since its fork if it is in the best third."""
    scheduler: Any = ASHAScheduler(
        SCORINGS, MERIT, "max", 10_000, grace_period=2, reduction_factor=3, stop_last_trials=False
    )
    for trial in summary.trials:
        if trial.status in ("finished", "pruned"):
            past = SimpleNamespace(trial_id=trial.name)
            scheduler.on_trial_add(None, past)
            for count, score in enumerate(trial.scorings, 1):
                scheduler.on_trial_result(
                    None, past, {SCORINGS: count, MERIT: summary.sign * score}
                )
    return scheduler


def _distribution(values: Range) -> optuna.distributions.BaseDistribution:
    if values.kind == "choice":
        return optuna.distributions.CategoricalDistribution(list(map(json.dumps, values.values)))
    low, high = values.values
    if values.kind == "int":
        return optuna.distributions.IntDistribution(low, high)
    return optuna.distributions.FloatDistribution(low, high, log=values.kind == "log")


class Search(OptunaSearch):
    """Suggests unfinished trials first, then new ones, and tells `changed` all that it hears."""

    def __init__(
        self, plan: Plan, summary: Summary, total: int, changed: Callable[[Trial, str], None]
    ) -> None:
        self._choices = [key for key, values in plan.space.items() if values.kind == "choice"]
        self._changed, self._named = changed, len(summary.trials)
        self._open = [t for t in summary.trials if t.status in ("running", "failed")]
        self._running: dict[str, Trial] = {}
        ended = [trial for trial in summary.trials if trial not in self._open]
        points = [trial.settings for trial in self._open]
        sizes = [len(plan.space[key].values) for key in self._choices]
        if len(sizes) == len(plan.space) and math.prod(sizes) <= total:
            total, tried = math.prod(sizes), [trial.settings for trial in summary.trials]
            grid = itertools.product(*(values.values for values in plan.space.values()))
            everything = (dict(zip(plan.space, values, strict=True)) for values in grid)
            points += [point for point in everything if point not in tried]
        elif not summary.trials:
            points.append(plan.first)
        self.remaining = max(total, self._named) - len(ended)
        # Another seed after each resume, or the same values would be drawn again.
        seed = (plan.base.config.seed + self._named) % 2**32
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=max(5, len(plan.space) + 1)
        )
        space = {key: _distribution(values) for key, values in plan.space.items()}
        super().__init__(space, MERIT, "max", sampler=sampler)
        for trial in ended:
            self.add_evaluated_point(self._encoded(trial.settings), merit(trial, summary.sign))
        for point in points:
            self._ot_study.enqueue_trial(self._encoded(point))  # type: ignore[attr-defined]

    def _encoded(self, point: Point) -> Point:
        return point | {key: json.dumps(point[key]) for key in self._choices if key in point}

    def suggest(self, trial_id: str) -> dict[str, str]:
        point = super().suggest(trial_id) or {}
        if self._open:
            trial = replace(self._open.pop(0), status="running", note="")
        else:
            self._named += 1
            decoded = {key: json.loads(point[key]) for key in self._choices}
            trial = Trial(f"{self._named:03d}", point | decoded)
        self._hear(trial_id, trial, "starting")
        return {"trial": TRIAL.dump_json(trial).decode()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._hear(trial_id, TRIAL.validate_json(result["trial"]), result["doing"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or not result:
            note = "Its process died again and again. See ray.log."
            trial = replace(self._running[trial_id], status="failed", note=note)
        elif (trial := TRIAL.validate_json(result["trial"])).status == "running":
            trial = replace(trial, status="pruned")
        super().on_trial_complete(trial_id, result, error)
        self._hear(trial_id, trial, "")

    def _hear(self, trial_id: str, trial: Trial, doing: str) -> None:
        self._running[trial_id] = trial
        self._changed(trial, doing)

    def save(self, checkpoint_path: str) -> None:
        """Tune's own snapshots are never read."""
