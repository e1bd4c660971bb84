"""Images in class folders, with or without a folder for each split above them."""

from distlnl.data.sources.listing import SPLIT_NAMES, Listing, Note, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError


def read(tree: Tree) -> Listing:
    return arrange(
        [Sample.at(name, None, file) for name, file in tree.images.items()],
        Listing(notes=list(tree.other_files())),
        str(tree.root),
    )


def arrange(samples: list[Sample], listing: Listing, source: str, ignored: int = 0) -> Listing:
    """Add samples whose keys are paths, each with the split and class that its folders name.

    The first `ignored` folders of each path name neither.
    """
    folders = [sample.key.split("/")[ignored:-1] for sample in samples]
    splits = _split_folders(folders, source)
    for sample, path in zip(samples, folders, strict=True):
        if splits and not (path and path[0] in splits):
            listing.notes.append(Note("skipped: outside the split folders", sample.key))
            continue
        split, path = (SPLIT_NAMES[path[0].lower()], path[1:]) if splits else (None, path)
        labelled = sample._replace(label=path[0] if path else None)
        listing.splits.setdefault(split, []).append(labelled)
    return listing


def _split_folders(folders: list[list[str]], source: str) -> set[str]:
    """The top folders that are splits. `train/` beside `bus/` and `car/` is a class."""
    tops = {path[0] for path in folders if path}
    named = {top for top in tops if top.lower() in SPLIT_NAMES}
    if named == tops or len(named) > 1:
        return named
    if named and all(len(path) > 1 for path in folders if path and path[0] in named):
        (top,) = named
        raise DataError(
            f"{source}: {top}/ could be a split, or a class like {min(tops - named)}/ beside it. "
            f"If it is a split, use {source}/{top} as the source. If it is a class, rename it."
        )
    return set()
