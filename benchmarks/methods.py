"""The methods side by side, with their defaults, at a size where plain training memorises noise.

`scratch` trains `small` for 70 epochs on 5,000 rows of DATA/cifar10n. `pretrained` starts from the
frozen encoder on 20,000 rows. `clean` tries nine PENCIL settings on DATA/clothing, frozen too.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from common import hardware, header, row
from sets import cifar

import distlnl

METHODS = {
    "ce": ["method=ce"],
    "pencil": ["method=pencil"],
    "joint, soft": ["method=joint"],
    "joint, hard": ["method=joint", "joint.update=hard"],
    "Sel-CL+": ["method=selcl"],
    "Sel-CL+, learned selector": ["method=selcl", "selcl.selector=learned"],
}
ASYMMETRIC = ["noise.kind=cifar10", "noise.rate=0.4"]


def train(dataset, truth, out, words, threads):
    """The cells of a row of the table."""
    torch.set_num_threads(threads)
    result = distlnl.train(dataset, out, truth=truth, overrides=words)
    audit, epochs = result.truth, distlnl.inspect(out).epochs
    figures = result.scores["test"].accuracy, audit.right_before.value, audit.right_after.value
    remark = ""
    if contrast := [epoch for epoch in epochs if epoch["stage"] == "select and contrast"]:
        last = contrast[-1]
        remark = (
            f"Sel-CL alone {100 * last['test_accuracy']:.1f}; its confident set holds "
            f"{last['confident_share']:.0%} of the rows, {last['confident_right']:.1%} right"
        )
    return *(f"{100 * figure:.1f}" for figure in (*figures, audit.f1)), remark


def compare(options):
    scratch = options.part == "scratch"
    rows, names = (5000, list(METHODS)[:5]) if scratch else (20_000, list(METHODS))
    shared = ["model.name=small", "epochs=70"] if scratch else ["model.frozen=true", "epochs=10"]
    worst, clean = (
        cifar(options.data, options.work, name, rows)[::2] for name in ("worst", "clean")
    )
    # On cached features, Sel-CL's queue and search would be nearly all of the work.
    light = [] if scratch else ["selcl.queue=512", "knn.every=2"]
    cases = [("worst", name, worst, METHODS[name] + light * ("Sel" in name)) for name in names]
    cases += [("40% asymmetric", name, clean, METHODS[name] + ASYMMETRIC) for name in names[:4]]
    header("Noise", "Method", "Test, last", "Labels right before", "After", "Detection F1", "")
    threads, folder = max(1, torch.get_num_threads() // options.jobs), options.work / options.part
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(train, *data, folder / str(number), shared + words, threads)
            for number, (_, _, data, words) in enumerate(cases)
        ]
        for (noise, name, _, _), run in zip(cases, runs, strict=True):
            row(noise, name, *run.result())


def clean(options):
    def accuracy(*words):
        out, settings = options.work / "clean" / "-".join(words), ["model.frozen=true", *words]
        result = distlnl.train(options.work / "clothing", out, overrides=settings)
        return f"{100 * result.scores['test'].accuracy:.1f}"

    distlnl.pack(options.data / "clothing", options.work / "clothing")
    rates = 1000, 2000, 3000
    print(f"`ce`: {accuracy('method=ce')}")
    header("alpha", *(f"lambda {rate}" for rate in rates))
    for alpha in (0, 0.1, 0.2):
        row(
            alpha,
            *(
                accuracy("method=pencil", f"pencil.alpha={alpha}", f"pencil.label_lr={rate}")
                for rate in rates
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scratch", "pretrained", "clean"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A folder for datasets and runs.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time.")
    options = parser.parse_args()
    print(hardware())
    (clean if options.part == "clean" else compare)(options)


if __name__ == "__main__":
    main()
