"""Public noisy-label sets that are image files with lists of their own beside them."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from distlnl.data.sources.label_files import read_entries, read_lines, tidy_key
from distlnl.data.sources.listing import (
    UNLISTED,
    File,
    Listing,
    Note,
    Request,
    Sample,
    class_name,
    merge_repeats,
)
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.storage import Location

_Rows = Iterable[tuple[str, str | None]]

_CLOTHING = (
    "T-Shirt,Shirt,Knitwear,Chiffon,Sweater,Hoodie,Windbreaker,Jacket,Downcoat,Suit,Shawl,Dress,"
    "Vest,Underwear"
)
_CLOTHING_LISTS = {
    "train": "noisy_train",
    "trusted": "clean_train",
    "val": "clean_val",
    "test": "clean_test",
}
_ANIMALS = "cat,lynx,wolf,coyote,cheetah,jaguar,chimpanzee,orangutan,hamster,guinea pig"
_ANIMAL_FILE = re.compile(r"(training|testing)/(\d)_img_[^/]*")
_MINI_CLASSES = 50


def read(tree: Tree, request: Request) -> Listing | None:
    """The listing of the set that the tree holds, or None if it is none of these."""
    if any(map(tree.named, ("noisy_label_kv.txt", "noisy_train_key_list.txt", "noisy_train.txt"))):
        return _clothing1m(tree)
    if is_webvision(tree):
        return _webvision(tree, mini=request.subset == "mini")
    if "meta/imagelist.tsv" in tree.files:
        return _food101n(tree)
    if "image_class_labels.txt" in tree.files and "images.txt" in tree.files:
        return _cub(tree)
    if tree.images and all(map(_ANIMAL_FILE.fullmatch, tree.images)):
        return _animal10n(tree)
    return None


def is_webvision(tree: Tree) -> bool:
    return "info/train_filelist_google.txt" in tree.files


def _clothing1m(tree: Tree) -> Listing:
    def tail(path: str) -> str:
        """Copies move `images/` and rewrite the lists, but keep `3/07/name.jpg`."""
        return "/".join(path.split("/")[-3:])

    names = tree.named("category_names_eng.txt")
    classes = read_lines(tree.place(names)) if names else _CLOTHING.split(",")
    known: dict[str, dict[str, list[str | None]]] = {}

    def look_up(kind: str) -> dict[str, list[str | None]]:
        if kind not in known:
            known[kind], name = {}, f"{kind}_label_kv.txt"
            for path, label in _numbered(tree.place(tree.named(name) or name), classes):
                known[kind].setdefault(tail(path), []).append(label)
        return known[kind]

    splits: dict[str, _Rows] = {}
    for split, stem in _CLOTHING_LISTS.items():
        keys, joined = tree.named(f"{stem}_key_list.txt"), tree.named(f"{stem}.txt")
        if joined and not keys:
            splits[split] = _numbered(tree.place(joined), classes)
        elif keys or split == "train":
            paths = map(tidy_key, read_lines(tree.place(keys or f"{stem}_key_list.txt")))
            labels = look_up(stem.partition("_")[0])
            splits[split] = [(p, label) for p in paths for label in labels.get(tail(p), [None])]

    files: dict[str, File] = {}
    for name, file in tree.images.items():
        if (other := files.setdefault(tail(name), file)) is not file:
            raise DataError(f"{other.uri} and {file.uri} are the same sample. Remove one copy.")
    return _listing(tree, splits, lambda path: files.get(tail(path)))


def _webvision(tree: Tree, mini: bool) -> Listing:
    # WordNet ids: the English names repeat, and ImageNet's folders are named by these.
    classes = [line.split()[0] for line in read_lines(tree.place("info/synsets.txt"))]
    wanted = set(classes[:_MINI_CLASSES] if mini else classes)
    lists = {"train": ["info/train_filelist_google.txt"], "val": ["info/val_filelist.txt"]}
    notes = []
    # The archives are separate downloads, while `info/` always lists them all.
    folders = {name.partition("/")[0] for name in tree.images}
    if "flickr" in folders and not mini:
        lists["train"].append("info/train_filelist_flickr.txt")
    elif "info/train_filelist_flickr.txt" in tree.files:
        notes.append(Note("skipped: a list that is not used", "info/train_filelist_flickr.txt"))
    val_folder = max((name for name in folders if name.startswith("val_images")), default=None)
    if val_folder is None and lists.pop("val")[0] in tree.files:
        notes.append(Note("skipped: a list that is not used", "info/val_filelist.txt"))
    splits = {
        split: [
            row
            for name in names
            for row in _numbered(tree.place(name), classes)
            if row[1] in wanted
        ]
        for split, names in lists.items()
    }
    listing = _listing(
        tree, splits, lambda path: tree.files.get(path if "/" in path else f"{val_folder}/{path}")
    )
    listing.notes += notes
    return listing


def _food101n(tree: Tree) -> Listing:
    def rows(name: str) -> list[list[str]]:
        lines = read_lines(tree.place(name))[1:] if name in tree.files else []
        return [tidy_key(line).split("\t") for line in lines]

    def labelled(paths: Iterable[str]) -> _Rows:
        return [(path, posixpath.dirname(path) or None) for path in paths]

    # The flag says whether the folder's class is right. `verified_val` is kept out of training.
    splits = {
        "train": labelled(row[0] for row in rows("meta/imagelist.tsv")),
        "trusted": labelled(row[0] for row in rows("meta/verified_train.tsv") if row[1:] == ["1"]),
    }
    listing = _listing(tree, splits, lambda path: tree.files.get(f"images/{path}"))
    for name in ("meta/verified_train.tsv", "meta/verified_val.tsv"):
        kind = "verified as wrongly labelled, kept in train"
        listing.notes += [Note(kind, row[0], name) for row in rows(name) if row[1:] == ["0"]]
    return listing


def _cub(tree: Tree) -> Listing:
    def table(name: str) -> dict[str, str]:
        pairs = [line.split(maxsplit=1) for line in read_lines(tree.place(name))]
        if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) != len(pairs):
            raise DataError(f"{tree.place(name)} must give each id one value. Restore it.")
        return dict(pairs)

    classes, labels = table("classes.txt"), table("image_class_labels.txt")
    is_train = table("train_test_split.txt")
    splits: dict[str, list[tuple[str, str | None]]] = {"train": [], "test": []}
    for number, path in table("images.txt").items():
        if is_train.get(number) not in ("0", "1") or labels.get(number) not in classes:
            raise DataError(
                f"{tree.root}: image {number} ({path}) has no split in train_test_split.txt or no "
                "known class in image_class_labels.txt. Restore the lists."
            )
        row = (tidy_key(path), classes[labels[number]])
        splits["train" if is_train[number] == "1" else "test"].append(row)
    return _listing(tree, splits, lambda path: tree.files.get(f"images/{path}"))


def _animal10n(tree: Tree) -> Listing:
    classes = _ANIMALS.split(",")
    splits: dict[str, list[tuple[str, str | None]]] = {"train": [], "test": []}
    for match in filter(None, map(_ANIMAL_FILE.fullmatch, tree.images)):
        splits[match[1].removesuffix("ing")].append((match[0], classes[int(match[2])]))
    return _listing(tree, splits, tree.files.get)


def _numbered(place: Location, classes: Sequence[str]) -> _Rows:
    """A list of paths and class numbers."""
    entries = read_entries(place, "file", "label")
    return [(entry.key, class_name(entry.label, classes, place)) for entry in entries]


def _listing(
    tree: Tree, splits: Mapping[str, _Rows], find: Callable[[str], File | None]
) -> Listing:
    listing = Listing()
    for split, rows in splits.items():
        samples = (Sample.at(key, label, find(key)) for key, label in rows)
        listing.splits[split] = merge_repeats(samples, listing.notes)
    files = {split: {s.file for s in samples} for split, samples in listing.splits.items()}
    used = set().union(*files.values())
    listing.notes += [Note(UNLISTED, name) for name, f in tree.images.items() if f not in used]
    for split in ("val", "test"):
        listing.notes += [
            Note(f"in both train and {split}", sample.key)
            for sample in listing.splits.get(split, [])
            if sample.file and sample.file in files["train"]
        ]
    return listing
