"""Data as people have it: recognises the layout of a source and lists its samples."""

from pathlib import Path

from distlnl.data.sources import folders, tars
from distlnl.data.sources.join import with_label_file
from distlnl.data.sources.label_files import read_label_file
from distlnl.data.sources.listing import Listing, Request, Sample
from distlnl.data.sources.tree import Tree
from distlnl.errors import DataError
from distlnl.storage import PathLike

__all__ = ["fingerprint", "list_images", "read_label_file", "read_source"]


def read_source(tree: Tree, request: Request) -> Listing:
    listing = _read_layout(tree, request)
    listing.notes += tree.notes
    if not any(listing.splits.values()):
        raise DataError(
            f"{tree.root} holds no images. A source is class folders, a folder with --labels, "
            "WebDataset tars, image Parquet files or a known benchmark layout."
        )
    return listing


def _read_layout(tree: Tree, request: Request) -> Listing:
    shards = [name for name in tree.files if name.lower().endswith(tars.SUFFIXES)]
    # An archive may lie beside its unpacked images, and a preview beside shards.
    if shards and len(shards) >= len(tree.images):
        found = tars.read(tree, shards, request)
    elif request.labels is None:
        found = folders.read(tree)
    else:
        files = [Sample.at(name, None, file) for name, file in tree.files.items()]
        found = Listing({None: files}, list(tree.other_files()))
    return found if request.labels is None else with_label_file(found, tree.root, request)


def fingerprint(source: PathLike) -> str:
    """A digest of the names, sizes and times of change of a source's files. Opens none of them."""
    return Tree.of(source).digest()


def list_images(place: PathLike) -> list[tuple[str, Path]]:
    """The key and path of one image file, or of every image at any depth in a folder, by key."""
    tree = Tree.of(place)
    if not tree.root.is_local:
        raise DataError(f"{place} is not on this machine. Make it a dataset with `distlnl pack`.")
    if not tree.images:
        raise DataError(f"{place} holds no images. Name an image, a folder or a dataset.")
    return [(name, Path(file.uri)) for name, file in tree.images.items()]
