"""Label quality: `distlnl train` beside cleanlab, on the same frozen features.

DATA holds `cifar10n` (train.csv with file,clean,aggregate,random1,worst; test.csv) and `clothing`
(class folders). Fashion-MNIST comes from Debian's dataset-fashion-mnist. True labels only score.
"""

import argparse
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from common import header, row
from sets import cifar, fashion
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

from distlnl.collectives import Group
from distlnl.engine.link import Link
from distlnl.engine.run import Run
from distlnl.engine.workspace import RankWorkspace


def cases(data, work):
    """Whether the constants were chosen on it, a name, and how to make the arguments."""
    names = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
    to_next = "noise.map=" + json.dumps(dict(zip(names, names[1:] + names[:1], strict=True)))
    clothing = [data / "clothing"]
    return [
        (True, "`worst`", lambda: cifar(data, work, "worst")),
        (True, "`aggregate`", lambda: cifar(data, work, "aggregate")),
        (True, "`clean`", lambda: cifar(data, work, "clean")),
        (True, "50:1 tail, `worst`", lambda: cifar(data, work, "worst", tail=True)),
        (
            True,
            "35% to the next class",
            lambda: [*cifar(data, work, "clean"), "noise.kind=map", to_next, "noise.rate=0.35"],
        ),
        (False, "`random1`", lambda: cifar(data, work, "random1")),
        (False, "50:1 tail, `random1`", lambda: cifar(data, work, "random1", tail=True)),
        (False, "70% symmetric", lambda: [*cifar(data, work, "clean"), "noise.rate=0.7"]),
        (False, "`clothing`, 20% symmetric", lambda: [*clothing, "noise.rate=0.2"]),
        (
            False,
            "`clothing`, 40% by pixels",
            lambda: [*clothing, "noise.rate=0.4", "noise.kind=instance"],
        ),
        (False, "Fashion-MNIST, 30% symmetric", lambda: [*fashion(work), "noise.rate=0.3"]),
        (
            False,
            "Fashion-MNIST, 30% by pixels",
            lambda: [*fashion(work), "noise.rate=0.3", "noise.kind=instance"],
        ),
    ]


def train(out, *arguments):
    command = [sys.executable, "-m", "distlnl", "train", "--out", out, "--json", *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def peers(out):
    """cleanlab, and a ceiling that knows the other rows' true labels and the noise matrix."""
    work = RankWorkspace(Run.at(out), Group(), Link())
    work.build(None)
    work.fill(None)
    x, x_test = (work.splits[name].resident.float().numpy() for name in ("train", "test"))
    x, x_test = normalize(x - x.mean(0)), normalize(x_test - x.mean(0))
    given, truth, test = (
        work.train.given.numpy(),
        work.truth.numpy(),
        work.splits["test"].given.numpy(),
    )
    head, folds = (
        LogisticRegression(C=3, max_iter=300),
        StratifiedKFold(4, shuffle=True, random_state=0),
    )

    def scores(flagged, labels, predicted):
        wrong = given != truth
        f1 = 2 * (flagged & wrong).sum() / max(flagged.sum() + wrong.sum(), 1)
        return (
            f1,
            (labels == truth).mean(),
            (labels != truth)[~wrong].mean(),
            balanced_accuracy_score(test, predicted),
        )

    p = cross_val_predict(head, x, given, cv=folds, method="predict_proba")
    flagged = find_label_issues(given, p, n_jobs=1)
    predicted = head.fit(x[~flagged], given[~flagged]).predict(x_test)
    cleanlab = scores(flagged, np.where(flagged, p.argmax(1), given), predicted)

    noise = np.zeros((p.shape[1],) * 2)
    np.add.at(noise, (truth, given), 1)
    q = (
        cross_val_predict(head, x, truth, cv=folds, method="predict_proba")
        * normalize(noise, "l1").T[given]
    )
    fair = head.fit(x, truth).decision_function(x_test) - np.log(np.bincount(truth))
    flagged = normalize(q, "l1")[np.arange(len(q)), given] < 0.5
    return cleanlab, scores(flagged, q.argmax(1), fair.argmax(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A folder for datasets and runs.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Each cell is cleanlab / distlnl / ceiling, in percent.")
    for tuned in (True, False):
        print()
        header(
            "Labels (right before)",
            "Detection F1",
            "Right after",
            "Right ones broken",
            "Test, mean per class",
        )
        for number, (used, name, arguments) in enumerate(cases(options.data, options.work)):
            if used == tuned:
                result = train(options.work / f"runs/{number}", *arguments())
                audit, (cleanlab, ceiling) = result["truth"], peers(options.work / f"runs/{number}")
                ours = (
                    audit["f1"],
                    audit["right_after"]["value"],
                    audit["broken"]["value"],
                    result["scores"]["test"]["mean_per_class"],
                )
                cells = (
                    f"{100 * a:.1f} / **{100 * b:.1f}** / {100 * c:.1f}"
                    for a, b, c in zip(cleanlab, ours, ceiling, strict=True)
                )
                row(f"{name} ({100 * audit['right_before']['value']:.1f})", *cells)


if __name__ == "__main__":
    main()
