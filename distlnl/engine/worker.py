"""What every rank does, in the calling process or under Ray Train."""

import torch

from distlnl.collectives import Group
from distlnl.engine import lease
from distlnl.engine.commit import Commits
from distlnl.engine.finish import finish
from distlnl.engine.link import Link
from distlnl.engine.loop import Loop
from distlnl.engine.run import Run
from distlnl.engine.workspace import RankWorkspace


def train_rank(group: Group, link: Link, run: Run, attempt: str) -> None:
    """Take the run from its last commit to its end. It is started, and `attempt` holds its lease."""
    lease.check(run.root, attempt)
    torch.backends.cudnn.benchmark = True
    work = RankWorkspace(run, group, link)
    commits = Commits(run, attempt, group, work.train.home, link.report)
    with torch.random.fork_rng(devices=[]):
        Loop(work, commits).run()
    finish(work, attempt)
