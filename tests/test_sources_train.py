"""Every layout and the awkward cases, from the source to a trained run's label table."""

import pytest
from intake import picture, pictures, shard, tar, write
from ranks import on_ranks
from test_sources import LAYOUTS

import distlnl
from distlnl.cluster.ranks import InProcess
from distlnl.data.sources import read_label_file
from distlnl.engine.link import Link

QUICK = ["method=ce", "model.name=small", "epochs=1", "data.image_size=16"]


def trained_labels(folder, files):
    """The keys and given labels of a run on these files, by way of its own CSV."""
    distlnl.train(write(folder / "in", files), out=folder / "run", overrides=QUICK)
    distlnl.labels(folder / "run", out=folder / "labels.csv")
    table = read_label_file(folder / "labels.csv", "key", "given")
    return [(row["key"], row["label"]) for row in table.to_pylist()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_trains_with_no_other_step(tmp_path, layout):
    files, splits = LAYOUTS[layout]
    assert trained_labels(tmp_path, files) == splits["train"]


def test_awkward_names_come_back_as_they_went_in(tmp_path):
    names = [
        "+1/a.1.jpg",
        "+1/a.2.jpg",
        "+1/a\\b.jpg",
        "'=x/1,2.jpg",
        "'=x/é 衣.jpg ",
        "@/" + "n" * 200,
    ]
    expected = [(name, name.partition("/")[0]) for name in sorted(names)]
    assert trained_labels(tmp_path, pictures(names)) == expected


def test_unusable_files_become_drop_rows_with_a_reason(tmp_path):
    files = pictures(["a/1.jpg", "b/1.jpg"]) | {"a/2.jpg": b"", "b/2.jpg": picture(0)[:-40]}
    trained_labels(tmp_path, files)
    verdicts, reasons = (
        read_label_file(tmp_path / "labels.csv", "key", column)["label"].to_pylist()[1::2]
        for column in ("verdict", "reason")
    )
    assert verdicts == ["drop", "drop"]
    assert "empty" in reasons[0] and "cut short" in reasons[1]


def test_an_unread_tar_may_hold_a_bad_image_or_lack_one(tmp_path):
    bad = tar([("x.jpg", "<html>"), ("x.cls", "0"), ("y.cls", "1")])
    found = trained_labels(tmp_path, {"a.tar": shard(range(4)), "b.tar": bad})
    assert found == [(f"{n:03d}", str(n % 2)) for n in range(4)] + [("x", "0"), ("y", "1")]
    verdicts = read_label_file(tmp_path / "labels.csv", "key", "verdict")["label"].to_pylist()
    assert [verdict == "drop" for verdict in verdicts] == [False] * 4 + [True] * 2


def as_rank(group, function, *arguments):
    return function(group, Link(), *arguments)


def test_seven_rows_in_one_shard_on_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(InProcess, "run", lambda _, *work: on_ranks(2, as_rank, *work)[0])
    found = trained_labels(tmp_path, {"a.tar": shard(range(7))})
    assert found == [(f"{n:03d}", str(n % 2)) for n in range(7)]
