"""The report as a file. `test_report_browser.py` drives it."""

import base64
import html
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from finished import by_key, train_once
from pictures import COLOURS, FROZEN, SMALL, colour_folders, picture, truth_of, write_csv

import distlnl
from distlnl.data.decode import decode
from distlnl.engine.sweep.record import Summary, Sweep, Trial
from distlnl.results.report import charts, classes, gallery, queue
from distlnl.storage import Location


@pytest.fixture(scope="module")
def run(noisy, tmp_path_factory):
    return train_once(tmp_path_factory.mktemp("report"), noisy)


def read(place, **options):
    """The page's words, and the data of its script."""
    page = Path(distlnl.report(place, **options)).read_text()
    data = re.search(r'<script type="application/json" id="data">(.*?)</script>', page, re.S)
    words = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.S)
    return " ".join(html.unescape(words).split()), data and json.loads(data[1])


def table_of(*rows):
    names = ["given", "suggested", "label", "confidence", "p_given", "verdict", "reason"]
    table = pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))
    table = table.append_column("row", pa.array(range(len(rows))))
    return table.append_column("duplicate_of", pa.nulls(len(rows), pa.string()))


MIXED = table_of(
    ("a", "b", "b", 0.99, 0.01, "relabel", ""),
    ("a", "b", "a", 0.5, 0.3, "review", ""),
    ("a", "a", "a", 0.8, 0.8, "keep", ""),
    ("b", "a", "a", 0.6, 0.1, "relabel", ""),
    ("b", "b", "b", 1.0, 1.0, "keep", "trusted"),
    ("b", "c", "b", 0.4, 0.1, "drop", "off-topic"),
    (None, "c", None, 0.7, None, "review", "no label"),
)


def test_the_answer_comes_first_and_names_no_path(run):
    words, _ = read(run)
    result = distlnl.inspect(run).result
    assert f"An estimated {result.wrong_share:.1%} of the labels are wrong" in words[:150]
    assert f"Test accuracy {result.scores['test'].accuracy:.1%}" in words
    for verdict, count in result.verdicts.items():
        assert f"{count} {verdict}" in words
    assert str(run.parent) not in (run / "report.html").read_text()


def test_each_row_has_its_own_picture_and_its_neighbours(run):
    _, data = read(run)
    rows = by_key(distlnl.labels(run))
    assert {key for key in rows if rows[key]["verdict"] != "keep"} <= {
        item["key"] for item in data["items"]
    }
    for item in data["items"]:
        assert {name: item[name] for name in rows[item["key"]]} == rows[item["key"]]
        assert len(item["neighbours"]) >= 2
        for each in (item, *item["neighbours"]):
            pixels = decode(base64.b64decode(data["pictures"][str(each["row"])].partition(",")[2]))
            assert np.abs(pixels.mean((0, 1))[::-1] - COLOURS[truth_of(each)]).max() < 30


def test_the_queue_ranks_by_doubt_in_the_final_label():
    assert queue.queue(MIXED).tolist() == [1, 3, 6, 2, 0]


def test_examples_cover_small_classes_before_repeating_large_ones():
    rows = [("big", "x", "x", 0.9, 0.0, "relabel", "")] * 3000
    table = table_of(*rows, ("tiny", "x", "x", 0.9, 0.0, "relabel", ""))
    shown = queue.shown(table, queue.queue(table))
    assert 3000 in shown[:10]
    assert len(set(shown)) == len(shown) <= 1500


def test_class_sums():
    rows = classes.class_rows(MIXED, ("c", "a", "b"), {"a": 0.5, "b": 1.0})
    assert [(r.name, r.before, r.after) for r in rows] == [("a", 3, 3), ("b", 3, 2), ("c", 0, 0)]
    assert [(b.name, b.accuracy) for b in classes.bands(rows)] == [("Head", 0.5), ("Tail", 1.0)]
    found = classes.confusion(MIXED, ("a", "b", "c"))
    assert found.counts == [[1, 2, 0], [1, 1, 0], [0, 0, 0]]
    assert found.pairs == [classes.Pair("a", "b", 2, 2 / 3), classes.Pair("b", "a", 1, 0.5)]


def test_a_matrix_of_many_classes_keeps_the_most_confused():
    found = classes.confusion(MIXED, (*map(str, range(100)), "b", "a", "c"))
    assert (found.names, found.counts) == (["a", "b"], [[1, 2], [1, 1]])


@pytest.mark.parametrize("values", [[1.0], [0.0, 0.0], [0.31, 0.97], [2500.0, float("nan"), 3.0]])
def test_a_chart_holds_its_points(values):
    drawn = charts.chart("", {"a": list(enumerate(values, 1))}, shares=False)
    assert len(drawn.y_ticks) >= 2
    assert all(0 <= at <= 1 for point in drawn.lines["a"] for at in point)


def test_rows_give_way_when_their_pictures_do_not_fit(run, monkeypatch):
    everything = read(run)[1]
    room = sum(map(len, everything["pictures"].values())) // 2
    monkeypatch.setattr(gallery, "PICTURE_BYTES", room)
    monkeypatch.setattr(gallery, "_STEP", 2)
    data = read(run)[1]
    assert 0 < len(data["items"]) < len(everything["items"])
    assert sum(map(len, data["pictures"].values())) <= room
    assert all(str(item["row"]) in data["pictures"] for item in data["items"])


@pytest.mark.parametrize("method", ["ce", "pencil", "joint", "selcl", "dldl"])
def test_every_method_has_a_report_with_curves(noisy, tmp_path, method):
    distlnl.train(noisy, tmp_path, overrides={**FROZEN, "method": method, "epochs": 3})
    words, data = read(tmp_path)
    assert "Loss" in words
    assert "<polyline" in (tmp_path / "report.html").read_text()
    assert data["items"]


def test_plain_training_is_shown_and_remembered(run, noisy, tmp_path):
    ours = shutil.copytree(run, tmp_path / "ours")
    settings = {**FROZEN, "method": "ce", "epochs": 1}
    plain = distlnl.train(noisy, tmp_path / "plain", overrides=settings)
    expected = f"With plain training {plain.scores['test'].accuracy:.1%}"
    assert "With plain training" not in read(ours)[0]
    assert expected in read(ours, plain=plain.run)[0]
    assert expected in read(ours)[0]
    with pytest.raises(distlnl.RunError, match="method=ce"):
        distlnl.report(ours, plain=run)
    distlnl.train(noisy, tmp_path / "other", overrides={**settings, "noise.rate": 0.5})
    with pytest.raises(distlnl.RunError, match="cannot be compared"):
        distlnl.report(ours, plain=tmp_path / "other")


def test_copies_bad_files_and_a_dataset_that_has_gone(tmp_path):
    source = colour_folders(tmp_path / "source", test=0)
    shutil.copy(source / "train/red/red-0.png", source / "train/red/red-copy.png")
    shutil.copy(source / "train/blue/blue-0.png", source / "train/blue-unlabelled.png")
    (source / "train/red/red-bad.png").write_bytes(b"no picture")
    distlnl.pack(source, tmp_path / "data")
    distlnl.train(tmp_path / "data", tmp_path / "run", overrides=FROZEN)
    data = read(tmp_path / "run")[1]
    items = {Path(item["key"]).name: item for item in data["items"]}
    assert Path(items["red-copy.png"]["original"]["key"]).name == "red-0.png"
    assert items["red-bad.png"]["verdict"] == "drop"
    assert str(items["red-bad.png"]["row"]) not in data["pictures"]

    shutil.rmtree(tmp_path / "data")
    words, without = read(tmp_path / "run")
    assert "the dataset has moved" in words
    assert (without["pictures"], without["items"]) == (None, data["items"])


def test_another_task_has_scores_and_no_review(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        picture(tmp_path / f"images/{number}.png", (10 * number,) * 3, rng)
    file = write_csv(tmp_path / "l.csv", ["file", "label"], [[f"{n}.png", n] for n in range(20)])
    for split in ("train", "test"):
        distlnl.pack(
            tmp_path / "images", tmp_path / "data", labels=file, task="numeric", split=split
        )
    result = distlnl.train(tmp_path / "data", tmp_path / "run", overrides={**SMALL, "epochs": 2})
    words, data = read(tmp_path / "run")
    name, value = result.scores["test"].headline
    assert f"Test {name} {value:.4g}" in words
    assert data is None


def test_a_sweep(tmp_path):
    settings = {"optim.lr": 0.0123456, "task.axes": ["<i>"]}
    one = Trial("<b>one</b>", settings, "finished", 0.75, [(1, 0.5), (2, 0.75)], 0.7)
    two = Trial("two", {}, "failed")
    summary = Summary(sweep="", method="pencil", ranked_by="val", metric="accuracy", trials=[])
    Sweep(Location.of(tmp_path)).write(replace(summary, trials=[one, two]))
    words, _ = read(tmp_path)
    assert "The best of 2 trials scores 75.00%" in words
    assert "<b>one</b> finished 75.00% 70.0% 0.01235" in words
    assert "two failed" in words
    Sweep(Location.of(tmp_path)).write(replace(summary, trials=[two]))
    assert "No trial has finished" in read(tmp_path)[0]


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(distlnl.RunError, match="is not a run"):
        distlnl.report(tmp_path)
