"""The machinery around the network at web scale, on two ranks and without images.

`table`: an epoch's plan, the hand-over of label rows and a commit, at 20M rows x 5,000 classes.
`select`: Sel-CL's selection on 500,000 embeddings.
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import torch
from common import hardware, header, row
from neighbors import clustered

from distlnl.collectives import Group
from distlnl.data.plan import plan_epoch
from distlnl.engine import lease
from distlnl.engine.commit import Commits, Position, State
from distlnl.engine.loan import Loan
from distlnl.engine.run import Run
from distlnl.engine.step import tracked_columns
from distlnl.hardware import reused_memory
from distlnl.labelling.table import LabelCodec
from distlnl.neighbors.search import self_join
from distlnl.neighbors.select import Poll, by_quota, pair_cosine
from distlnl.progress import silent


def table(group, total, folder, attempt):
    home, codec = group.home(total), LabelCodec(5000)
    rows = codec.certain(torch.randint(5000, (len(home),)), 10.0) | tracked_columns(len(home))
    yield "Start the table"
    # Rows that have learnt do not compress as fresh ones do.
    rows["logits"].normal_()
    rows["classes"].random_(5000)
    yield None
    plan = plan_epoch(group, torch.ones(len(home), dtype=torch.int64), total, 32, 4096, seed=0)
    yield "Plan an epoch"
    loan = Loan(group, rows, total, plan)
    yield "Borrow the rows"
    loan.give_back(len(plan.slots))
    yield "Give all of them back (a commit stalls for this at most)"
    commits = Commits(Run.at(folder), attempt, group, home, silent)
    commits.start(State(Position(), {}, rows, {}))
    yield "Copy them (and for this)"
    commits.settle(wait=True)
    yield "Write the commit, in the background"


def select(group, total, folder, attempt):
    home = group.home(total)
    vectors = clustered(total, 128)[home.start : home.stop].half()
    given = torch.where(
        torch.rand(len(home)) < 0.4, torch.randint(14, (len(home),)), vectors[:, :14].argmax(1)
    )
    yield None
    poll = Poll(group, total, 14, self_join(group, vectors, total, 250)[0].ids, given)
    yield "Search, k = 250"
    pair_cosine(poll, vectors, by_quota(poll, 0.5), 0.25, 0)
    yield "Vote twice, choose rows and the pairs' cosine"


def rank_main(rank, steps, total, folder, attempt):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", world_size=2, rank=rank)
    group, started = Group(rank, 2), time.perf_counter()
    with reused_memory():
        for name in steps(group, total, folder, attempt):
            peak = group.max(torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
            if name and rank == 0:
                row(name, f"{time.perf_counter() - started:.1f}", f"{peak * 1024 / 1e9:.2f}")
            started = time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["table", "select"])
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    steps, rows = (table, 20_000_000) if options.part == "table" else (select, 500_000)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    print(hardware())
    header("Step", "Seconds", "Peak GB of a rank so far")
    with tempfile.TemporaryDirectory() as folder, lease.hold(Run.at(Path(folder)).root) as attempt:
        torch.multiprocessing.spawn(
            rank_main, (steps, options.rows or rows, folder, attempt), nprocs=2
        )


if __name__ == "__main__":
    main()
