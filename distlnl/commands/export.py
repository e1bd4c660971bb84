"""`export`."""

from distlnl.engine.run import Run
from distlnl.errors import ConfigError
from distlnl.progress import display
from distlnl.results.export.dataset import export_dataset
from distlnl.results.export.model import export_model
from distlnl.storage import Location, PathLike

FORMATS = {"timm": export_model, "dataset": export_dataset}


def export(run: PathLike, dest: PathLike, *, format: str = "timm", progress: bool = False) -> str:
    """Write the model or the corrected data into a new or empty folder, and return its place.

    Args:
        format: `timm` for a folder that plain timm loads (a `torch.export` program for networks
            that timm lacks), or `dataset` for WebDataset shards with hard and soft labels.
    """
    if format not in FORMATS:
        raise ConfigError(f"--format cannot be {format}. Choose {' or '.join(FORMATS)}.")
    source, folder = Run.at(run), Location.of(dest)
    source.finished()
    if folder.size() is not None or folder.children():
        raise ConfigError(f"{folder} already holds something. Name a new or empty folder.")
    try:
        with display(progress) as report:
            FORMATS[format](source, folder, report)
    except BaseException:
        # Half an export would pass for a whole one, and stand in the way of the next.
        for file in folder.children():
            file.remove()
        raise
    return str(folder)
