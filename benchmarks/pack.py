"""`pack` against a plain `webdataset.ShardWriter` loop that checks each image with Pillow.

    python benchmarks/pack.py PHOTOS [--images 100000]

PHOTOS is a folder of JPEGs. They are linked over and over into ten class folders, so all
contenders read from the page cache.
"""

import argparse
import io
import itertools
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import webdataset
from PIL import Image

from distlnl.data.pack import pack
from distlnl.data.sources import list_images
from distlnl.hardware import cpu_count


def lay_out(photos: Path, folder: Path, images: int) -> None:
    (folder / "originals").mkdir()
    originals = [
        Path(shutil.copy(path, folder / "originals" / str(number)))
        for number, (_, path) in enumerate(list_images(photos)[:images])
    ]
    for number, original in zip(range(images), itertools.cycle(originals)):
        link = folder / "source" / str(number % 10) / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.hardlink_to(original)


def shard_writer(check: str, source: Path, out: Path) -> int:
    paths = sorted(source.glob("*/*.jpg"))
    random.Random(0).shuffle(paths)
    out.mkdir()
    with webdataset.ShardWriter(str(out / "%06d.tar"), maxcount=4096, verbose=0) as writer:
        for number, path in enumerate(paths):
            content = path.read_bytes()
            getattr(Image.open(io.BytesIO(content)), check)()
            origin = {"key": str(path.relative_to(source)), "label": path.parent.name}
            label = int(path.parent.name)
            writer.write(
                {"__key__": f"{number:010d}", "jpg": content, "cls": label, "json": origin}
            )
    return len(paths)


def ours(source: Path, out: Path) -> int:
    return len(pack(source, out).split("train"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args()
    contenders: dict[str, Callable[[Path, Path], int]] = {
        "distlnl pack": ours,
        "ShardWriter + Image.load": partial(shard_writer, "load"),
        # Reads only a JPEG's header, so it lets cut files through.
        "ShardWriter + Image.verify": partial(shard_writer, "verify"),
    }
    print(f"{arguments.images:,} images, {cpu_count()} cores")
    print(f"{'':28}{'wall s':>8}{'CPU s':>8}{'images/s':>10}{'time ratio':>12}")
    with tempfile.TemporaryDirectory() as name:
        folder, walls = Path(name), []
        lay_out(arguments.photos, folder, arguments.images)
        for title, contender in contenders.items():
            wall, cpu = time.perf_counter(), time.process_time()
            images = contender(folder / "source", folder / "out")
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            walls.append(wall)
            print(f"{title:28}{wall:8.1f}{cpu:8.1f}{images / wall:10,.0f}{wall / walls[0]:12.2f}")
            shutil.rmtree(folder / "out")


if __name__ == "__main__":
    main()
