"""`distlnl.judge`: verdicts from the user's own embeddings."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from pictures import FROZEN

import distlnl
from distlnl.data.index import Dataset
from distlnl.engine.workspace import RankWorkspace


def clusters(rows=400, wrong=0.2):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, rows)
    given = np.where(rng.random(rows) < wrong, (truth + rng.integers(1, 4, rows)) % 4, truth)
    return 6 * np.eye(4, 32)[truth] + rng.normal(size=(rows, 32)), given, truth


def test_wrong_labels_are_corrected_and_keep_their_type():
    vectors, given, truth = clusters()
    before = vectors.copy()
    table = distlnl.judge(vectors, 10 * given)
    assert table["key"].to_pylist() == list(range(400))
    assert (table["given"].to_numpy() == 10 * given).all()
    assert (table["label"].to_numpy() == 10 * truth).mean() > 0.97
    assert (vectors == before).all()


def test_it_gives_the_table_of_auto(noisy, tmp_path, monkeypatch):
    seen, features = [], RankWorkspace.features
    monkeypatch.setattr(
        RankWorkspace, "features", lambda work: seen.append(features(work)) or seen[-1]
    )
    distlnl.train(noisy, tmp_path / "run", overrides=FROZEN)
    split = Dataset.open(noisy).split("train")
    index = split.read(["key", "label"])
    ours = distlnl.judge(seen[0], pa.array(split.classes).take(index["label"]), keys=index["key"])
    theirs = distlnl.labels(tmp_path / "run")
    assert ours.schema.types == theirs.schema.types
    for one, other in zip(*(t.sort_by("key").to_pylist() for t in (ours, theirs)), strict=True):
        assert one == pytest.approx(other, abs=1e-4)


def test_missing_labels_bad_vectors_copies_and_trusted_rows(tmp_path):
    vectors, given, truth = clusters()
    names, keys = [f"class {n}" for n in given], [f"=row {n}" for n in range(400)]
    names[0], vectors[1, 5], vectors[3] = None, np.inf, vectors[2]
    names[4] = f"class {(truth[4] + 1) % 4}"
    out, trusted = tmp_path / "labels.csv", np.arange(400) == 4
    rows = distlnl.judge(torch.tensor(vectors), names, keys=keys, trusted=trusted, out=out)
    rows = rows.to_pylist()
    assert (rows[0]["reason"], rows[0]["suggested"]) == ("no label", f"class {truth[0]}")
    assert (rows[1]["verdict"], rows[1]["reason"]) == ("drop", "the embedding is not finite")
    assert (rows[2]["duplicate_of"], rows[3]["duplicate_of"]) == (None, "=row 2")
    assert (rows[4]["reason"], rows[4]["label"]) == ("trusted", names[4])
    assert '"\'=row 0"' in out.read_text()


@pytest.mark.parametrize("rows", [4, 400])
def test_labels_that_cannot_be_judged_stay_with_a_warning(rows):
    vectors = np.random.default_rng(0).normal(size=(rows, 8))
    with pytest.warns(UserWarning, match="changed"):
        table = distlnl.judge(vectors, np.arange(rows) % 2)
    assert table["label"] == table["given"]


@pytest.mark.parametrize(
    ("vectors", "labels", "options", "message"),
    [
        ([1, 2], [0, 1], {}, r"shape \[2\]"),
        ([[1], [2, 3]], [0, 1], {}, "array .* of numbers"),
        ([[1], [2]], [0], {}, "labels has 1 rows"),
        ([[1], [2]], [0, "a"], {}, "of one type"),
        ([[1], [2]], [[0], [1]], {}, "holds lists"),
        ([[1], [2]], [0, 0], {}, "two classes"),
        ([[1], [2]], [None, None], {}, "two classes"),
        ([[1], [2]], [0, 1], {"trusted": [0, 1]}, "True or False"),
        ([[1], [2]], [0, 1], {"keys": ["a"]}, "keys has 1 rows"),
    ],
)
def test_bad_input_is_named(vectors, labels, options, message):
    with pytest.raises(distlnl.DataError, match=message):
        distlnl.judge(vectors, labels, **options)
