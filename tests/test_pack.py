import csv
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import unicodedata

import pyarrow.fs as pafs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from intake import Row, labels, notes, picture, pictures, rows, shard, write

from distlnl import storage
from distlnl.data import decode, parts
from distlnl.data.index import Dataset
from distlnl.data.pack import pack
from distlnl.data.sources import fingerprint, list_images
from distlnl.data.summary import summarise
from distlnl.errors import DataError

PETS = pictures(f"{name}/{n}.jpg" for name in ("cat", "dog") for n in range(6))


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(parts, "SHARD_SAMPLES", 4)


def pack_listed(folder, files, text, **options):
    write(folder / "in", files)
    write(folder, {"labels.csv": "file,label\n" + text})
    return pack(folder / "in", folder / "out", labels=folder / "labels.csv", **options)


def test_class_folders_become_shuffled_shards_that_stock_webdataset_reads(tmp_path, small_shards):
    import webdataset

    dataset = pack(write(tmp_path / "in", PETS), tmp_path / "out")
    assert rows(dataset) == [Row(key, key[:3], image) for key, image in PETS.items()]
    urls = [place.uri for place, _ in dataset.split("train").shards()]
    samples = list(webdataset.WebDataset(urls, shardshuffle=False))
    keys = [json.loads(sample["json"])["key"] for sample in samples]
    assert len(urls) == 3 and keys != sorted(keys) == list(PETS)
    assert [(int(s["__key__"]), s["jpg"], int(s["cls"])) for s in samples] == [
        (row, PETS[key], key[:3] == "dog") for row, key in enumerate(keys)
    ]


def test_split_folders_share_one_class_map(tmp_path):
    names = ["train/b/1.jpg", "train/c/deep/2.jpg", "Valid/c/1.jpg", "test/a/1.jpg", "x/y/1.jpg"]
    dataset = pack(write(tmp_path / "in", pictures(names)), tmp_path / "out")
    assert dataset.manifest.classes == ("a", "b", "c")
    assert labels(dataset) == [(names[0], "b"), (names[1], "c")]
    assert (labels(dataset, "val"), labels(dataset, "test")) == (
        [(names[2], "c")],
        [(names[3], "a")],
    )
    assert notes(dataset) == {"skipped: outside the split folders": ("x/y/1.jpg",)}
    assert pack(tmp_path / "in", tmp_path / "one", split="test").splits == ["test"]
    with pytest.raises(DataError, match="no 'extra'"):
        pack(tmp_path / "in", tmp_path / "none", split="extra")


def test_train_may_be_a_class_and_doubt_is_an_error(tmp_path):
    vehicles = write(tmp_path / "a", pictures(["bus/1.jpg", "train/1.jpg"]))
    assert pack(vehicles, tmp_path / "out").manifest.classes == ("bus", "train")
    with pytest.raises(DataError, match="train/ could be a split"):
        pack(write(tmp_path / "b", pictures(["bus/1.jpg", "train/x/1.jpg"])), tmp_path / "other")


def test_content_decides_what_is_an_image_and_the_rest_is_named(tmp_path):
    good = {"a/no_suffix": picture(1), "a/png.jpg": picture(2, "PNG"), "loose.jpg": picture(3)}
    bad = {"a/cut.jpg": picture(0)[:-40], "a/empty.jpg": b"", "a/page.jpg": b"<html>"}
    source = write(tmp_path / "in", {**good, **bad, "a/._png.jpg": b"x", "a/notes.md": "hello"})
    os.mkfifo(source / "a/pipe")
    dataset = pack(source, tmp_path / "out")
    assert {row.key: row.image for row in rows(dataset)} == good | dict.fromkeys(bad, b"")
    summary = summarise(dataset)
    assert summary.warnings() == [
        "train: 1 dropped: the file is empty ('a/empty.jpg')",
        "train: 1 dropped: the file is not an image ('a/page.jpg')",
        "train: 1 dropped: the image is cut short or damaged ('a/cut.jpg')",
        "train: 1 without a label ('loose.jpg')",
        "1 skipped: hidden ('a/._png.jpg')",
        "2 skipped: not an image ('a/notes.md', 'a/pipe')",
    ]
    assert json.loads(json.dumps(dataclasses.asdict(summary)))["splits"][0]["class_counts"] == [2]


def test_a_file_over_the_limit_is_never_read(tmp_path):
    source = write(tmp_path / "in", PETS)
    os.truncate(source / "cat/0.jpg", decode.MAX_BYTES + 1)
    assert rows(pack(source, tmp_path / "out"))[0].problem == "the file is larger than 256 MiB"


def test_links_are_followed_under_their_own_names(tmp_path):
    write(tmp_path / "store", PETS)
    source = write(tmp_path / "in", {"b/1.jpg": picture(50)})
    (source / "a").symlink_to(tmp_path / "store/cat")
    (source / "b/2.jpg").symlink_to(tmp_path / "store/dog/0.jpg")
    (source / "b/3.jpg").symlink_to(tmp_path / "gone.jpg")
    (source / "b/loop").symlink_to(source)
    dataset = pack(source, tmp_path / "out")
    found = {row.key: row.image for row in rows(dataset)}
    assert (len(found), found["a/5.jpg"], found["b/2.jpg"]) == (
        8,
        PETS["cat/5.jpg"],
        PETS["dog/0.jpg"],
    )
    assert sorted(notes(dataset).values()) == [("b/3.jpg",), ("b/loop/",)]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_keeps_its_row(tmp_path):
    source = write(tmp_path / "in", {os.fsdecode(b"a/caf\xe9.jpg"): picture(0)})
    assert rows(pack(source, tmp_path / "out")) == [Row("a/caf\\xe9.jpg", "a", picture(0))]


def test_rules_for_repeated_missing_unlisted_and_unlabelled_files(tmp_path):
    files = pictures(["a.jpg", "b.jpg", "c.jpg", ".d.jpg", "unlisted.jpg"])
    write(tmp_path, {"near.jpg": picture(9)})
    text = "b.jpg,x\na.jpg,x\n./a.jpg,y\nb.jpg,x\ngone.jpg,y\nc.jpg,\n.d.jpg,X\n../near.jpg,x\n"
    dataset = pack_listed(tmp_path, files, text)
    assert rows(dataset) == [
        Row("b.jpg", "x", files["b.jpg"]),
        Row("a.jpg", None, files["a.jpg"]),
        Row("gone.jpg", "y", b"", "the file is missing"),
        Row("c.jpg", None, files["c.jpg"]),
        Row(".d.jpg", "X", files[".d.jpg"]),
        Row("../near.jpg", "x", b"", "its path leads out of the source folder"),
    ]
    assert notes(dataset) == {
        "listed twice, kept once": ("b.jpg",),
        "listed with different labels, kept without one": ("a.jpg",),
        "skipped: not in the label file": ("unlisted.jpg",),
    }
    assert summarise(dataset).similar_classes == (("X", "x"),)


@pytest.mark.parametrize(
    "cell", ["d\\é.jpg", "./d/é.jpg", "in/d/é.jpg", "d/é", "é.jpg", "é", "{}/d/é.jpg"]
)
def test_a_label_file_may_name_files_in_any_one_way(tmp_path, cell):
    files = pictures([unicodedata.normalize("NFD", "d/é.jpg"), "d/other.jpg"])
    cell = cell.format(tmp_path / "in")
    dataset = pack_listed(tmp_path, files, f"{cell},x\n")
    assert rows(dataset) == [Row(cell.replace("\\", "/"), "x", picture(0))]


def test_a_listed_file_never_gets_a_namesakes_picture(tmp_path):
    files = pictures(["1.jpg", "a/2.jpg", "b/2.jpg", "b/3.jpg"])
    assert rows(pack_listed(tmp_path / "x", files, "1.jpg,x\n3.jpg,y\n"))[1].image == b""
    with pytest.raises(DataError, match=r"could be 'a/2\.jpg' or 'b/2\.jpg'"):
        pack_listed(tmp_path / "y", files, "2.jpg,x\n")
    with pytest.raises(DataError, match="none of its 1 files"):
        pack_listed(tmp_path / "z", files, "test/1.jpg,x\n")


@pytest.mark.parametrize("content", [None, b"<html>"])
def test_too_many_unusable_images_stop_the_pack(tmp_path, content):
    bad = [f"bad{n}.jpg" for n in range(11)]
    files = PETS | (dict.fromkeys(bad, content) if content else {})
    text = "".join(f"{name},x\n" for name in [*PETS, *bad])
    with pytest.raises(DataError, match=r"11 of 23 images are unusable.*'bad0\.jpg'"):
        pack_listed(tmp_path, files, text)
    assert not Dataset.lies_at(tmp_path / "out")
    assert summarise(pack_listed(tmp_path, files, text, max_unusable=0.5)).splits[0].usable == 12


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "does not exist"),
        ({"a/b.txt": "x"}, "holds no images"),
        (pictures(["1.jpg"]), "--labels"),
    ],
)
def test_sources_with_nothing_to_learn_from_are_refused(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        pack(write(tmp_path / "in", files), tmp_path / "out")


def test_packing_again_does_nothing_and_more_sources_add_parts(tmp_path):
    source = write(tmp_path / "in", PETS)
    out = source / "packed"
    first = pack(source, out)
    assert pack(source, out, map_tasks=pytest.fail) == first
    write(source, {"README": "A file that is no sample."})
    assert pack(source, out, map_tasks=pytest.fail) == first

    more = write(tmp_path / "more", pictures(["ant/1.jpg", "dog/9.jpg"]))
    dataset = pack(more, out)
    assert dataset.manifest.classes == ("cat", "dog", "ant")
    assert labels(dataset) == [*labels(first), ("ant/1.jpg", "ant"), ("dog/9.jpg", "dog")]
    assert pack(more, out, split="val").splits == ["train", "val"]
    write(more, {"ant/1.jpg": picture(7, "PNG")})
    with pytest.raises(DataError, match=r"already has 2 of the keys.*'ant/1\.jpg'"):
        pack(more, out)


def test_the_image_digest_and_order_ignore_labels_and_place(tmp_path):
    def packed(name, files, label):
        text = "".join(f"{key},{label(key)}\n" for key in files)
        return pack_listed(tmp_path / name, files, text).split("train")

    one, two = packed("1", PETS, lambda key: key[:3]), packed("2", PETS, lambda key: key[4])
    other = packed("3", PETS | {"cat/0.jpg": picture(99)}, lambda key: key[:3])
    assert one.read(["key"]) == two.read(["key"])
    assert one.images_digest == two.images_digest != other.images_digest
    assert one.labels_digest == other.labels_digest != two.labels_digest


KILLED = """
import os, signal, sys
from distlnl.data import decode, pack, parts
assert "torch" not in sys.modules
parts.SHARD_SAMPLES, check, seen = 4, decode.check, []
def check_then_die(image):
    seen.append(image)
    if len(seen) == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    return check(image)
decode.check = check_then_die
pack.pack(sys.argv[1], sys.argv[2], map_tasks=map)
"""


def test_a_killed_pack_resumes_to_the_same_bytes(tmp_path, small_shards, monkeypatch):
    source, out, whole = write(tmp_path / "in", PETS), tmp_path / "out", tmp_path / "whole"
    assert subprocess.run([sys.executable, "-c", KILLED, source, out]).returncode == -9
    assert not Dataset.lies_at(out)
    pack(source, whole)

    def elsewhere(function, tasks):
        return map(*pickle.loads(pickle.dumps((function, tasks))))

    checked, check = [], decode.check
    monkeypatch.setattr(decode, "check", lambda image: checked.append(image) or check(image))
    pack(source, out, map_tasks=elsewhere)
    assert len(checked) == 8

    def content(root):
        return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    assert content(out) == content(whole)


def test_sources_and_datasets_may_lie_in_a_bucket(tmp_path, monkeypatch):
    bucket = pafs.SubTreeFileSystem(str(tmp_path), pafs.LocalFileSystem())
    write_file = storage.Location.write

    def write_object(place, content):
        (tmp_path / place.parent.uri.removeprefix("s3://")).mkdir(parents=True, exist_ok=True)
        write_file(place, content)

    monkeypatch.setattr(storage, "_filesystem", lambda *_: bucket)
    monkeypatch.setattr(storage.Location, "write", write_object)
    monkeypatch.setenv("DISTLNL_CACHE", str(tmp_path / "cache"))
    write(tmp_path / "b/in", PETS)
    write(tmp_path / "b/tars", {"0.tar": shard(range(3)), "1.tar": shard(range(3, 5))})
    assert [row.image for row in rows(pack("s3://b/in", "s3://b/out"))] == list(PETS.values())
    indexed = pack("s3://b/tars/{0..1}.tar", tmp_path / "indexed")
    assert [row.image for row in rows(indexed)] == [picture(n) for n in range(5)]


def test_the_summary_counts_each_class_and_split(tmp_path):
    files = {f"train/{k}": v for k, v in PETS.items() if k < "dog/2"} | {
        "test/dog/1.jpg": picture(0)
    }
    lines = summarise(pack(write(tmp_path / "in", files), tmp_path / "out")).lines()
    assert lines[1] == "train: 8 rows, 0.0 MB in 1 shard, median longer side 12 px, imbalance 3.0:1"
    assert lines[4:] == ["class  train  test", "cat        6     0", "dog        2     1"]


def test_the_fingerprint_follows_names_labels_and_content(tmp_path):
    source = write(tmp_path / "in", PETS)
    seen = {fingerprint(source)}
    write(source, {".DS_Store": "x"})
    assert fingerprint(source) in seen
    (source / "cat/0.jpg").rename(source / "dog/9.jpg")
    seen.add(fingerprint(source))
    os.utime(source / "dog/9.jpg", (1, 1))
    assert len(seen | {fingerprint(source)}) == 3


def test_list_images_takes_a_file_or_a_folder_of_any_shape(tmp_path):
    write(tmp_path, {**pictures(["b.jpg", "a/deep/c", "._b.jpg"]), "empty/notes.txt": "x"})
    assert list_images(tmp_path) == [(key, tmp_path / key) for key in ("a/deep/c", "b.jpg")]
    assert list_images(tmp_path / "b.jpg") == [("b.jpg", tmp_path / "b.jpg")]
    with pytest.raises(DataError, match="holds no images"):
        list_images(tmp_path / "empty")


AWKWARD = [
    "a.1.jpg",
    "a.2.jpg",
    "a.jpg",
    "a",
    " a.jpg",
    "1,2.jpg",
    "é 衣.JPEG",
    "'=x.jpg",
    "n" * 200,
]
NAME = st.text(st.sampled_from(".,;'\"\\ \n=-*{}[]aAé衣0"), min_size=1, max_size=8)
FILES = st.dictionaries(
    (st.sampled_from(AWKWARD) | NAME).filter(lambda name: name.strip() and name[0] != "."),
    st.sampled_from(["cat", "007", "a, b", "é"]),
    min_size=1,
    max_size=8,
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(FILES, st.booleans())
def test_rows_in_are_rows_out_for_any_names(tmp_path_factory, files, listed):
    folder = tmp_path_factory.mktemp("names")
    expected = [
        Row(name if listed else f"{label}/{name}", label, picture(seed))
        for seed, (name, label) in enumerate(files.items())
    ]
    source = write(folder / "in", {row.key: row.image for row in expected})
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("file", "label"), *files.items()])
    dataset = pack(source, folder / "out", labels=folder / "labels.csv" if listed else None)
    assert rows(dataset) == (expected if listed else sorted(expected))
