"""Two machines on one: each has its own network, processes and mounts, and a cable joins them.

Neither has a route to anywhere else.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import s3
from commands import PATIENCE, until

REPOSITORY = Path(__file__).parents[1]
_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def missing():
    """Why machines cannot be made here, or None."""
    for tool in ("unshare", "nsenter", "ip"):
        if not shutil.which(tool):
            return f"needs `{tool}`: source .ci/services"
    refused = subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode
    return "needs root, to make network namespaces" if refused else None


class Machine:
    """It lives until `unplug`, or until the tests' process ends."""

    def __init__(self, folder, address, variables):
        self.address, self.home = address, folder / address
        self.home.mkdir()
        # Without this file, Ray's head asks the cloud metadata addresses.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.variables = {
            "HOME": self.home,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            # Or Ray would look for its own address by asking for a route to a public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_worker_niceness": 0,
            **variables,
        }
        self._keeper = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", "echo up; cat; :"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._keeper.stdout.readline()
        self.pid = psutil.Process(self._keeper.pid).children()[0].pid
        self.run("ip", "link", "set", "lo", "up")

    def prefix(self, folder=None):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--pid"]
        variables = [f"{key}={value}" for key, value in self.variables.items()]
        return [*enter, "env", "--ignore-environment", f"--chdir={folder or self.home}", *variables]

    def start(self, *command, folder=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen([*self.prefix(folder), *map(str, command)], **options)

    def run(self, *command, code=0, folder=None):
        process = self.start(*command, folder=folder)
        output = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == code, output
        return output

    def python(self, script, *arguments):
        """The last line that the script prints."""
        return self.run("python", "-c", script, *arguments).splitlines()[-1]

    def unplug(self):
        self._keeper.communicate()


class Cluster:
    """A Ray head and a node with a core each, and an S3 server. Only the head sees `private`."""

    def __init__(self, folder, stack):
        self.token, self.private = secrets.token_hex(16), folder / "private"
        variables = {"RAY_AUTH_TOKEN": self.token}
        self.head, self.node = (Machine(folder, f"10.77.0.{n}", variables) for n in (1, 2))
        self.head.run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "far")
        # A namespace is named by a process, which only the outer /proc shows.
        inside = ["nsenter", f"--target={self.head.pid}", "--net", "ip", "link", "set", "far"]
        subprocess.run([*inside, "netns", str(self.node.pid)], check=True)
        for machine, link in (self.head, "cable"), (self.node, "far"):
            stack.callback(machine.unplug)
            machine.run("ip", "address", "add", f"{machine.address}/24", "dev", link)
            machine.run("ip", "link", "set", link, "up")
            # Each keeps Ray's default folder to itself.
            (machine.home / "tmp").mkdir()
            Path("/tmp/ray").mkdir(exist_ok=True)
            machine.run("mount", "--bind", machine.home / "tmp", "/tmp/ray")
        self.private.mkdir()
        self.node.run("mount", "-t", "tmpfs", "none", self.private)

        (folder / "s3").mkdir()
        port = stack.enter_context(s3.server(folder / "s3", self.head.address, self.head.prefix()))
        for machine in self.head, self.node:
            machine.variables |= s3.client_variables(self.head.address, port)
        self._start_ray(self.head, "--head", "--disable-usage-stats")
        self._start_ray(self.node, f"--address={self.head.address}:6379")
        s3.make_bucket(port, self.head.address, self.head.prefix())
        self.project = folder / "project"
        for name in ("distlnl", "configs"):
            shutil.copytree(REPOSITORY / name, self.project / name)

    def _start_ray(self, machine, *options):
        options += (f"--node-ip-address={machine.address}", "--object-store-memory=100000000")
        with (machine.home / "ray.log").open("w") as log:
            started = machine.start(
                "python", "-c", _RAY_START, machine.address, *options, stdout=log
            )
        assert started.wait(PATIENCE) == 0, (machine.home / "ray.log").read_text()

    def submit(self, *arguments, code=0):
        """`ray job submit`, as the manual has it."""
        command = ["ray", "job", "submit", "--working-dir", ".", "--", "python", "-m", "distlnl"]
        return self.head.run(*command, *arguments, code=code, folder=self.project)

    def launch(self, *arguments, code=0):
        script = REPOSITORY / "launch/submit.sh"
        return self.head.run(script, *arguments, code=code, folder=self.project)

    def api(self, path):
        """What the head's API says."""
        return self.head.python(_GET, path)

    def await_idle(self):
        def idle():
            return '"state": "CREATED"' not in self.api("v0/placement_groups")

        until(idle, "the reserved resources to be freed", 60)


# That setting forbids a second node too, so the starting process alone is told its address instead.
_RAY_START = """
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import cli
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: sys.argv[1]
cli(["start", "--num-cpus=1", *sys.argv[2:]])
"""
_GET = """
import json, os, sys, urllib.request
headers = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
request = urllib.request.Request("http://127.0.0.1:8265/api/" + sys.argv[1], headers=headers)
print(json.dumps(json.load(urllib.request.urlopen(request))))
"""


@contextlib.contextmanager
def two_nodes(folder):
    with contextlib.ExitStack() as stack:
        yield Cluster(folder, stack)
