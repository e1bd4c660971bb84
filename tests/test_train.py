"""`train` as a user meets it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from pictures import (
    COLOURS,
    FROZEN,
    SMALL,
    colour_folders,
    committed,
    picture,
    share_right,
    truth_of,
    write_csv,
)

import distlnl
from distlnl.models.catalog import DEFAULT_ENCODER

QUICK = SMALL | {"method": "pencil", "epochs": 3}


def needs_weights(name):
    missing = not isinstance(try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str)
    return pytest.mark.skipif(missing, reason=f"the weights of {name} have not been downloaded")


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "distlnl", *map(str, words)], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    root = tmp_path_factory.mktemp("larger")
    return colour_folders(root, dict.fromkeys(COLOURS, 100), wrong=0.3, test=10)


@pytest.mark.parametrize("method", ["auto", "pencil", "joint", "selcl"])
def test_each_method_corrects_labels(larger, tmp_path, method):
    settings = FROZEN | {
        "method": method,
        "epochs": 30,
        "batch_size": 64,
        "optim.lr": 0.01,
        "data.holdout": 0.25,
    }
    result = distlnl.train(larger, tmp_path, overrides=settings)
    assert share_right(tmp_path, "given") < 0.75
    assert share_right(tmp_path) > 0.95
    assert result.scores["test"].accuracy > 0.95
    assert result.wrong_share == pytest.approx(1 - share_right(tmp_path, "given"), abs=0.06)


def test_the_commands_from_folders_to_labels(tmp_path):
    source, run = colour_folders(tmp_path / "source"), tmp_path / "run"
    (source / "train/red/broken.jpg").write_text("<html>")
    done = command("train", source, "--out", run, "--json", "model.name=small", "epochs=3")
    assert json.loads(done.stdout)["verdicts"]["drop"] == 1
    assert "images/s" in done.stderr and "broken.jpg" in done.stderr
    assert command("labels", run, "--out", tmp_path / "labels.csv").returncode == 0
    assert (tmp_path / "labels.csv").read_bytes() == (run / "labels.csv").read_bytes()
    files = sorted(str(path.relative_to(source)) for path in source.glob("train/*/*"))
    assert distlnl.labels(run)["key"].to_pylist() == files
    assert "by auto" in "".join(distlnl.inspect(run, verify=True).lines())


def test_bad_input_exits_with_2_and_one_message(tmp_path):
    (tmp_path / "empty").mkdir()
    for words, message in [((), "holds no images"), (("epohcs=3",), "Did you mean epochs?")]:
        done = command("train", tmp_path / "empty", "--out", tmp_path / "run", *words)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert message in done.stderr


def test_a_finished_run_is_not_repeated_and_other_input_is_refused(tmp_path):
    source, run = colour_folders(tmp_path / "source"), tmp_path / "run"
    result = distlnl.train(source, run, overrides=QUICK)
    written = (run / "model.safetensors").stat().st_mtime_ns
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy)
    assert distlnl.train(copy, run, overrides=QUICK) == result
    with pytest.raises(distlnl.RunError, match="epochs was 3, and is now 4"):
        distlnl.train(source, run, overrides=QUICK | {"epochs": 4})
    (copy / "train/red/red-0.png").unlink()
    with pytest.raises(distlnl.RunError, match="had 90 rows, and now has 89"):
        distlnl.train(copy, run, overrides=QUICK)
    assert (run / "model.safetensors").stat().st_mtime_ns == written


def test_an_out_that_holds_other_files_is_left_alone(noisy, tmp_path):
    (tmp_path / "labels").mkdir()
    with pytest.raises(distlnl.RunError, match="holds other files"):
        distlnl.train(noisy, tmp_path, overrides=QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["labels"]


def test_other_labels_on_the_same_images_embed_nothing_again(tmp_path):
    source = colour_folders(tmp_path / "source", wrong=0.3, test=0)
    files = [str(path.relative_to(source)) for path in sorted(source.glob("*/*/*"))]
    embedded = []
    for number, label in enumerate(
        [lambda name: name.split("/")[1], lambda name: truth_of({"key": name})]
    ):
        listed = write_csv(
            tmp_path / f"{number}.csv", ["file", "label"], [(name, label(name)) for name in files]
        )
        distlnl.pack(source, tmp_path / f"data{number}", labels=listed)
        embedded.append(
            distlnl.train(
                tmp_path / f"data{number}", tmp_path / f"run{number}", overrides=FROZEN
            ).embedded
        )
    assert embedded == [90, 0]


def test_trusted_rows_keep_their_label_and_measure_the_rest(larger, tmp_path):
    keys = [str(path.relative_to(larger)) for path in sorted(larger.glob("train/*/*"))][::3]
    vouched = {key: truth_of({"key": key}) for key in keys}
    vouched[keys[0]] = next(name for name in COLOURS if name != vouched[keys[0]])
    listed = write_csv(tmp_path / "trusted.csv", ["key", "label"], vouched.items())
    audit = distlnl.train(larger, tmp_path / "run", trusted=listed, overrides=FROZEN).audit
    rows = {row["key"]: row for row in distlnl.labels(tmp_path / "run").to_pylist()}
    assert {key: (rows[key]["label"], rows[key]["reason"]) for key in keys} == {
        k: (v, "trusted") for k, v in vouched.items()
    }
    assert 25 < audit.right_before.total < 65
    assert audit.fixed.low > 0.5 and audit.broken.high < 0.3
    for rows, message in [
        ([("nowhere.png", "red")], "not in the train split"),
        ([(keys[0], "Red")], "Did you mean red"),
        ([(keys[0], "red"), (keys[0], "blue")], "two labels"),
    ]:
        with pytest.raises(distlnl.DataError, match=message):
            distlnl.train(
                larger,
                tmp_path / "other",
                trusted=write_csv(listed, ["key", "label"], rows),
                overrides=FROZEN,
            )


def test_true_labels_score_a_run_and_do_not_steer_it(noisy, tmp_path):
    distlnl.train(noisy, tmp_path / "blind", overrides=QUICK)
    rows = [(row["key"], truth_of(row)) for row in distlnl.labels(tmp_path / "blind").to_pylist()]
    truth = write_csv(tmp_path / "truth.csv", ["key", "label"], rows)
    result = distlnl.train(noisy, tmp_path / "scored", truth=truth, overrides=QUICK)
    torch.testing.assert_close(
        committed(tmp_path / "scored"), committed(tmp_path / "blind"), atol=0, rtol=0
    )
    assert result.truth.right_before.value == share_right(tmp_path / "blind", "given")
    assert all("labels_right" in epoch for epoch in distlnl.inspect(tmp_path / "scored").epochs)


@pytest.mark.parametrize(
    ("noise", "wrong"),
    [
        ({"kind": "symmetric"}, 0.3),
        ({"kind": "exclusive"}, 0.4),
        ({"kind": "instance"}, 0.4),
        ({"kind": "map", "map": {"red": "blue", "gold": "red"}}, 0.2),
    ],
)
def test_noise_protocols_spoil_their_share_of_labels(tmp_path, noise, wrong):
    source = colour_folders(tmp_path / "source", dict.fromkeys(COLOURS, 100), test=0)
    result = distlnl.train(
        source, tmp_path / "run", overrides=FROZEN | {"noise": noise | {"rate": 0.4}}
    )
    assert share_right(tmp_path / "run", "given") == result.truth.right_before.value
    assert 1 - result.truth.right_before.value == pytest.approx(wrong, abs=0.06)


def test_a_long_tail_leaves_rows_out(tmp_path):
    result = distlnl.train(
        colour_folders(tmp_path / "source"),
        tmp_path / "run",
        overrides=FROZEN | {"noise.imbalance": 9},
    )
    kept = [
        row["given"]
        for row in distlnl.labels(tmp_path / "run").to_pylist()
        if row["verdict"] != "drop"
    ]
    assert [kept.count(name) for name in ("blue", "green", "red")] == [30, 10, 3]
    assert result.verdicts["drop"] == 47


def test_copies_are_named_within_train_and_across_splits(tmp_path):
    source, rng = tmp_path / "source", np.random.default_rng(0)
    for number in range(60):
        picture(source / f"train/{number % 2}/{number:02d}.png", rng.integers(0, 256, 3), rng, 24)
    picture(source / "test/0/new.png", (0, 0, 0), rng, 24)
    for copy in ("train/1/copy.png", "test/0/leak.png"):
        shutil.copy(source / "train/0/02.png", source / copy)
    result = distlnl.train(source, tmp_path / "run", overrides=FROZEN | {"data.image_size": 24})
    copies = {
        row["key"]: row["duplicate_of"] for row in distlnl.labels(tmp_path / "run").to_pylist()
    }
    assert (copies["train/1/copy.png"], copies["train/0/02.png"]) == ("train/0/02.png", None)
    assert "test/0/leak.png" in (tmp_path / "run/overlap.csv").read_text()
    assert any("near-copy" in remark for remark in result.remarks)


@pytest.mark.parametrize("method", ["auto", "pencil"])
def test_twenty_images_change_no_label_and_one_class_is_refused(tmp_path, method):
    few = colour_folders(tmp_path / "few", {"red": 10, "blue": 10})
    result = distlnl.train(few, tmp_path / "run", overrides=FROZEN | {"method": method})
    assert (result.verdicts["keep"], result.scores["test"].accuracy) == (20, 1)
    with pytest.raises(distlnl.DataError, match="at least two classes"):
        distlnl.train(
            colour_folders(tmp_path / "one", {"red": 9}),
            tmp_path / "none",
            overrides=FROZEN | {"method": method},
        )


def test_random_labels_are_all_left_for_review(tmp_path):
    source = colour_folders(tmp_path / "source", dict.fromkeys(COLOURS, 80), wrong=0.75)
    result = distlnl.train(source, tmp_path / "run", overrides=FROZEN)
    assert (result.verdicts["review"], result.wrong_share) == (320, None)
    assert "no better than chance" in " ".join(result.remarks)


def test_the_guard_keeps_the_last_sound_labels_when_classes_vanish(tmp_path):
    source = tmp_path / "source"
    # Every row is the same picture, mostly labelled `a`, so a network calls them all that.
    for number in range(120):
        rng = np.random.default_rng(0)
        picture(source / f"{'ab'[number < 20]}/{number}.png", (128, 128, 128), rng)
    settings = FROZEN | {
        "method": "joint",
        "joint.update": "hard",
        "joint.alpha": 0,
        "joint.short_warmup": False,
        "optim.lr": 0.05,
        "epochs": 18,
    }
    result = distlnl.train(source, tmp_path / "run", overrides=settings)
    assert "classes vanished (b)" in result.remarks[0]
    assert committed(tmp_path / "run")["logits"].argmax(1).sum() == 20
    assert len(distlnl.inspect(tmp_path / "run").epochs) == 18


@needs_weights(DEFAULT_ENCODER)
def test_the_default_encoder_needs_no_settings(noisy, tmp_path):
    result = distlnl.train(noisy, tmp_path, overrides={"data.image_size": 28, "device": "cpu"})
    assert (result.method, result.frozen) == ("auto", True)
    assert share_right(tmp_path) > share_right(tmp_path, "given")


@needs_weights("resnet18.a1_in1k")
def test_auto_refines_an_unfrozen_encoder(larger, tmp_path):
    settings = {
        "model.name": "resnet18.a1_in1k",
        "model.frozen": False,
        "epochs": 2,
        "data.image_size": 32,
        "batch_size": 64,
    }
    result = distlnl.train(larger, tmp_path, overrides=settings)
    assert [epoch["stage"] for epoch in distlnl.inspect(tmp_path).epochs] == ["refine", "fine-tune"]
    assert share_right(tmp_path) > 0.9 and result.scores["test"].accuracy > 0.7


def test_missing_weights_name_the_alternative(noisy, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "none"))
    done = command("train", noisy, "--out", tmp_path / "run")
    assert done.returncode == 2
    assert "method=pencil" in done.stderr and "Traceback" not in done.stderr
