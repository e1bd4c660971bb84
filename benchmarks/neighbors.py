"""The self-join beside stock FAISS IVF at equal recall, on clustered unit vectors."""

import math
import time

import faiss
import torch
from common import seconds, spread
from torch.nn import functional

from distlnl.collectives import Group
from distlnl.hardware import default_device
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


def compare(rows, k=250):
    vectors = clustered(rows, 128)
    array, sample = vectors.numpy(), torch.randperm(rows)[:1000].numpy()
    truth = faiss.knn(array[sample], array, k + 1, faiss.METRIC_INNER_PRODUCT)[1][:, 1:]
    started = time.perf_counter()
    found = self_join(Group(device=default_device()), vectors, rows, k)[0].ids[sample]
    ours, reached = time.perf_counter() - started, recall(found, truth)

    # The peer is not charged for its tuning, and gets the better of the two usual sizes.
    trials = [
        tuned_ivf(array, round(n * math.sqrt(rows)), sample, truth, reached - 0.002) for n in (1, 4)
    ]
    index, building, _ = min(trials, key=lambda trial: trial[1] + trial[2] * rows / 5000)
    theirs = building + sum(
        seconds(index.search, array[at : at + 50_000], k + 1) for at in range(0, rows, 50_000)
    )
    their_recall = recall(index.search(array[sample], k + 1)[1][:, 1:], truth)
    return (
        f"{ours:.1f} s, recall {reached:.3f}",
        f"{theirs:.1f} s, recall {their_recall:.3f}",
        spread([theirs / ours], 2),
    )


def searching(inputs):
    for rows in (100_000, 1_000_000):
        yield "kNN, k = 250", f"{rows:,} x 128", *compare(rows)
