"""Finished runs for the tests of what is read from a run."""

import numpy as np
import pytest
from pictures import COLOURS, FROZEN, picture, write_csv

import distlnl

SETTINGS = {**FROZEN, "data.image_size": 16, "precision": "float32"}
ODD_CLASSES = {
    "red": "=1+1",
    "green": "</script><img src=x onerror=alert(1)>",
    "blue": '"so", it\'s {{ 7 }} \\ 青',
}
ODD_NAMES = ["=SUM(A1)", "'=quoted", "@at", "-minus", '<b>"x"&amp;', "a,b;c", "sub/../up"]


def odd_source(root):
    """Images and `labels.csv`. In each class, every awkward name is mislabelled thrice."""
    rng, rows = np.random.default_rng(0), []
    names = list(ODD_CLASSES.values())
    for kind, colour in enumerate(ODD_CLASSES):
        for number in range(70):
            key = f"{ODD_NAMES[number % len(ODD_NAMES)]} {colour}-{number}.png"
            picture(root / "images" / key, COLOURS[colour], rng)
            # A label file loses one apostrophe before a formula.
            cell = f"'{key}" if key.startswith("'=") else key
            slip = 1 + number % 2 if number < 3 * len(ODD_NAMES) else 0
            rows.append([cell, names[(kind + slip) % 3]])
    write_csv(root / "labels.csv", ["file", "label"], rows)


def train_once(root, data, settings=SETTINGS):
    """For fixtures that outlive a test, and so have no cache of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISTLNL_CACHE", str(root / "cache"))
        distlnl.train(data, root / "run", overrides=settings)
    return root / "run"


def by_key(table):
    return {row["key"]: row for row in table.to_pylist()}
