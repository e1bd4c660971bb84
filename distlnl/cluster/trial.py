"""A trial as Ray Tune sees it.

Tune kills the workers of a trial function that it stops. As a class, the trial stops them itself:
they commit, their resources are free at once, and the actor goes on to the next trial.
"""

import queue
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from ray import tune

from distlnl.cluster.messages import Job, Shape, SweepJob
from distlnl.cluster.search import MERIT, SCORINGS, TRIAL, merit
from distlnl.collectives import Group
from distlnl.engine import lease
from distlnl.engine.link import Link
from distlnl.engine.sweep.record import Sweep, Trial
from distlnl.engine.sweep.trial import TrialRunner
from distlnl.errors import DataError, DistlnlError, DivergedError, StoppedError
from distlnl.progress import Event
from distlnl.storage import Location

_PULSE_SECONDS = 3
"""Tune can stop a trial only between steps, so a step never waits longer than this."""


class TuneTrial(tune.Trainable):
    """A thread trains, and each step hands Tune its next score."""

    def setup(  # type: ignore[override]
        self, config: dict[str, str], job: SweepJob, shape: Shape, private: Path | None
    ) -> None:
        self._job, self._shape, self._private = job, shape, private
        self._start(config)

    def _start(self, config: dict[str, str]) -> None:
        self._state, self._doing, self._sign = TRIAL.validate_json(config["trial"]), "starting", 1
        self._news: queue.Queue[dict[str, Any]] = queue.Queue()
        self._halt = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def step(self) -> dict[str, Any]:
        try:
            news = self._news.get(timeout=_PULSE_SECONDS)
        except queue.Empty:
            news = {}
        state = news.pop("state", self._state)
        known = {"trial": TRIAL.dump_json(state).decode(), "doing": self._doing}
        return {MERIT: merit(state, self._sign), **known, **news}

    def cleanup(self) -> None:
        self._halt.set()
        self._thread.join()

    def reset_config(self, new_config: dict[str, str]) -> bool:
        self.cleanup()
        self._start(new_config)
        return True

    def _work(self) -> None:
        sweep = Sweep(Location(self._job.folder))
        link = Link(self._report, self._halt.is_set, threads=self._shape.cpus)
        try:
            lease.check(sweep.root, self._job.attempt)
            summary, plan = sweep.summary(), sweep.plan()
            self._sign = summary.sign
            ended = self._attempt(TrialRunner(sweep, plan, summary.metric, self._launch, link))
            self._news.put({"state": ended, "done": True})
        except StoppedError:
            pass
        except Exception as error:
            self._news.put({"fatal": str(error)})

    def _attempt(self, runner: TrialRunner) -> Trial:
        """Faults of data or storage end the sweep. Others may lie in this trial's values."""
        try:
            return runner.run(self._state, self._scored)
        except (StoppedError, DataError, OSError):
            raise
        except Exception as error:
            traceback.print_exc()
            note = str(error) if isinstance(error, DistlnlError) else repr(error)
            if isinstance(error, DivergedError):
                return replace(self._state, status="diverged", score=None)
            return replace(self._state, status="failed", score=None, note=note)

    def _scored(self, trial: Trial) -> None:
        self._state = trial
        self._news.put({"state": trial, SCORINGS: len(trial.scorings)})

    def _report(self, event: Event) -> None:
        self._doing = f"{event.text} {event.done / event.total:.0%}" if event.total else "starting"

    def _launch(self, link: Link, function: Callable[..., Any], *arguments: Any) -> Any:
        """One worker trains in this process, which spares each trial Ray Train's start-up."""
        if self._shape.most == 1:
            torch.set_num_threads(self._shape.cpus)
            device = torch.device("cuda", 0) if self._shape.gpu else torch.device("cpu")
            return function(Group(device=device), link, *arguments)
        from distlnl.cluster.train import run_job

        job = Job.of(self._shape, self._job.folder, function, arguments)
        return run_job(job, link.report, self._halt, self._private, link.epoch_done)
