"""The one training loop. It runs any method's stages, and can stop and go on at any step."""

import time
from typing import Any

import torch

from distlnl.data import chance
from distlnl.engine import logbook
from distlnl.engine.commit import Commits, Position, State
from distlnl.engine.estimate import estimate, refuse_excess
from distlnl.engine.feed import Feed
from distlnl.engine.guard import Guard
from distlnl.engine.loan import Loan
from distlnl.engine.metrics import measure
from distlnl.engine.step import Stepper, tracked_columns
from distlnl.engine.workspace import RankWorkspace
from distlnl.errors import DivergedError, StoppedError
from distlnl.hardware import release_memory, reused_memory
from distlnl.methods.base import Stage
from distlnl.progress import Event, Meter

_LOOK_SECONDS = 1.0
"""About how often the ranks agree on whether to commit or stop."""


class Loop:
    def __init__(self, work: RankWorkspace, commits: Commits) -> None:
        self._work, self._commits = work, commits
        state = commits.load()
        if state:
            work.rows, work.notes = state.rows, state.notes
        weights = state.tensors if state else None
        work.build(weights)
        needs = estimate(work, work.unembedded())
        refuse_excess(work, needs)
        if not state:
            work.report(Event(str(needs)))
        work.fill(weights)
        if state is None:
            work.rows = tracked_columns(len(work.given)) | work.config.chosen.start(work)
        self._position = state.position if state else Position()
        self._restored = state.tensors.get("optimiser", {}) if state else {}

        config = work.config
        self._draws = work.recipe.rows
        self._stages = config.chosen.stages(work.recipe)
        self._epochs = sum(stage.epochs for stage in self._stages)
        scored = sum(samples.total for name, samples in work.splits.items() if name != "train")
        self._eval_every = config.eval_every or max(1, -(-3 * scored // self._draws))
        self._committed = self._looked = time.monotonic()
        self._interval = (
            10.0 if config.commit.every_seconds is None else config.commit.every_seconds
        )
        self._stride = self._countdown = 1
        self._meter: Meter | None = None
        if state:
            done = len(work.notes["history"])
            work.report(
                Event(f"Resuming from the last commit, after {done} of {self._epochs} epochs.")
            )

    def run(self) -> None:
        while self._position.stage < len(self._stages):
            if self._position.stage == self._work.link.stages:
                self._commits.settle(wait=True)
                raise StoppedError
            self._run_stage(self._stages[self._position.stage])
            self._position = Position(stage=self._position.stage + 1)
            self._commit(None)
        self._commits.settle(wait=True)

    def _move(self, **position: Any) -> None:
        self._position = self._position.model_copy(update=position)

    def _run_stage(self, stage: Stage) -> None:
        work, guard = self._work, Guard(self._work) if stage.moves_labels else None
        if not self._position.begun:
            self._commits.settle(wait=True)
            if guard:
                guard.begin()
            stage.begin(work)
            release_memory()
            work.rows |= {name: torch.zeros(len(work.given)) for name in stage.terms}
            self._move(begun=True)
        if stage.epochs:
            with reused_memory():
                self._run_epochs(stage, guard)

    def _run_epochs(self, stage: Stage, guard: Guard | None) -> None:
        work = self._work
        stepper = Stepper(work, stage)
        stepper.optimiser.restore(self._restored)
        self._restored = {}
        # What an earlier stage left unused falls to this one.
        end = sum(each.epochs for each in self._stages[: self._position.stage + 1])
        epochs = end - len(work.notes["history"]) + self._position.epoch
        while self._position.epoch < epochs:
            timing = self._run_epoch(stage, epochs, stepper)
            self._move(epoch=self._position.epoch + 1, step=0)
            stage.after_epoch(work, self._position.epoch)
            entry = self._log(stage, timing, last=self._position.epoch == epochs)
            if guard and (
                fault := guard.check(entry.get("held_out_agreement"), entry["held_out_rows"])
            ):
                remark = (
                    f"Label learning stopped at epoch {entry['epoch']} because {fault}. The last "
                    "sound labels were kept; a lower learning rate or a stronger model may help."
                )
                work.notes["remarks"].append(remark)
                work.report(Event(remark))
                break
            if stage.enough(entry):
                break
        if guard:
            guard.end()

    def _run_epoch(self, stage: Stage, epochs: int, stepper: Stepper) -> dict[str, float]:
        work, (number, _, epoch, first) = self._work, self._position.model_dump().values()
        started, waited = time.monotonic(), 0.0
        seed = chance.seed(work.seed, number, epoch)
        if first == 0:
            work.rows["predicted"].fill_(-1)
        feed = Feed(work, stage, stepper.views, seed)
        facts, loan = feed.facts(), Loan(work.group, work.rows, work.total, feed.plan, first)
        work.norms.train()
        work.notes["trained"] = True
        draws, steps = int(work.group.sum((feed.plan.slots != feed.plan.padding).sum())), len(feed)
        meter = self._progress(f"{stage.name} {epoch + 1}/{epochs}", first / steps)
        asked = time.monotonic()
        for step, batch in enumerate(feed.batches(first), first):
            waited += time.monotonic() - asked
            # Dropout and the like draw from torch's own generator.
            torch.default_generator.manual_seed((seed + step * 65537 + work.group.rank) % 2**63)
            stepper(batch, facts, loan.table, (epoch + step / steps) / epochs)
            meter.advance(self._draws * (step + 1) // steps - self._draws * step // steps)
            self._move(step=step + 1)
            self._look_up(loan, stepper)
            asked = time.monotonic()
        loan.give_back(steps)
        self._refuse_divergence()
        work.norms.align()
        seconds = time.monotonic() - started
        rate = draws * (steps - first) / steps / seconds
        return {"seconds": seconds, "images_per_second": rate, "waiting_seconds": waited}

    def _progress(self, text: str, share: float) -> Meter:
        history = self._work.notes["history"]
        if self._meter is None:
            done = int((len(history) + share) * self._draws)
            self._meter = Meter(self._work.report, "Training", self._epochs * self._draws, done)
        changed = history[-1].get("labels_changed") if history else None
        self._meter.detail = text if changed is None else f"{text}, {changed:.1%} of labels changed"
        return self._meter

    def _look_up(self, loan: Loan, stepper: Stepper) -> None:
        """Now and then, let rank 0 say whether to commit or stop, and when to ask again."""
        self._countdown -= 1
        if self._countdown:
            return
        now = time.monotonic()
        wanted = self._stride * min(_LOOK_SECONDS, self._interval) / max(now - self._looked, 1e-6)
        stop = self._work.group.rank == 0 and self._work.link.stopping()
        word = [
            max(1, min(int(wanted), 2 * self._stride)),
            now - self._committed >= self._interval,
            stop,
        ]
        self._stride, due, stop = self._work.group.broadcast(torch.tensor(word)).tolist()
        self._countdown, self._looked = self._stride, now
        if due or stop:
            loan.give_back(self._position.step)
            self._refuse_divergence()
            self._commit(stepper, now)
        self._commits.settle(wait=bool(stop))
        if stop:
            raise StoppedError

    def _commit(self, stepper: Stepper | None, since: float | None = None) -> None:
        work, since = self._work, since or time.monotonic()
        tensors = {name: part.state_dict() for name, part in work.network.named_children()}
        if stepper:
            tensors["optimiser"] = stepper.optimiser.state()
        self._commits.start(State(self._position, tensors, work.rows, work.notes))
        self._committed = time.monotonic()
        if work.config.commit.every_seconds is None:
            self._interval = min(max(100 * (self._committed - since), 10), 600)

    def _refuse_divergence(self) -> None:
        """Nothing that is not a number may be committed."""
        work = self._work
        weights = [p for p in work.network.parameters() if p.requires_grad]
        finite = (
            work.rows["loss"].isfinite().all()
            & torch.nn.utils.get_total_norm(weights).isfinite().cpu()
        )
        if work.group.sum((~finite).int()):
            self._commits.settle(wait=True)
            raise DivergedError(
                f"The loss stopped being a number in epoch {len(work.notes['history']) + 1}. Start "
                f"again with another --out and an optim.lr below {work.config.optim.lr:g}."
            )

    def _log(self, stage: Stage, timing: dict[str, float], *, last: bool) -> dict[str, Any]:
        work, history = self._work, self._work.notes["history"]
        epoch = len(history) + 1
        entry = {"epoch": epoch, "stage": stage.name, **measure(work, stage), **timing}
        if epoch % self._eval_every == 0 or last:
            for split, scores in work.scores().items():
                entry[f"{split}_{scores.headline[0]}"] = scores.headline[1]
        history.append(entry)
        if work.group.rank == 0:
            logbook.write(work.run, history)
        work.link.epoch_done(entry)
        return entry
