import gzip
import io
import json
import random
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from intake import Row, labels, notes, picture, rows, shard, tar, write

from distlnl.data.pack import pack
from distlnl.errors import DataError
from distlnl.storage import Location


def expected(numbers):
    return [Row(f"{n:03d}", str(n % 2), picture(n)) for n in numbers]


def pack_tar(folder, members, **options):
    return pack(write(folder / "in", {"a.tar": tar(members)}), folder / "out", **options)


def special(name, kind, target=""):
    header = tarfile.TarInfo(name)
    header.type, header.linkname = kind, target
    return header, b""


def test_tars_are_indexed_where_they_lie_without_reading_images(tmp_path, monkeypatch):
    image = picture(0, size=(200, 200))
    source = write(tmp_path / "in", {"a.tar": tar([("0.jpg", image), ("0.cls", "1")])})
    read = []

    class Counted(io.FileIO):
        def read(self, size=-1):
            read.append(super().read(size))
            return read[-1]

    monkeypatch.setattr(Location, "reader", lambda place: Counted(place.uri))
    monkeypatch.setattr(Location, "read_range", pytest.fail)
    dataset = pack(source, tmp_path / "out")
    assert read and not any(image[:100] in piece or image[9000:9100] in piece for piece in read)
    assert rows(dataset) == [Row("0", "1", image)]
    assert not list((tmp_path / "out").rglob("*.tar"))


def test_verify_finds_bad_images_and_adds_checksums(tmp_path):
    members = [("0.jpg", picture(0)), ("0.cls", "0"), ("1.jpg", "<html>"), ("1.cls", "1")]
    dataset = pack_tar(tmp_path, members, verify=True)
    assert rows(dataset) == [
        Row("0", "0", picture(0)),
        Row("1", "1", b"", "the file is not an image"),
    ]
    assert dataset.split("train").read(["checksum"])["checksum"][0].as_py() > 0


def test_a_tar_sorted_by_class_is_marked_as_such_or_shuffled_by_copy(tmp_path):
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    source = write(tmp_path / "in", {"a.tar": shard(order)})
    indexed, copied = pack(source, tmp_path / "a"), pack(source, tmp_path / "b", copy=True)
    assert rows(indexed) == rows(copied) == expected(order)
    assert [d.manifest.parts[0].shuffled for d in (indexed, copied)] == [False, True]
    assert set(copied.split("train").read(["label"], range(10))["label"].to_pylist()) == {0, 1}


def test_an_untidy_tar_loses_no_sample_and_nothing_leaves_it(tmp_path):
    members = [
        special("./d", tarfile.DIRTYPE),
        ("./d/a.2.cls", "2\n"),
        ("README", "hello"),
        ("./d/a.1.JPEG", picture(1)),
        ("./d/._a.1.JPEG", "resource fork"),
        ("./d/a.2.png", picture(2, "PNG")),
        ("./d/a.1.cls", "10"),
        ("./d/a.1.pkl", b"cos\nabort\n(tR."),
        special("link.jpg", tarfile.SYMTYPE, "../secret.jpg"),
        ("../up.jpg", picture(3)),
        ("lost.cls", "2"),
    ]
    dataset = pack_tar(tmp_path, members, copy=True)
    assert rows(dataset) == [
        Row("d/a.1", "10", picture(1)),
        Row("d/a.2", "2", picture(2, "PNG")),
        Row("../up", None, picture(3)),
        Row("lost", "2", b"", "the tar has no image for it"),
    ]
    assert dataset.manifest.classes == ("2", "10")
    assert notes(dataset) == {
        "skipped: hidden": ("a.tar/d/._a.1.JPEG",),
        "skipped: not a plain file": ("a.tar/link.jpg",),
        "skipped: not an image": ("a.tar/README",),
    }
    assert not list(tmp_path.rglob("up*"))


def test_webdataset_fields_with_dots_belong_to_their_sample(tmp_path):
    members = [("a.rgb.jpg", picture(0)), ("a.cls", "1"), ("b.jpg", picture(1)), ("b.cls", "0")]
    dataset = pack_tar(tmp_path, [*members, ("b.mask.png", picture(2, "PNG"))])
    assert labels(dataset) == [("a.rgb", "1"), ("b", "0")]
    assert notes(dataset) == {"skipped: a sample's second image": ("a.tar/b.mask.png",)}


def test_one_key_in_two_shards_or_twice_in_one_gives_two_rows(tmp_path):
    again = tar([("001.jpg", picture(7)), ("001.cls", "7")])
    source = write(tmp_path / "in", {"a.tar": shard([0, 1]), "b.tar": shard([1]) + again})
    assert rows(pack(source, tmp_path / "out")) == [
        Row("000", "0", picture(0)),
        Row("a.tar/001", "1", picture(1)),
        Row("b.tar/001", "1", picture(1)),
        Row("b.tar/001#2", "7", picture(7)),
    ]


def test_a_shard_cut_or_damaged_anywhere_is_an_error(tmp_path):
    whole = shard(range(3))
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    header = whole.index(b"001.jpg")
    damaged = [whole[:header] + junk + whole[header + len(junk) :] for junk in (b"x", bytes(512))]
    for content in [whole[:cut] for cut in range(0, end + 1, 256)] + damaged:
        with pytest.raises(DataError, match=r"a\.tar is cut short or damaged"):
            pack(write(tmp_path / "in", {"a.tar": content}), tmp_path / "out")


def test_gzipped_shards_are_copied(tmp_path):
    packed = gzip.compress(shard(range(4)))
    assert rows(pack(write(tmp_path / "a", {"a.tgz": packed}), tmp_path / "out")) == expected(
        range(4)
    )
    assert [path.name for path in (tmp_path / "out").iterdir() if path.name[0] == "."] == []
    with pytest.raises(DataError, match="cut short"):
        pack(write(tmp_path / "b", {"a.tgz": packed[:-50]}), tmp_path / "other")


def test_an_archive_of_class_folders_reads_like_the_folders(tmp_path):
    names = ["pets/train/cat/1.jpg", "pets/train/dog/1.jpg", "pets/test/dog/2.jpg"]
    dataset = pack_tar(tmp_path, [(name, picture(0)) for name in names])
    assert labels(dataset) == [("pets/train/cat/1", "cat"), ("pets/train/dog/1", "dog")]
    assert labels(dataset, "test") == [("pets/test/dog/2", "dog")]


@pytest.mark.parametrize("suffix", ["", ".jpg"])
def test_a_label_file_relabels_the_split_that_it_is_for(tmp_path, suffix):
    other = tar([("000.jpg", picture(9))])
    source = write(tmp_path / "in", {"train-0.tar": shard(range(3)), "val-0.tar": other})
    write(tmp_path, {"l.csv": f"file,label\n002{suffix},x\n000{suffix},y\n"})
    assert rows(pack(source, tmp_path / "out", labels=tmp_path / "l.csv")) == [
        Row(f"002{suffix}", "x", picture(2)),
        Row(f"000{suffix}", "y", picture(0)),
    ]


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("s-{00..01}.tar", [0, 1]),
        ("s-{00,02}.tar|2", [0, 2]),
        ("**/*2.tar", [2]),
        ("s-01.tar", [1]),
    ],
)
def test_patterns_choose_shards(tmp_path, pattern, numbers):
    write(tmp_path / "in", {f"s-{n:02d}.tar": shard([n]) for n in range(3)})
    assert rows(pack(f"{tmp_path}/in/{pattern}", tmp_path / "out")) == expected(numbers)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("s-{00..01}.tar", r"s-01\.tar does not exist"),
        ("s-00.tar|5", "hold 1 samples where 5 are stated"),
        ("*.tgz", "No file matches"),
        ("s-{00.tar", "braces do not pair up"),
    ],
)
def test_a_pattern_that_promises_more_is_an_error(tmp_path, pattern, message):
    write(tmp_path / "in", {"s-00.tar": shard([0])})
    with pytest.raises(DataError, match=message):
        pack(f"{tmp_path}/in/{pattern}", tmp_path / "out")


STEMS = st.sampled_from(["a", "a.1", "a.2", "d.x/a", "1,2", "é 衣", "__x__/a", "n" * 200])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(STEMS, min_size=1, unique=True), st.integers(0, 99), st.booleans())
def test_rows_in_are_rows_out_in_any_member_order(tmp_path_factory, stems, seed, copy):
    wanted = [Row(stem, f"c{n}", picture(n)) for n, stem in enumerate(stems)]
    members = [(f"{row.key}.jpg", row.image) for row in wanted]
    members += [(f"{row.key}.json", json.dumps({"label": row.label})) for row in wanted]
    random.Random(seed).shuffle(members)
    dataset = pack_tar(tmp_path_factory.mktemp("tar"), members, copy=copy)
    assert sorted(rows(dataset)) == sorted(wanted)


def test_an_archive_named_for_a_split_holds_class_folders(tmp_path):
    archive = tar([("cat/1.jpg", picture(0)), ("dog/1.jpg", picture(1))])
    dataset = pack(
        write(tmp_path / "in", {"train.tar": archive, "val.tar": archive}), tmp_path / "o"
    )
    assert labels(dataset) == labels(dataset, "val") == [("cat/1", "cat"), ("dog/1", "dog")]
