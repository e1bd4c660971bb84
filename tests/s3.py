"""A real S3 server, and a line to it that can be cut."""

import contextlib
import json
import multiprocessing
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from commands import PATIENCE

needs_server = pytest.mark.skipif(
    not shutil.which("weed"), reason="needs SeaweedFS (`weed`) on PATH: source .ci/services"
)
SECRET = "a-secret-that-must-not-leak"

_MAKE_BUCKET = """
import os, time, pyarrow.fs as fs
s3 = fs.S3FileSystem(
    endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
)
while True:
    try:
        s3.create_dir("bucket")
        with s3.open_output_stream("bucket/ready") as file:
            file.write(bytes(1 << 20))
        break
    except OSError:
        time.sleep(0.3)
"""


def client_variables(host, port):
    return {
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def server(folder, host="127.0.0.1", prefix=()):
    """Starts the server, and gives its port. `prefix` is a command that enters another machine."""
    keys = [{"accessKey": "tester", "secretKey": SECRET}]
    user = {"name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{part}.port{g}" for part in ("s3", "master", "volume", "filer") for g in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = ports | {
        "dir": folder,
        "ip": host,
        "ip.bind": host,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "master.electionTimeout": "300ms",
        "master.heartbeatInterval": "50ms",
        "volume.max": 50,
        "s3.config": folder / "keys.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
    }
    command = [shutil.which("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
    with (folder / "weed.log").open("w") as log:
        process = subprocess.Popen([*prefix, *command], stdout=log, stderr=log, cwd=folder)
    try:
        yield ports["s3.port"]
    finally:
        process.kill()
        process.wait()


def make_bucket(port, host="127.0.0.1", prefix=()):
    """Returns when s3://bucket takes files, about 20 seconds after the server's start."""
    variables = [f"{name}={value}" for name, value in client_variables(host, port).items()]
    command = [*prefix, "env", *variables, sys.executable, "-c", _MAKE_BUCKET]
    subprocess.run(command, check=True, timeout=PATIENCE)


class Line:
    """A TCP relay on loopback that counts what comes down. While `cut`, it drops everything.

    It has a process of its own, as pyarrow may hold the interpreter lock while it awaits a reply.
    """

    def __init__(self, port):
        context = multiprocessing.get_context("spawn")
        self.cut, self.downloaded = context.RawValue("b"), context.Value("q")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            arguments = (listener, port, self.cut, self.downloaded)
            self._process = context.Process(target=_relay, args=arguments, daemon=True)
            self._process.start()

    def close(self):
        self._process.kill()


def _relay(listener, port, cut, downloaded):
    def pump(source, sink, down):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not cut.value:
                with downloaded.get_lock():
                    downloaded.value += down * len(data)
                sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    while True:
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=pump, args=(near, far, False), daemon=True).start()
        threading.Thread(target=pump, args=(far, near, True), daemon=True).start()
