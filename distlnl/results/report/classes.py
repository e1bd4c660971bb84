"""The label table summed up by class: sizes, confusions, and accuracy from head to tail."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distlnl.results.labels import class_ids, having

MATRIX_CLASSES, PAIRS, LISTED_CLASSES = 16, 10, 1000


@dataclass(frozen=True, slots=True)
class ClassRow:
    name: str
    before: int
    after: int
    accuracy: float | None


@dataclass(frozen=True, slots=True)
class Band:
    """A third of the classes, by their number of given labels."""

    name: str
    classes: int
    smallest: int
    largest: int
    accuracy: float


@dataclass(frozen=True, slots=True)
class Pair:
    given: str
    likely: str
    count: int
    share: float
    """Of the rows with this given label."""


@dataclass(frozen=True, slots=True)
class Confusion:
    pairs: list[Pair]
    names: list[str]
    """The classes of the matrix: all of them, or those of the most confused pairs."""
    counts: list[list[int]]
    """[given][likely]"""
    sizes: list[int]


def class_rows(
    table: pa.Table, classes: tuple[str, ...], accuracy: dict[str, float]
) -> list[ClassRow]:
    """Every class, the largest first. Dropped rows count before, and not after."""
    given, label = class_ids(table, "given", classes), class_ids(table, "label", classes)
    before = np.bincount(given[given >= 0], minlength=len(classes))
    kept = (label >= 0) & ~having(table, "verdict", "drop")
    after = np.bincount(label[kept], minlength=len(classes))
    return [
        ClassRow(classes[n], int(before[n]), int(after[n]), accuracy.get(classes[n]))
        for n in np.argsort(-before, kind="stable")
    ]


def listed(rows: list[ClassRow]) -> list[ClassRow]:
    """All the classes, or as many from both ends as a page can hold."""
    half = LISTED_CLASSES // 2
    return rows if len(rows) <= LISTED_CLASSES else rows[:half] + rows[-half:]


def bands(rows: list[ClassRow]) -> list[Band]:
    scored = np.array([(row.before, row.accuracy) for row in rows if row.accuracy is not None])
    if len(scored) < 2:
        return []
    names = ("Head", "Middle", "Tail") if len(scored) > 2 else ("Head", "Tail")
    return [
        Band(name, len(part), int(part[-1, 0]), int(part[0, 0]), float(part[:, 1].mean()))
        for name, part in zip(names, np.array_split(scored, len(names)), strict=True)
    ]


def confusion(table: pa.Table, classes: tuple[str, ...]) -> Confusion:
    """Given labels against likely classes: the suggestion for a flagged row, else the given one."""
    count, given = len(classes), class_ids(table, "given", classes)
    likely = np.where(
        having(table, "verdict", "keep"), given, class_ids(table, "suggested", classes)
    )
    judged = table["p_given"].is_valid().to_numpy() & ~having(table, "verdict", "drop")
    sizes = np.bincount(given[judged], minlength=count)
    cells, counts = np.unique((given * count + likely)[judged], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    (rows, columns), counts = np.divmod(cells[order], count), counts[order]
    slips = np.column_stack([rows, columns, counts])[rows != columns]

    involved = list(dict.fromkeys(slips[: MATRIX_CLASSES**2, :2].flatten().tolist()))
    chosen = list(range(count)) if count <= MATRIX_CLASSES else involved[:MATRIX_CLASSES]
    place = np.full(count, -1)
    place[chosen] = np.arange(len(chosen))
    inside = (place[rows] >= 0) & (place[columns] >= 0)
    matrix = np.zeros((len(chosen), len(chosen)), np.int64)
    matrix[place[rows[inside]], place[columns[inside]]] = counts[inside]
    return Confusion(
        [Pair(classes[a], classes[b], n, n / sizes[a]) for a, b, n in slips[:PAIRS].tolist()],
        [classes[n] for n in chosen],
        matrix.tolist(),
        sizes[chosen].tolist(),
    )
