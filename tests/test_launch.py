"""The launch files, as far as they can be checked without Kubernetes, Slurm or Docker."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import ray
import typer
import yaml

import distlnl
from distlnl import cli, config

ROOT = Path(__file__).parents[1]


def parsed(arguments):
    """The options that the command line takes from these words."""
    command = typer.main.get_command(cli.app).commands[arguments[0]]
    return command.make_context(arguments[0], list(arguments[1:])).params


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck: source .ci/services")
def test_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("launch/*.sh"), ROOT / "launch/slurm.sbatch", ROOT / ".ci/services"]
    result = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_rayjob_fits_this_version():
    spec = yaml.safe_load((ROOT / "launch/rayjob.yaml").read_text())["spec"]
    options = parsed(shlex.split(spec["entrypoint"])[3:])
    assert config.load(options["config"]).method == "pencil"
    cluster = spec["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert cluster["workerGroupSpecs"][0]["minReplicas"] == int(options["workers"])


def test_the_clothing1m_scripts_submit_valid_commands(tmp_path):
    scripts = shutil.copytree(ROOT / "launch", tmp_path / "launch")
    (scripts / "submit.sh").write_text('#!/bin/sh\necho "$@"\n')
    commands = []
    for name, *places in ("train", "raw", "data", "run"), ("sweep", "data", "sweep"):
        script = [scripts / f"clothing1m-{name}.sh", *places, "seed=1"]
        commands += subprocess.check_output(script, text=True).splitlines()
    pack, train, tune = (parsed(line.split()) for line in commands)
    assert pack["dataset"] == train["data"] == tune["data"] == "data"
    for options in train, tune:
        assert config.load(options["config"], options["overrides"]).seed == 1


@pytest.mark.parametrize(("ray_starts", "code"), [(True, 2), (False, 1)])
def test_the_slurm_script_exits_as_its_command_did(tmp_path, ray_starts, code):
    # Stand-ins for Slurm and Ray. Like symmetric-run, `srun` exits with 0 whatever happens.
    tools = {
        "scontrol": "echo first; echo second",
        "srun": 'while [ "$1" != -- ]; do shift; done; shift; "$@"; true' if ray_starts else "true",
        "python": 'echo "$RAY_ADDRESS $*"; exit 2',
    }
    for name, body in tools.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = dict.fromkeys(["JOB_NODELIST", "JOB_NUM_NODES", "CPUS_ON_NODE"], "2")
    result = subprocess.run(
        ["bash", ROOT / "launch/slurm.sbatch", "train", "data", "run", "seed=1"],
        env={f"SLURM_{name}": value for name, value in variables.items()}
        | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": tmp_path, "RAY_AUTH_TOKEN": "x"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == code
    assert ("first:6379 -m distlnl train data --out run seed=1" in result.stdout) == ray_starts


def test_a_run_in_the_jobs_working_dir_is_refused(noisy, tmp_path):
    out = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/run"
    with pytest.raises(distlnl.ConfigError, match="Ray deletes when the job ends"):
        distlnl.train(noisy, out, workers=2, overrides=["device=cpu"])
