"""The methods side by side, with their defaults, at a size where plain training memorises noise.

`scratch` trains `small` for 70 epochs on 5,000 rows of DATA/cifar10n. `clean` tries nine PENCIL
settings on DATA/clothing with the frozen encoder.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from common import hardware, header, row
from sets import cifar

import distlnl
from distlnl.hardware import cpu_count

METHODS = {
    "`ce`": ["method=ce"],
    "`pencil`": ["method=pencil"],
    "`joint`, soft": ["method=joint"],
    "`joint`, hard": ["method=joint", "joint.update=hard"],
    "Sel-CL": ["method=selcl", "selcl.finetune=false"],
    "Sel-CL+": ["method=selcl"],
    "Sel-CL+, learned selector": ["method=selcl", "selcl.selector=learned"],
}
ASYMMETRIC = ["noise.kind=cifar10", "noise.rate=0.4"]


def train(dataset, truth, out, words, threads):
    torch.set_num_threads(threads)
    result = distlnl.train(
        dataset, out, truth=truth, overrides=["model.name=small", "epochs=70", *words]
    )
    last, audit = distlnl.inspect(out).epochs[-1], result.truth
    confident = (
        f"{100 * last['confident_right']:.1f} ({last['confident_share']:.0%} of rows)"
        if "confident_right" in last
        else ""
    )
    figures = (
        result.scores["test"].accuracy,
        audit.right_before.value,
        audit.right_after.value,
        audit.f1,
    )
    return *(f"{100 * figure:.1f}" for figure in figures), confident


def scratch(options):
    worst, clean = (
        cifar(options.data, options.work, column, 5000)[::2] for column in ("worst", "clean")
    )
    cases = [("`worst`", name, worst, words) for name, words in METHODS.items()]
    cases += [
        ("40% asymmetric", name, clean, words + ASYMMETRIC)
        for name, words in list(METHODS.items())[:4]
    ]
    header(
        "Noise",
        "Method",
        "Test, last",
        "Labels right before",
        "After",
        "Detection F1",
        "Confident set right",
    )
    threads = max(1, cpu_count() // options.jobs)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(train, *data, options.work / f"scratch/{n}", words, threads)
            for n, (_, _, data, words) in enumerate(cases)
        ]
        for (noise, name, _, _), run in zip(cases, runs, strict=True):
            row(noise, name, *run.result())


def clean(options):
    def accuracy(*words):
        out, settings = options.work / "clean" / "-".join(words), ["model.frozen=true", *words]
        return f"{100 * distlnl.train(options.work / 'clothing', out, overrides=settings).scores['test'].accuracy:.1f}"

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
    parser.add_argument("part", choices=["scratch", "clean"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A folder for datasets and runs.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time.")
    options = parser.parse_args()
    print(hardware())
    (scratch if options.part == "scratch" else clean)(options)


if __name__ == "__main__":
    main()
