"""Class folders for the speed table, made on first use. File names start with the true class."""

import csv
import random
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

import distlnl


def true_class(key):
    return Path(key).name.rpartition("-")[0]


class Inputs:
    """From `clothing` and `cifar10n` under `data`, or without that from made-up pictures."""

    def __init__(self, data, work):
        self.data, self.work = data and data.resolve(), work

    def _made_up(self, name, side, counts):
        """Blurred patterns, one for each of ten classes, under coarse and fine noise."""
        rng, folder = np.random.default_rng(0), self.work / f"made-up-{name}"
        patterns = rng.normal(128, 25, (10, 6, 6, 3))
        folder.mkdir(exist_ok=True)

        def picture(number):
            coarse = patterns[number % 10] + rng.normal(0, 25, patterns.shape[1:])
            pixels = cv2.resize(coarse, side, interpolation=cv2.INTER_CUBIC)
            pixels = (pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)
            cv2.imwrite(
                str(path := folder / f"{number}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 75]
            )
            return path, str(number % 10), None

        pictures = [picture(number) for number in range(sum(counts))]
        return pictures[: counts[0]], pictures[counts[0] :]

    @cached_property
    def photos(self):
        """For train and test: each file, its true class, and its given one if there is any."""
        if not self.data:
            return self._made_up("photos", (256, 340), (1227, 316))
        files = (sorted((self.data / "clothing" / s).glob("*/*.jpg")) for s in ("train", "test"))
        shuffled = (random.Random(0).sample(paths, len(paths)) for paths in files)
        return [[(path, path.parent.name, None) for path in paths] for paths in shuffled]

    @cached_property
    def icons(self):
        if not self.data:
            return self._made_up("icons", (32, 32), (20_000, 2000))
        root = self.data / "cifar10n"
        train, test = (
            csv.DictReader((root / f"{s}.csv").read_text().splitlines()) for s in ("train", "test")
        )
        return (
            [(root / r["file"], r["clean"], r["worst"]) for r in train],
            [(root / r["file"], r["label"], None) for r in test],
        )

    @cached_property
    def mosaics(self):
        """Four photos side by side at quality 90: the size of a picture on the web."""
        (self.work / "mosaic").mkdir(exist_ok=True)
        made, photos = [], self.photos[0]
        for number in range(300):
            four = photos[4 * number : 4 * number + 4]
            a, b, c, d = (cv2.resize(cv2.imread(str(path)), (320, 240)) for path, *_ in four)
            path, pixels = (
                self.work / f"mosaic/{number}.jpg",
                np.vstack([np.hstack([a, b]), np.hstack([c, d])]),
            )
            cv2.imwrite(str(path), pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
            made.append((path, *four[0][1:]))
        return made, []

    def folders(self, kind, rows, test=0):
        """A source. Where no labels were given, 40% are drawn again from all classes."""
        root, rng = self.work / f"{kind}-{rows}-{test}", random.Random(0)
        if not root.exists():
            splits = getattr(self, kind)
            classes = sorted({true for _, true, _ in splits[0]})
            for split, listed in ("train", splits[0][:rows]), ("test", splits[1][:test]):
                for number, (path, true, given) in enumerate(listed):
                    spoilt = split == "train" and rng.random() < 0.4
                    folder = root / split / (given or (rng.choice(classes) if spoilt else true))
                    folder.mkdir(parents=True, exist_ok=True)
                    (folder / f"{true}-{number}.jpg").symlink_to(path)
        return root

    def dataset(self, kind, rows):
        source = self.folders(kind, rows)
        return Path(distlnl.pack(source, f"{source}-packed").path)
