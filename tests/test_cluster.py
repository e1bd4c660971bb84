"""`ray job submit` on a head and a second node, with a real S3 server."""

import json
import re
import shutil

import machines
import pytest
import s3
from commands import words
from pictures import SMALL, colour_folders, truth_of

pytestmark = [
    s3.needs_server,
    pytest.mark.skipif(bool(reason := machines.missing()), reason=reason or ""),
]
PENCIL = [
    *words(SMALL | {"method": "pencil", "epochs": 12, "batch_size": 32, "data.holdout": 0.3}),
    *words({"pencil.proportions": "[6,5,1]", "pencil.short_warmup": "false"}),
]

_READ_RUN = """
import json, sys, distlnl
from distlnl.storage import Location
run = Location(sys.argv[1])
files = {name: (run / name).read().decode("latin-1") for name, _, _ in run.files()}
print(json.dumps({"rows": distlnl.labels(run.uri).to_pylist(), "files": files}))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with machines.two_nodes(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_pack_and_train_on_two_nodes_and_s3(cluster):
    counts = dict.fromkeys(["red", "green", "blue"], 200)
    source = colour_folders(cluster.private / "source", counts, wrong=0.3)
    output = cluster.submit("pack", source, "s3://bucket/data")
    assert "Ray tasks on 1 of 2 nodes: the others do not see the files" in output

    output = cluster.submit("train", "s3://bucket/data", "--out", "s3://bucket/run", *PENCIL)
    assert "on 2 Ray workers (CPU)" in output
    run = json.loads(cluster.head.python(_READ_RUN, "s3://bucket/run"))
    rows, files = run["rows"], run["files"]
    before, after = (sum(r[c] == truth_of(r) for r in rows) / 600 for c in ("given", "label"))
    assert before < 0.75
    assert after > 0.9
    assert "labels/part-00001.parquet" in files
    for machine in cluster.head, cluster.node:
        assert f"(ip={machine.address}, pid=" in files["ray.log"]
        assert any((machine.home / ".cache/distlnl/shards").iterdir())
    for text in [output, cluster.api("jobs/"), cluster.api("v0/runtime_envs"), *files.values()]:
        assert s3.SECRET not in text
        assert cluster.token not in text


def test_too_few_resources_are_an_error_with_the_jobs_own_exit_code(cluster, noisy):
    output = cluster.launch("train", noisy, "--out", "s3://bucket/big", "--workers", 3, code=2)
    assert "3 workers need a core each, and the cluster has room for 2" in output


def test_a_run_that_a_node_cannot_see_is_an_error(cluster, noisy):
    output = cluster.submit("train", noisy, "--out", cluster.private / "run", *PENCIL, code=1)
    assert "does not see this job's files" in output
    assert "Starting again" not in output


def test_a_sweep_over_ray_train_on_s3_frees_the_cluster(cluster, noisy):
    sweep = ["--out", "s3://bucket/sweep", "--workers", 2, "optim.lr=choice:0.01,1.0e+30"]
    settings = words(SMALL | {"method": "ce", "epochs": 3, "optim.name": "sgd"})
    output = cluster.launch("tune", noisy, *sweep, *settings)
    assert re.search(r"001 +finished +3 .*\n002 +diverged", output)
    assert "Best settings: s3://bucket/sweep/best.yaml" in output
    cluster.await_idle()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace: source .ci/services")
def test_local_mode_stays_on_loopback_and_leaves_another_ray_alone(cluster, noisy, tmp_path):
    jobs = cluster.api("jobs/")
    trace = ["strace", "-f", "--seccomp-bpf", "-yy", "-o", tmp_path / "trace"]
    calls = "--trace=connect,bind,listen,sendto,sendmmsg"
    train = [
        "distlnl",
        "train",
        noisy,
        "--out",
        tmp_path / "run",
        "--workers",
        2,
        *PENCIL,
        "epochs=3",
    ]
    # Without the machine's own precautions: local mode must take them itself.
    unset = [f"--unset={name}" for name in cluster.head.variables if name.startswith("RAY_")]
    bare = ["env", *unset, f"HOME={tmp_path}"]
    cluster.head.run(*bare, *trace, calls, "--string-limit=0", *train)
    assert (tmp_path / "run/labels.csv").exists()

    lines = (tmp_path / "trace").read_text().splitlines()
    loopback = r"127\.0\.0\.1|\"::1\"|\[::1\]"
    listening = [line for line in lines if re.search(r"listen\(\d+<TCP", line)]
    reaching = [line for line in lines if "AF_INET" in line and " bind(" not in line]
    assert len(listening) > 5
    assert len(reaching) > 5
    assert [line for line in listening + reaching if not re.search(loopback, line)] == []
    assert [line for line in reaching if re.search(r"htons\((53|6379|8265)\)", line)] == []
    assert cluster.api("jobs/") == jobs
    assert cluster.api("v0/nodes").count('"state": "ALIVE"') == 2
