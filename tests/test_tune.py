"""Sweeps."""

import json

import pytest
import timm
import torch
from commands import Command, words
from pictures import FROZEN, SMALL, colour_folders, committed, write_csv

import distlnl
from distlnl import config as configs
from distlnl.collectives import Group
from distlnl.commands import tune as command
from distlnl.commands.demo import write_digits
from distlnl.data.index import Dataset
from distlnl.engine import fork
from distlnl.engine.commit import newest
from distlnl.engine.link import Link
from distlnl.engine.sweep.record import Sweep, Trial
from distlnl.engine.sweep.space import default_space
from distlnl.engine.sweep.trial import TrialRunner
from distlnl.methods import METHODS
from distlnl.progress import silent
from distlnl.storage import Location


def begin(data, out, overrides, trusted=None):
    """What `tune` does before its first trial, without Ray."""
    fixed, space, options = command._sort_out(overrides)
    settings, dataset, sweep = (
        configs.load(None, fixed),
        Dataset.open(data),
        Sweep(Location.of(out)),
    )
    plan = command._plan(dataset, settings, fixed, space, options, trusted, False, silent)
    command._begin(sweep, plan, dataset, trusted)
    return sweep


def run_trial(sweep, name, point):
    def launch(link, function, *arguments):
        return function(Group(), link, *arguments)

    runner = TrialRunner(sweep, sweep.plan(), sweep.summary().metric, launch, Link())
    return runner.run(Trial(name, point), lambda trial: None)


def test_eight_trials_survive_kill_9_and_leave_nothing_behind(tmp_path):
    write_digits(tmp_path / "digits")
    sweep = Sweep(Location.of(tmp_path / "sweep"))
    settings = {"model.name": "small", "device": "cpu", "data.augment": "none", "epochs": 15}
    arguments = ["tune", tmp_path / "digits", "--out", sweep.root, "--trials", 8, *words(settings)]

    def ended():
        trials = sweep.summary().trials if sweep.exists() else []
        return [trial for trial in trials if trial.status != "running"]

    with Command(*arguments) as first:
        early = first.until(lambda: len(found := ended()) >= 2 and found, "two trials")
        assert len(first.family()) > 5
        first.process.kill()
        first.end()
    assert len(ended()) < 8
    with Command(*arguments) as second:
        assert second.end() == 0
        assert "so `pencil` is swept" in second.output
        assert "8 trials of pencil, ranked by accuracy on a holdout" in second.output

    summary = distlnl.inspect(tmp_path / "sweep", verify=True)
    trials = summary.trials
    assert sorted(trial.name for trial in trials) == [f"00{n}" for n in range(1, 9)]
    assert len(list((tmp_path / "sweep/trials").iterdir())) == 8
    assert len({json.dumps(trial.settings) for trial in trials}) == 8
    assert all(trial in trials for trial in early)
    assert {trial.status for trial in trials} >= {"finished", "pruned"}
    assert all(trial.curve[-1][0] > trial.forked_at > 0 for trial in trials)
    assert len(list((tmp_path / "sweep/shared").iterdir())) == 1
    assert trials[0].score == max(trial.score for trial in trials if trial.status == "finished")
    assert (tmp_path / "sweep/report.html").exists()

    best = distlnl.train(tmp_path / "digits", tmp_path / "best", config=sweep.best.uri)
    used = distlnl.inspect(tmp_path / "best").settings
    assert used.items() >= trials[0].settings.items()
    assert "validation" not in best.scores


_OTHER = {
    "pencil.label_lr_decays": True,
    "pencil.form": "paper",
    "pencil.reference_batch": 16,
    "pencil.label_lr": 900,
    "pencil.finetune_drops": [0.1],
    "joint.update": "hard",
    "joint.retrain_drops": [0.1],
    "selcl.selector": "learned",
    "knn.k": 3,
    "knn.every": 2,
}


@pytest.mark.parametrize(
    ("method", "stages"),
    [(method, n) for method, keys in fork.LATE_KEYS.items() for n in set(keys.values())],
)
def test_a_forked_trial_equals_a_whole_run(noisy, tmp_path, monkeypatch, method, stages):
    settings = SMALL | {"method": method, "epochs": 4, "eval_every": 1, "data.validation": 0.2}
    if method == "auto":
        create = timm.create_model
        monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **o: create(name, **o))
        settings |= {"model.name": "test_resnet", "model.frozen": False, "epochs": 2}
    late = [key for key, first in fork.LATE_KEYS[method].items() if first >= stages]
    point = {key: _OTHER.get(key, 0.004) for key in late}
    space = {key: f"choice:{json.dumps(value)},null" for key, value in point.items()}
    # A range of numbers for the earliest key puts the fork before its stage.
    earliest = min(late, key=fork.LATE_KEYS[method].get)
    sweep = begin(noisy, tmp_path / "sweep", settings | space | {earliest: "log:0.001:0.1"})

    trial = run_trial(sweep, "001", point)
    (stem,) = (tmp_path / "sweep/shared").iterdir()
    assert newest(sweep.stem(stem.name)).position.stage == stages
    whole = distlnl.train(noisy, tmp_path / "whole", overrides=settings | point)
    assert trial.score == whole.scores["validation"].accuracy
    assert [epoch for epoch, _ in trial.curve][-1] >= settings["epochs"] - 1
    torch.testing.assert_close(
        committed(sweep.run(trial).root), committed(tmp_path / "whole"), atol=0, rtol=0
    )


def test_trials_share_a_commit_only_if_their_early_choices_agree(noisy, tmp_path):
    space = {"optim.lr": "choice:0.01,0.02", "pencil.beta": "range:0:1"}
    sweep = begin(noisy, tmp_path, SMALL | {"method": "pencil", "epochs": 3} | space)
    for name, lr, beta in ("001", 0.01, 0.1), ("002", 0.02, 0.2), ("003", 0.01, 0.3):
        assert run_trial(sweep, name, {"optim.lr": lr, "pencil.beta": beta}).forked_at == 1
    assert len(list((tmp_path / "shared").iterdir())) == 2


@pytest.mark.parametrize("preset", [None, "clothing1m"])
@pytest.mark.parametrize("method", METHODS)
def test_default_ranges_are_valid_and_hold_the_configs_own_values(noisy, method, preset):
    loaded = configs.load(preset, {"method": method, "model.name": "small"})
    config = configs.resolve(loaded, Dataset.open(noisy).split("train"), gpu=False)
    space, first = default_space(config, 3)
    assert any(key.endswith("lr") for key in space)
    for key, values in space.items():
        assert first[key] in values
        for value in values.values:
            config.replace({key: value})


def test_trusted_rows_rank_the_trials(tmp_path):
    source = colour_folders(tmp_path / "source", {"red": 60, "blue": 60}, wrong=0.3)
    distlnl.pack(source, tmp_path / "data")
    keys = Dataset.open(tmp_path / "data").split("train").read(["key"])["key"].to_pylist()
    rows = [(key, key.rpartition("/")[2].partition("-")[0]) for key in keys]
    trusted = write_csv(tmp_path / "trusted.csv", ["key", "label"], rows)
    settings = SMALL | {"method": "ce", "epochs": 8}
    sweep = begin(tmp_path / "data", tmp_path / "sweep", settings, trusted)
    trusted.unlink()
    assert sweep.summary().ranked_by == "accuracy on held-out trusted rows"
    # The given labels would allow about 70%.
    assert run_trial(sweep, "001", sweep.plan().first).score > 0.9


def test_another_sweep_in_the_same_place_is_refused(noisy, tmp_path):
    settings = FROZEN | {"method": "ce", "epochs": 2}
    sweep = begin(noisy, tmp_path, settings)
    summary = sweep.summary()
    summary.trials.append(run_trial(sweep, "001", sweep.plan().first))
    sweep.write(summary)
    assert begin(noisy, tmp_path, settings).summary() == summary
    with pytest.raises(distlnl.RunError, match=r"epochs was 2, and is now 3.*seed was fixed"):
        begin(noisy, tmp_path, settings | {"epochs": 3, "seed": "int:0:9"})


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("optim.lr=log:0:1", "cannot be swept over"),
        ("optim.lr=range:2:1", "cannot be swept over"),
        ("batch_size=choice:16", "cannot be swept over"),
        ("batch_size=range:16:64", "takes whole numbers"),
        ("optim.lr=range:-1:1", "optim.lr cannot be -1"),
        ("optim.lrr=log:0.1:1", "Did you mean optim.lr"),
        ("pencil.beta=range:0:1", "Add method=pencil"),
        ("data.validation=range:0.1:0.2", "scored alike"),
        ("tune.prun=false", "Did you mean tune.prune"),
        ("tune.parallel=0", "tune.parallel cannot be 0"),
    ],
)
def test_bad_ranges_are_refused_before_anything_is_written(noisy, tmp_path, word, message):
    with pytest.raises(distlnl.ConfigError, match=message):
        distlnl.tune(noisy, tmp_path / "sweep", overrides=[word])
    assert not (tmp_path / "sweep").exists()
