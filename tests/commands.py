"""The command line in a process of its own, and the processes that descend from it."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

PATIENCE = 400


def until(condition, what, patience=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited in vain for {what}."
        time.sleep(0.1)
    return value


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


class Command:
    """Its descendants are known by a variable that they inherit, even once they are orphans."""

    def __init__(self, *arguments):
        self._mark = uuid.uuid4().hex
        self._log = Path(tempfile.mkstemp()[1])
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "distlnl", *map(str, arguments)],
                stdout=log,
                stderr=log,
                # Ray's processes write their titles over the start of their environment.
                env=os.environ | {"PAD": " " * 4096, "TEST_MARK": self._mark, "SPT_NOENV": "1"},
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()
        print(self.output)
        self._log.unlink()

    @property
    def output(self):
        return self._log.read_text()

    def family(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [p for p in found if (p.info["environ"] or {}).get("TEST_MARK") == self._mark]

    def until(self, condition, what):
        def check():
            alive, value = self.process.poll() is None, condition()
            assert value or alive, f"The command ended before {what}."
            return value

        return until(check, what)

    def end(self):
        """The exit code, once the command has ended and has left no process."""
        code = self.process.wait(PATIENCE)
        until(lambda: not self.family(), "the command's processes to end", 90)
        return code
