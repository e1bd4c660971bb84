"""Datasets and runs on a real S3 server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
import s3
import torch
from commands import until
from pictures import SMALL, committed, picture

import distlnl
from distlnl import storage
from distlnl.collectives import Group
from distlnl.data import parts, shard_cache
from distlnl.data.index import Dataset
from distlnl.data.samples import Samples
from distlnl.data.stream import contents
from distlnl.engine import lease, logbook
from distlnl.storage import Location, cache_folder

pytestmark = s3.needs_server
PENCIL = SMALL | {"method": "pencil", "epochs": 4, "data.augment": "crop"}
PHOTOS = "s3://bucket/photos"


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    with s3.server(tmp_path_factory.mktemp("s3")) as port, closing(s3.Line(port)) as line:
        s3.make_bucket(port)
        yield line


@pytest.fixture(autouse=True)
def new_client(line, monkeypatch):
    line.cut.value = False
    storage._filesystem.cache_clear()
    for name, value in s3.client_variables("127.0.0.1", line.port).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def read_photos(tmp_path, monkeypatch, line):
    """Reads 4 MB of pictures in 10 shards, in a new order. Gives the share that was downloaded."""
    monkeypatch.setattr(shard_cache, "PAGE", 1 << 16)
    if not Dataset.lies_at(PHOTOS):
        monkeypatch.setattr(parts, "SHARD_SAMPLES", 20)
        rng = np.random.default_rng(0)
        for number in range(200):
            picture(tmp_path / f"source/{number % 2}/{number}.png", (99, 99, 99), rng, side=80)
        distlnl.pack(tmp_path / "source", PHOTOS)
    split = Dataset.open(PHOTOS).split("train")
    shards, sizes = zip(*split.shards(), strict=True)
    extents = Samples.load(split, Group()).extents

    def read():
        before, mixed = line.downloaded.value, extents[torch.randperm(200)]
        assert list(map(len, contents(list(shards), mixed))) == mixed[:, 2].tolist()
        return (line.downloaded.value - before) / sum(sizes)

    return read


def pages():
    return list((cache_folder() / "shards").iterdir())


def test_a_second_epoch_downloads_nothing_and_a_damaged_cache_heals(read_photos):
    assert 1 <= read_photos() < 1.1
    assert read_photos() < 0.01
    flipped, cut = sorted(pages(), key=os.path.getsize)[-2:]
    flipped.write_bytes(bytes(flipped.stat().st_size))
    cut.write_bytes(b"")
    assert 0.02 < read_photos() < 0.2
    assert read_photos() < 0.01


def test_a_cache_smaller_than_the_data_keeps_its_bound_and_still_helps(read_photos, monkeypatch):
    monkeypatch.setenv("DISTLNL_CACHE_GB", "0.002")
    (cache_folder() / "shards").mkdir()
    for number in range(30):
        (cache_folder() / f"shards/old-{number}").write_bytes(bytes(100_000))
    read_photos()
    assert sum(page.stat().st_size for page in pages()) <= 2e6
    assert 0.5 < read_photos() < 0.8


def cut_after_epoch(monkeypatch, line, epoch, seconds=None):
    write = logbook.write

    def cutting(run, history):
        write(run, history)
        if len(history) == epoch:
            monkeypatch.setattr(logbook, "write", write)
            line.cut.value = True
            if seconds:
                threading.Timer(seconds, setattr, (line.cut, "value", False)).start()

    monkeypatch.setattr(logbook, "write", cutting)


@pytest.mark.parametrize("outage", ["short", "long"])
def test_a_run_outlives_an_outage(noisy, tmp_path, monkeypatch, line, outage):
    data, run = f"s3://bucket/{outage}/data", f"s3://bucket/{outage}/run"
    monkeypatch.setenv("DISTLNL_CACHE_GB", "0")
    monkeypatch.setenv("DISTLNL_S3_RETRIES", "11" if outage == "short" else "2")
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.3)
    distlnl.pack(noisy.parent / "source", data)
    cut_after_epoch(monkeypatch, line, 3, 2 if outage == "short" else None)
    if outage == "long":
        with pytest.raises(distlnl.DistlnlError, match=r"NETWORK_CONNECTION.*[Rr]un the .*command"):
            distlnl.train(data, run, overrides=PENCIL)
        line.cut.value = False
        assert 1 <= len(distlnl.inspect(run, verify=True).epochs) < 4
    distlnl.train(data, run, overrides=PENCIL)
    distlnl.train(noisy, tmp_path / "whole", overrides=PENCIL)
    torch.testing.assert_close(committed(run), committed(tmp_path / "whole"), atol=0, rtol=0)
    assert distlnl.labels(run) == distlnl.labels(tmp_path / "whole")


def test_a_second_job_is_kept_out(noisy):
    root = Location("s3://bucket/taken")
    with lease.hold(root) as attempt:
        with pytest.raises(distlnl.RunError, match=r"Another job \(process \d+ on "):
            distlnl.train(noisy, root.uri, overrides=PENCIL)
        lease.check(root, attempt)
    until(lambda: not (root / lease.LEASE).exists(), "the lease to be let go")


def test_of_jobs_that_start_together_one_may_commit():
    root = Location("s3://bucket/race")

    def job(_):
        try:
            attempt = stack.enter_context(lease.hold(root))
        except lease.TakenError:
            attempt = "refused"
        return attempt

    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        may_commit = []
        for attempt in list(pool.map(job, range(3))):
            with suppress(lease.TakenError):
                lease.check(root, attempt)
                may_commit.append(attempt)
    assert len(may_commit) == 1


def test_wrong_places_get_clear_errors(line):
    line.cut.value = True
    with pytest.raises(distlnl.DataError, match=r"cannot be reached .* Check AWS_ENDPOINT_URL"):
        distlnl.inspect("s3://bucket/data")
    line.cut.value = False
    with pytest.raises(distlnl.DataError, match="There is no bucket s3://nowhere"):
        distlnl.inspect("s3://nowhere/data")
    for uri in f"s3://tester:{s3.SECRET}@bucket/data", f"s3://bucket/data?secret_key={s3.SECRET}":
        with pytest.raises(distlnl.DataError, match="keys or options") as refusal:
            distlnl.inspect(uri)
        assert s3.SECRET not in str(refusal.value)
