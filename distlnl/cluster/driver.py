"""The child process that talks to Ray. It lives until its line to the caller closes."""

import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from distlnl.cluster import connect
from distlnl.cluster.messages import STOP, Job, MapJob, SweepJob
from distlnl.errors import DistlnlError, StoppedError

AnyJob = Job | SweepJob | MapJob


def _do(job: AnyJob, line: Connection, stop: threading.Event, private: Path | None) -> Any:
    """Each kind imports only what it needs: torch and Ray Tune take seconds."""
    if isinstance(job, MapJob):
        from distlnl.cluster.tasks import run_tasks

        return run_tasks(job, line.send)
    if isinstance(job, SweepJob):
        from distlnl.cluster.tune import run_sweep

        return run_sweep(job, line.send, stop, private)
    from distlnl.cluster.train import run_job

    return run_job(job, line.send, stop, private)


def _serve(
    line: Connection, jobs: "queue.Queue[AnyJob]", stop: threading.Event, private: Path | None
) -> None:
    while True:
        try:
            line.send(_do(jobs.get(), line, stop, private))
        except (DistlnlError, StoppedError, OSError) as error:
            line.send(error)
        except Exception as error:
            traceback.print_exc()
            line.send(RuntimeError(f"Ray's driver failed with {error!r}. See ray.log."))


def main(line: Connection) -> None:
    workers, device, address = line.recv()
    # Ray's sockets lie in this folder, and the path of a socket must be short.
    scratch = Path(tempfile.mkdtemp(prefix="dl", dir="/tmp"))
    jobs: queue.Queue[AnyJob] = queue.Queue()
    stop = threading.Event()
    try:
        if address:
            connect.join(address)
        else:
            connect.start_private(workers.most, scratch)
        # `ray job stop` signals this process too, which must outlive the workers' last commit.
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        line.send(connect.fit(workers, device))
        private = None if address else scratch
        threading.Thread(target=_serve, args=(line, jobs, stop, private), daemon=True).start()
        while True:
            message = line.recv()
            stop.set() if message == STOP else jobs.put(message)
    except DistlnlError as error:
        line.send(error)
    except (EOFError, ConnectionError):
        pass
    finally:
        if ray := sys.modules.get("ray"):
            started = psutil.Process().children(recursive=True)
            ray.shutdown()
            # Now and then one of Ray's actors hangs as it exits, and would outlive the job.
            for process in started:
                with suppress(psutil.Error):
                    process.kill()
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)
