"""The self-join beside stock FAISS IVF at equal recall, on clustered unit vectors."""

import argparse
import math
import time

import faiss
import torch
from common import hardware, header, row, seconds
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.neighbors.search import self_join


def clustered(rows, width):
    """1,000 clusters of unequal size that overlap, as the classes of an embedding do."""
    torch.manual_seed(0)
    centres, mixing = torch.randn(1000, 24), torch.randn(24, width) / math.sqrt(24)
    members = torch.multinomial(torch.rand(1000) + 0.2, rows, replacement=True)
    points = (centres[members] + 0.6 * torch.randn(rows, 24)) @ mixing
    return functional.normalize(points + 0.2 * torch.randn(rows, width))


def recall(found, truth):
    return (
        sum(len(set(a) & set(b)) for a, b in zip(found.tolist(), truth.tolist(), strict=True))
        / truth.size
    )


def tuned_ivf(vectors, cells, sample, truth, wanted):
    """An index with the fewest probes that reach `wanted`; its building time; a sample's time."""
    index = faiss.index_factory(vectors.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    building = seconds(index.train, vectors) + seconds(index.add, vectors)
    k = truth.shape[1] + 1
    while recall(index.search(vectors[sample], k)[1][:, 1:], truth) < wanted:
        index.nprobe += max(1, index.nprobe // 16)
    return index, building, seconds(index.search, vectors[:5000], k)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("-k", type=int, default=250)
    options = parser.parse_args()
    rows, k = options.rows, options.k
    vectors = clustered(rows, options.width)
    array, sample = vectors.numpy(), torch.randperm(rows)[:1000].numpy()
    truth = faiss.knn(array[sample], array, k + 1, faiss.METRIC_INNER_PRODUCT)[1][:, 1:]
    print(f"{rows:,} x {options.width}, k = {k}; {hardware()}")
    header("Search", "Recall", "Seconds")

    started = time.perf_counter()
    found = self_join(Group(), vectors, rows, k)[0].ids[sample]
    ours, reached = time.perf_counter() - started, recall(found, truth)
    row("distlnl", f"{reached:.3f}", f"{ours:.0f}")

    # The peer is not charged for its tuning, and gets the better of the two usual sizes.
    trials = [
        tuned_ivf(array, round(n * math.sqrt(rows)), sample, truth, reached - 0.002) for n in (1, 4)
    ]
    index, building, _ = min(trials, key=lambda trial: trial[1] + trial[2] * rows / 5000)
    theirs = building + sum(
        seconds(index.search, array[at : at + 50_000], k + 1) for at in range(0, rows, 50_000)
    )
    their_recall = recall(index.search(array[sample], k + 1)[1][:, 1:], truth)
    row(f"FAISS IVF{index.nlist}, {index.nprobe} probes", f"{their_recall:.3f}", f"{theirs:.0f}")
    print(f"\n{theirs / ours:.1f}x as fast")


if __name__ == "__main__":
    main()
