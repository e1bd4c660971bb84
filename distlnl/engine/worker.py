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
from distlnl.errors import RunError


def train_rank(group: Group, link: Link, run: Run, attempt: str) -> None:
    """Take the run from its last commit to its end. `attempt` holds its lease."""
    lease.check(run.root, attempt)
    torch.backends.cudnn.benchmark = True
    work = RankWorkspace(run, group, link)
    commits = Commits(run, attempt, group, work.train.home, link.report)
    kept = "The last commit is whole: cure that, and run the same command to resume."
    try:
        with torch.random.fork_rng(devices=[]):
            Loop(work, commits).run()
        finish(work, attempt)
    except OSError as error:
        raise RunError(f"{run.root} could not be read or written: {error}. {kept}") from None
    except torch.OutOfMemoryError:
        raise RunError(
            f"The GPU ran out of memory at batch_size={work.batch_size}. Use more workers, or "
            "another --out with a smaller batch_size or data.image_size."
        ) from None
    finally:
        commits.close()
