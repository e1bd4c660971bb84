"""The child process that talks to Ray. It lives until its line to the caller closes."""

import os
import queue
import shutil
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from distlnl.cluster import connect
from distlnl.cluster.messages import STOP, Job
from distlnl.errors import DistlnlError, StoppedError


def _serve(
    line: Connection, jobs: "queue.Queue[Job]", stop: threading.Event, private: Path | None
) -> None:
    from distlnl.cluster.train import run_job

    while True:
        try:
            line.send(run_job(jobs.get(), line.send, stop, private))
        except (DistlnlError, StoppedError, OSError) as error:
            line.send(error)
        except Exception as error:
            traceback.print_exc()
            line.send(RuntimeError(f"Ray's driver failed with {error!r}. See the run's ray.log."))


def main(line: Connection) -> None:
    workers, device, address = line.recv()
    # Ray's sockets lie in this folder, and the path of a socket must be short.
    scratch = Path(tempfile.mkdtemp(prefix="dl", dir="/tmp"))
    jobs: queue.Queue[Job] = queue.Queue()
    stop = threading.Event()
    try:
        if address:
            connect.join(address)
        else:
            connect.start_private(workers.most, scratch)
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
            ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)
