"""Each known layout, as a small made-up copy with the traps of the real one."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from intake import labels, notes, picture, pictures, rows, shard, tar, write

from distlnl.data.decode import decode
from distlnl.data.pack import pack
from distlnl.errors import DataError

CLOTHES = [f"images/{n}/07/111,22{n}.jpg" for n in range(7)]


def lines(*items):
    return "".join(f"{item}\n" for item in items)


def parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def clothing1m(lists="", images="images/"):
    return {
        **pictures(name.replace("images/", images) for name in CLOTHES),
        f"{lists}noisy_label_kv.txt": lines(*(f"{n} {i % 2}" for i, n in enumerate(CLOTHES[:6]))),
        f"{lists}clean_label_kv.txt": lines(*(f"{name} 13" for name in CLOTHES[3:])),
        f"{lists}noisy_train_key_list.txt": lines(*CLOTHES[:4]),
        f"{lists}clean_train_key_list.txt": lines(*CLOTHES[3:5]),
        f"{lists}clean_val_key_list.txt": lines(CLOTHES[5]),
        f"{lists}clean_test.txt": lines(f"{CLOTHES[6]} 4"),
    }


def webvision():
    google = {"google/q0001/a.jpg": 0, "google/q0002/b.jpg": 49, "google/q0002/c.jpg": 50}
    return {
        **pictures(
            [*google, "flickr/q0001/d.jpg", "val_images_256/v1.jpg", "val_images_256/v2.jpg"]
        ),
        "info/synsets.txt": lines(*(f"n{n:03d} crane, bird" for n in range(51))),
        "info/train_filelist_google.txt": lines(*(f"{k} {v}" for k, v in google.items())),
        "info/train_filelist_flickr.txt": lines("flickr/q0001/d.jpg 0"),
        "info/val_filelist.txt": lines("v1.jpg 49", "v2.jpg 50"),
    }


def food101n():
    names = ["ramen/a.jpg", "ramen/b.jpg", "pho/c.jpg"]
    header = "class_name/key\tverification_label"
    return {
        **pictures(f"images/{name}" for name in names),
        "meta/classes.txt": lines("class_name", "pho", "ramen"),
        "meta/imagelist.tsv": lines("class_name/key", *names),
        "meta/verified_train.tsv": lines(
            header, "ramen/a.jpg\t1", "ramen/b.jpg\t0", "pho/z.jpg\t1"
        ),
        "meta/verified_val.tsv": lines(header, "pho/c.jpg\t1"),
    }


def animal10n():
    return pictures(["training/0_img_1.jpg", "training/9_img_2.jpg", "testing/1_img_1.jpg"])


def cub():
    names = ["001.Auk/A_1.jpg", "002.Jay/J_1.jpg", "002.Jay/J_2.jpg"]
    return {
        **pictures(f"images/{name}" for name in names),
        "images.txt": lines(*(f"{n} {name}" for n, name in enumerate(names, start=1))),
        "classes.txt": lines("1 001.Auk", "2 002.Jay"),
        "image_class_labels.txt": lines("3 2", "1 1", "2 2"),
        "train_test_split.txt": lines("2 0", "1 1", "3 1"),
    }


PLANES = np.random.default_rng(0).integers(0, 256, (6, 3072), np.uint8)


def cifar10():
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    batches = {
        name: {b"data": PLANES[n : n + 1], b"labels": [n % 2], b"filenames": [b"%d.png" % n]}
        for n, name in enumerate(names)
    }
    batches["batches.meta"] = {"label_names": ["plane", "car"]}
    return {
        f"cifar-10-batches-py/{name}": pickle.dumps(batch, protocol=2 + n % 4)
        for n, (name, batch) in enumerate(batches.items())
    }


def cifar100():
    names = {"fine_label_names": ["oak", "pine", "bee"], "coarse_label_names": ["tree", "insect"]}
    batch = {"data": PLANES[:2], "fine_labels": [1, 2], "coarse_labels": [0, 1]}
    batch = pickle.dumps(batch | {"filenames": ["a.png", "b.png"]})
    return {"meta": pickle.dumps(names), "train": batch, "test": batch}


def human_labels(path, **columns):
    arrays = {name: np.array(values, np.int64) for name, values in columns.items()}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(arrays, protocol=2))
    return path


def img2dataset():
    members = [
        member
        for n, label in ((0, "hat"), (2, "shoe"))
        for member in (
            (f"00000000{n}.jpg", picture(n)),
            (f"00000000{n}.json", json.dumps({"url": "", "label": label, "size": n})),
            (f"00000000{n}.txt", "a caption"),
        )
    ]
    status = ["success", "failed_to_download", "success"]
    table = pa.table({"key": [f"00000000{n}" for n in range(3)], "status": status})
    return {"00000.tar": tar(members), "00000.parquet": parquet(table), "00000_stats.json": "{}"}


def timm(samples=3):
    real = [("0.jpg", picture(0)), ("0.cls", "0"), ("0.json", '{"real": 1}')]
    real += [("1.jpg", picture(1)), ("1.cls", "0"), ("1.json", '{"real": -1}')]
    splits = {
        "train": {"num_samples": samples, "filenames": ["x-0.tar", "x-1.tar"]},
        "validation": {"num_samples": 2, "filenames": ["y.tar"], "alt_label": "real"},
    }
    shards = {"x-0.tar": shard([0, 1]), "x-1.tar": shard([2]), "y.tar": tar(real)}
    return {**shards, "_info.json": json.dumps({"splits": splits})}


def clip_benchmark():
    shards = {"train/0.tar": shard([0, 1]), "test/0.tar": shard([1])}
    return {**shards, "test/nshards.txt": "1", "classnames.txt": lines("owl", "elk")}


def hugging_face():
    def table(paths, classes):
        images = [{"bytes": picture(n), "path": path} for n, path in enumerate(paths)]
        features = {"label": {"names": ["owl", "elk"], "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        return parquet(pa.table({"img": images, "label": classes}, metadata=metadata))

    return {
        "data/train-00000-of-00001.parquet": table(["a.jpg", None], [1, 0]),
        "data/test-00000-of-00001.parquet": table(["a.jpg", "b.jpg"], [0, -1]),
        "README.md": "A card.",
    }


CLOTHING_SPLITS = {
    "train": list(zip(CLOTHES, ["T-Shirt", "Shirt"] * 2, strict=False)),
    "trusted": [(CLOTHES[3], "Underwear"), (CLOTHES[4], "Underwear")],
    "val": [(CLOTHES[5], "Underwear")],
    "test": [(CLOTHES[6], "Sweater")],
}
LAYOUTS = {
    "clothing1m": (clothing1m(), CLOTHING_SPLITS),
    "clothing1m-moved": (clothing1m("annotations/", ""), CLOTHING_SPLITS),
    "webvision": (
        webvision(),
        {
            "train": [
                ("google/q0001/a.jpg", "n000"),
                ("google/q0002/b.jpg", "n049"),
                ("google/q0002/c.jpg", "n050"),
                ("flickr/q0001/d.jpg", "n000"),
            ],
            "val": [("v1.jpg", "n049"), ("v2.jpg", "n050")],
        },
    ),
    "food101n": (
        food101n(),
        {
            "train": [("ramen/a.jpg", "ramen"), ("ramen/b.jpg", "ramen"), ("pho/c.jpg", "pho")],
            "trusted": [("ramen/a.jpg", "ramen"), ("pho/z.jpg", "pho")],
        },
    ),
    "animal10n": (
        animal10n(),
        {
            "train": [("training/0_img_1.jpg", "cat"), ("training/9_img_2.jpg", "guinea pig")],
            "test": [("testing/1_img_1.jpg", "lynx")],
        },
    ),
    "cub": (
        cub(),
        {
            "train": [("001.Auk/A_1.jpg", "001.Auk"), ("002.Jay/J_2.jpg", "002.Jay")],
            "test": [("002.Jay/J_1.jpg", "002.Jay")],
        },
    ),
    "cifar10": (
        cifar10(),
        {
            "train": [(f"{n}.png", ["plane", "car"][n % 2]) for n in range(5)],
            "test": [("5.png", "car")],
        },
    ),
    "cifar100": (cifar100(), {s: [("a.png", "pine"), ("b.png", "bee")] for s in ("train", "test")}),
    "img2dataset": (img2dataset(), {"train": [("000000000", "hat"), ("000000002", "shoe")]}),
    "timm": (
        timm(),
        {"train": [("000", "0"), ("001", "1"), ("002", "0")], "val": [("0", "1"), ("1", None)]},
    ),
    "clip-benchmark": (
        clip_benchmark(),
        {"train": [("000", "owl"), ("001", "elk")], "test": [("001", "elk")]},
    ),
    "hugging-face": (
        hugging_face(),
        {
            "train": [("a.jpg", "elk"), ("data/train-00000-of-00001/1", "owl")],
            "test": [("a.jpg", "owl"), ("b.jpg", None)],
        },
    ),
}


def packed(folder, files, **options):
    return pack(write(folder / "in", files), folder / "out", **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognised_without_flags(tmp_path, layout):
    files, splits = LAYOUTS[layout]
    dataset = packed(tmp_path, files)
    assert {split: labels(dataset, split) for split in dataset.splits} == splits
    for row in (row for split in splits for row in rows(dataset, split)):
        loose = [image for name, image in files.items() if name.endswith(row.key.split("/")[-1])]
        assert row.key == "pho/z.jpg" or decode(row.image).shape in [(8, 12, 3), (32, 32, 3)]
        assert not loose or row.image in loose


def test_clothing1m_names_test_images_that_are_also_trained_on(tmp_path):
    dataset = packed(tmp_path, clothing1m() | {"clean_val_key_list.txt": CLOTHES[3]})
    assert notes(dataset) == {
        "in both train and val": (CLOTHES[3],),
        "skipped: not in the label file": (CLOTHES[5],),
    }


def test_mini_webvision_is_the_first_50_classes_from_google(tmp_path):
    dataset = packed(tmp_path, webvision(), subset="mini")
    assert labels(dataset) == [("google/q0001/a.jpg", "n000"), ("google/q0002/b.jpg", "n049")]
    assert labels(dataset, "val") == [("v1.jpg", "n049")]
    with pytest.raises(DataError, match="no subset 'mini'"):
        packed(tmp_path / "other", cub(), subset="mini")


def test_img2dataset_failures_are_named_and_any_json_field_is_a_label(tmp_path):
    dataset = packed(tmp_path, img2dataset(), label_column="size")
    assert labels(dataset) == [("000000000", "0"), ("000000002", "2")]
    assert notes(dataset) == {"skipped: img2dataset could not fetch it": ("000000001",)}


def test_cifar_n_labels_go_with_their_own_pixels(tmp_path):
    file = human_labels(tmp_path / "h.pt", clean_label=[0, 1, 0, 1, 0], worse_label=[1, 1, 1, 0, 0])
    dataset = packed(tmp_path, cifar10(), labels=file, label_column="worse_label")
    assert [label for _, label in labels(dataset)] == ["car"] * 3 + ["plane"] * 2
    planes = [decode(row.image).transpose(2, 0, 1).ravel() for row in rows(dataset)]
    assert np.array_equal(planes, PLANES[:5])
    with pytest.raises(DataError, match="Choose one of clean_label, worse_label"):
        pack(tmp_path / "in", tmp_path / "other", labels=file)
    human_labels(file, clean_label=[1, 0, 0, 1, 0], label=[0] * 5)
    with pytest.raises(DataError, match="another set or another order"):
        pack(tmp_path / "in", tmp_path / "other", labels=file)


def test_coarse_cifar_labels_make_the_test_split_coarse_too(tmp_path):
    file = human_labels(tmp_path / "h.pt", clean_coarse_label=[0, 1], noisy_coarse_label=[1, 1])
    dataset = packed(tmp_path, cifar100(), labels=file, label_column="noisy_coarse_label")
    assert labels(dataset) == [("a.png", "insect"), ("b.png", "insect")]
    assert labels(dataset, "test") == [("a.png", "tree"), ("b.png", "insect")]


def test_a_pickle_runs_nothing(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(DataError, match="mkdir, which is never run"):
        packed(tmp_path, cifar100() | {"train": pickle.dumps({"data": Call()})})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (clothing1m() | {"clean_test.txt": f"{CLOTHES[6]} 14"}, "not a number from 0 to 13"),
        (cub() | {"train_test_split.txt": "1 1"}, "image 2 .* has no split"),
        (timm(samples=4), "hold 3 samples where 4 are stated"),
        ({k: v for k, v in timm().items() if k != "x-1.tar"}, r"x-1\.tar is missing"),
        ({k: v for k, v in cifar10().items() if k[-1] != "3"}, "data_batch_3 is missing"),
        ({k: v[:-9] for k, v in hugging_face().items()}, "cut short or damaged"),
    ],
)
def test_a_broken_copy_is_refused(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        packed(tmp_path, files)
