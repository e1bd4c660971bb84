"""What a person's reviews repair, taken from the report's queue or at random.

    python benchmarks/review.py DATASET TRUTH.csv --file-column file --label-column clean

The true labels stand in for the reviewer. The queue is read from the page itself.
"""

import argparse
import csv
import json
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np
from common import hardware, header, row

import distlnl


def page_queue(run):
    page = Path(distlnl.report(run)).read_text()
    data = json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])
    return [item["key"] for item in data["items"] if item["turn"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("truth")
    parser.add_argument("--file-column", default="file")
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--reviews", type=int, default=500)
    options = parser.parse_args()
    with Path(options.truth).open(newline="") as file:
        truth = {r[options.file_column]: r[options.label_column] for r in csv.DictReader(file)}

    with tempfile.TemporaryDirectory() as scratch:
        first = distlnl.train(options.dataset, Path(scratch, "first"))
        rows = distlnl.labels(first.run).to_pylist()
        labels, rng = {each["key"]: each["label"] for each in rows}, np.random.default_rng(0)

        def wrong(keys, labels=labels):
            return sum(labels[key] != truth[key] for key in keys)

        draws = [rng.choice(list(labels), options.reviews, replace=False) for _ in range(200)]
        doubted = sorted((each for each in rows if each["p_given"]), key=lambda r: r["p_given"])
        orders = {
            "The queue": page_queue(first.run)[: options.reviews],
            "Lowest p_given": [each["key"] for each in doubted[: options.reviews]],
            "Random": draws[0],
        }
        print(f"{hardware()}. {wrong(labels):,} of {len(labels):,} labels are wrong after the run.")
        header("Order", "Reviews", "Labels repaired", "Wrong after a rerun", "Embedded again")
        for name, keys in orders.items():
            decisions = Path(scratch, f"{name}.csv")
            with decisions.open("w", newline="") as file:
                csv.writer(file).writerows([("key", "label"), *((k, truth[k]) for k in keys)])
            again = distlnl.train(options.dataset, Path(scratch, name), trusted=decisions)
            after = {each["key"]: each["label"] for each in distlnl.labels(again.run).to_pylist()}
            row(name, len(keys), wrong(keys), f"{wrong(after, after):,}", again.embedded)
        counts = [wrong(keys) for keys in draws]
        mean = statistics.mean(counts)
        print(
            f"{len(draws)} random draws repair {mean:.1f} ± {statistics.stdev(counts):.1f}. "
            f"The queue repairs {wrong(orders['The queue']) / mean:.1f} times as many."
        )


if __name__ == "__main__":
    main()
