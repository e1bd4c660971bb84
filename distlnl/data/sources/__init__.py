"""Data as people have it: recognises the layout of a source and lists its samples."""

from pathlib import Path

from distlnl.data.sources import annotated, benchmarks, cifar, folders, image_parquet, tars
from distlnl.data.sources.join import folder_with_label_file, with_label_file
from distlnl.data.sources.label_files import read_label_file
from distlnl.data.sources.listing import Listing, Request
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
    if request.subset is not None and not (
        request.subset == "mini" and benchmarks.is_webvision(tree)
    ):
        raise DataError(
            f"{tree.root} has no subset {request.subset!r}: only WebVision has one, `mini`. "
            "Leave out --subset."
        )
    if batches := cifar.batches_of(tree):
        found = cifar.read(tree, batches, request)
        if request.labels is not None and request.labels.name.endswith(cifar.LABEL_SUFFIXES):
            return found
    elif shards := _containers(tree, tars.SUFFIXES, request):
        found = tars.read(tree, shards, request)
    elif tables := _containers(tree, (".parquet",), request):
        found = image_parquet.read(tree, tables, request)
    elif request.labels is not None:
        return folder_with_label_file(tree, request)
    else:
        return benchmarks.read(tree, request) or annotated.read(tree, request) or folders.read(tree)
    return found if request.labels is None else with_label_file(found, tree.root, request)


def _containers(tree: Tree, suffixes: tuple[str, ...], request: Request) -> list[str]:
    """The files of this kind, unless there are more images: archives lie beside their contents."""
    names = [
        name
        for name, file in tree.files.items()
        if name.lower().endswith(suffixes) and file.uri != str(request.labels)
    ]
    return names if names and len(names) >= len(tree.images) else []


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
