"""`demo`: scikit-learn's digits, with 40% of the labels flipped."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from distlnl.commands.labels import labels
from distlnl.commands.report import report
from distlnl.commands.train import train
from distlnl.storage import PathLike

FLIPPED = 0.4
SETTINGS = {
    "model.name": "small",
    "data.augment": "none",
    "data.flip": False,
    "device": "cpu",
    "epochs": 40,
    "batch_size": 64,
}


@dataclass(frozen=True, slots=True)
class Demo:
    run: str
    labels_right_before: float
    labels_right_after: float
    accuracy: float
    plain_accuracy: float
    """Of the same network after as many epochs of cross-entropy on the given labels."""

    def lines(self) -> list[str]:
        return [
            f"Labels right:  {self.labels_right_before:.1%} before, "
            f"{self.labels_right_after:.1%} after",
            f"Test accuracy: {self.accuracy:.1%} with PENCIL, "
            f"{self.plain_accuracy:.1%} with plain training",
            f"Report: {self.run}/report.html",
            f"Labels: {self.run}/labels.csv",
        ]


def write_digits(folder: Path, flipped: float = FLIPPED, seed: int = 0) -> dict[str, str]:
    """Write the digits as class folders. Returns the true class of each training file, by name."""
    from sklearn.datasets import load_digits

    digits, rng = load_digits(), np.random.default_rng(seed)
    order = rng.permutation(len(digits.target))
    count = len(order) * 4 // 5
    given = digits.target[order]
    wrong = rng.permutation(count)[: round(flipped * count)]
    given[wrong] = (given[wrong] + rng.integers(1, 10, len(wrong))) % 10
    for number, (image, label) in enumerate(zip(digits.images[order], given, strict=True)):
        path = folder / ("train" if number < count else "test") / str(label) / f"{number:04d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), (image * (255 / 16)).round().astype(np.uint8))
    return {
        f"{number:04d}.png": str(true) for number, true in enumerate(digits.target[order[:count]])
    }


def demo(out: PathLike = "distlnl-demo", *, progress: bool = False) -> Demo:
    """Correct the digits on two Ray workers. The true labels only score the result."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "digits")
        truth = write_digits(source)
        ours = train(
            source, out, workers=2, overrides={**SETTINGS, "method": "pencil"}, progress=progress
        )
        plain = train(
            source,
            Path(scratch, "plain"),
            workers=1,
            overrides={**SETTINGS, "method": "ce"},
            progress=progress,
        )
        report(out, plain=plain.run)
    rows = labels(out).to_pylist()

    def right(column: str) -> float:
        return sum(row[column] == truth[Path(row["key"]).name] for row in rows) / len(rows)

    return Demo(
        ours.run,
        right("given"),
        right("label"),
        ours.scores["test"].headline[1],
        plain.scores["test"].headline[1],
    )
