"""Public sets whose labels are not one class: Pascal VOC and Pointing'04."""

import re

from distlnl.data.sources.label_files import read_lines
from distlnl.data.sources.listing import UNLISTED, Listing, Note, Request, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError

_VOC_CLASSES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,"
    "motorbike,person,pottedplant,sheep,sofa,train,tvmonitor"
)
_FLAGS = re.compile(r"ImageSets/Main/(.+)_(train|val|test)\.txt")
_SEGMENTED = re.compile(r"ImageSets/Segmentation/(train|val|test)\.txt")
_POSE = re.compile(r"(?:.*/)?personne\d{5}([+-]\d+)([+-]\d+)\.jpg", re.IGNORECASE)


def read(tree: Tree, request: Request) -> Listing | None:
    """The listing of the set that the tree holds, or None if it is neither."""
    flags, segmented = (
        [m for name in tree.files if (m := kind.fullmatch(name))] for kind in (_FLAGS, _SEGMENTED)
    )
    if flags and segmented and request.task not in ("multilabel", "pixel"):
        raise DataError(
            f"{tree.root} has VOC's two tasks. Pack it with --task multilabel or pixel."
        )
    if segmented and (request.task == "pixel" or not flags):
        listing = _masks(tree, segmented)
    elif flags:
        listing = _flags(tree, flags)
    elif 2 * len(poses := [m for name in tree.images if (m := _POSE.fullmatch(name))]) > len(
        tree.images
    ):
        samples = [Sample.at(m[0], m[1], tree.files[m[0]])._replace(second=m[2]) for m in poses]
        listing = Listing({None: samples}, task="grid")
    else:
        return None
    used = {
        name for samples in listing.splits.values() for s in samples for name in (s.key, s.label)
    }
    listing.notes += [Note(UNLISTED, name) for name in tree.images if name not in used]
    return listing


def _picture(tree: Tree, name: str, label: str | None) -> Sample:
    key = f"JPEGImages/{name}.jpg"
    return Sample.at(key, label, tree.files.get(key))


def _masks(tree: Tree, lists: list[re.Match[str]]) -> Listing:
    named = "classes.txt" in tree.files
    classes = read_lines(tree.root / "classes.txt") if named else _VOC_CLASSES.split(",")
    listing = Listing(task="pixel", classes=tuple(classes))
    for match in lists:
        samples = listing.splits.setdefault(match[1], [])
        for name in dict.fromkeys(read_lines(tree.root / match[0])):
            mask = f"SegmentationClass/{name}.png"
            # The official test split comes without masks.
            label = mask if mask in tree.files or match[1] != "test" else None
            samples.append(_picture(tree, name, label)._replace(mask=tree.files.get(mask)))
    return listing


def _flags(tree: Tree, lists: list[re.Match[str]]) -> Listing:
    marks: dict[str, dict[str, dict[str, list[str]]]] = {}
    for match in lists:
        for line in read_lines(tree.root / match[0]):
            name, flag, *_ = [*line.split(), "1"]
            if flag not in ("1", "0", "-1"):
                raise DataError(f"{tree.root / match[0]}: the flag in {line!r} is not 1, 0 or -1.")
            marks.setdefault(match[2], {}).setdefault(name, {}).setdefault(flag, []).append(
                match[1]
            )
    splits: dict[str | None, list[Sample]] = {
        split: [
            _picture(tree, name, ";".join(by_flag.get("1", [])))._replace(
                second=";".join(by_flag.get("0", []))
            )
            for name, by_flag in pictures.items()
        ]
        for split, pictures in marks.items()
    }
    return Listing(splits, task="multilabel", classes=tuple(sorted({match[1] for match in lists})))
