"""A sweep as a Ray Tune experiment."""

import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import tune

from distlnl.cluster import connect
from distlnl.cluster.messages import RESTARTS, Shape, SweepJob, Workers
from distlnl.cluster.search import Search, halving
from distlnl.cluster.trial import TuneTrial
from distlnl.engine.sweep.record import Sweep, Trial
from distlnl.errors import RunError, StoppedError
from distlnl.progress import Event, Report
from distlnl.storage import Location


class _Ledger:
    """The one writer of `sweep.json`."""

    def __init__(self, sweep: Sweep, report: Report) -> None:
        self.summary, self.total = sweep.summary(), 1
        self._sweep, self._report = sweep, report
        self._doing: dict[str, str] = {}

    def changed(self, trial: Trial, doing: str) -> None:
        if trial not in self.summary.trials:
            others = [each for each in self.summary.trials if each.name != trial.name]
            self.summary = replace(self.summary, trials=self.summary.ranked([*others, trial]))
            self._sweep.write(self.summary)
        self._doing[trial.name] = doing
        if trial.status != "running":
            score = self.summary.shown(trial.score)
            outcome = f" at {score}." if score else f". {trial.note}".rstrip()
            self._report(Event(f"Trial {trial.name} {trial.status}{outcome}"))
        ended = sum(each.status != "running" for each in self.summary.trials)
        detail = "; ".join([f"{name}: {text}" for name, text in self._doing.items() if text][:3])
        self._report(Event("Sweeping", ended, self.total, detail))


class _Halt(tune.Stopper):
    """Ends the sweep on request, or on an error that every trial would meet."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self.fatal: str | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.fatal = self.fatal or result.get("fatal")
        return False

    def stop_all(self) -> bool:
        return self._stop.is_set() or self.fatal is not None

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its stopper into snapshots, which are never read."""
        return {}


def run_sweep(job: SweepJob, report: Report, stop: threading.Event, private: Path | None) -> None:
    sweep = Sweep(Location(job.folder))
    plan, ledger, halt = sweep.plan(), _Ledger(sweep, report), _Halt(stop)
    search = Search(plan, ledger.summary, job.trials, ledger.changed)
    if not search.remaining:
        return
    ledger.total = search.remaining + sum(
        trial.status not in ("running", "failed") for trial in ledger.summary.trials
    )
    # Tune does not count Ray Train's workers: with more trials than fit, all could wait for ever.
    workers = job.shape.most
    parallel = min(connect.room(job.shape.gpu) // workers, plan.tune.parallel or job.trials)
    parallel = max(1, min(parallel, search.remaining))
    cpus = connect.fit(Workers(parallel * workers), "cuda" if job.shape.gpu else "cpu").cpus
    shape = Shape(workers, workers, job.shape.gpu, cpus)
    connect.mention_wait(replace(shape, least=parallel * workers), report)
    report(Event(f"Trials at a time: {parallel}, each on {shape}."))
    needs: dict[str, float] = {"CPU": cpus, "GPU": int(shape.gpu)}
    if workers > 1:
        needs = {"memory": 1 << 20}
    trainable: Any = tune.with_parameters(TuneTrial, job=job, shape=shape, private=private)
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    with tempfile.TemporaryDirectory(dir=private) as scratch:
        tune.run(
            trainable,
            name="sweep",
            resources_per_trial=tune.PlacementGroupFactory([needs]),
            search_alg=search,
            scheduler=halving(ledger.summary) if plan.tune.prune else None,
            num_samples=search.remaining,
            max_concurrent_trials=parallel,
            max_failures=RESTARTS,
            reuse_actors=True,
            stop=halt,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    if halt.fatal:
        raise RunError(halt.fatal)
    if stop.is_set():
        raise StoppedError
