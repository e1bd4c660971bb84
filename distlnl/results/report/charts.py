"""Line charts, laid out for the `chart` macro to draw as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Points = list[tuple[float, float]]

_SHARES = {
    "Accuracy": {
        "test_accuracy": "test",
        "val_accuracy": "val",
        "validation_accuracy": "validation rows",
        "agreement": "given labels, trained on",
        "held_out_agreement": "given labels, held out",
    },
    "Labels": {
        "labels_right": "right, by the true labels",
        "labels_changed": "changed",
        "confident_share": "selected as confident",
    },
}


@dataclass(frozen=True, slots=True)
class Chart:
    """Places run from 0 to 1, rightwards and upwards."""

    title: str
    lines: dict[str, Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[tuple[float, str]]
    """Where a stage begins, and its name."""


def chart(
    title: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    *,
    shares: bool,
    stages: dict[str, int] | None = None,
) -> Chart | None:
    """Values by epoch. None if there are none."""
    finite = {
        name: [(x, y) for x, y in points if math.isfinite(y)] for name, points in series.items()
    }
    if not any(finite.values()):
        return None
    xs, ys = zip(*(point for points in finite.values() for point in points), strict=True)
    left, right, levels = min(min(xs), 1), max(max(xs), 2), _ticks(min(ys), max(ys), 1e-3)

    def across(x: float) -> float:
        return (x - left) / (right - left)

    def up(y: float) -> float:
        return (y - levels[0]) / (levels[-1] - levels[0])

    return Chart(
        title,
        {name: [(across(x), up(y)) for x, y in found] for name, found in finite.items() if found},
        [(across(x), f"{x:g}") for x in _ticks(left, right, 1) if left <= x <= right],
        [(up(y), f"{100 * y:g}%" if shares else f"{y:g}") for y in levels],
        [(across(epoch), name) for name, epoch in (stages or {}).items() if epoch <= right],
    )


def _ticks(low: float, high: float, finest: float) -> list[float]:
    """At least two round values, from `low` or below to `high` or above."""
    rough = max((high - low) / 5, finest)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    last = math.ceil(high / step - 1e-9)
    return [n * step for n in range(min(math.floor(low / step), last - 1), last + 1)]


def training_charts(epochs: list[dict[str, Any]]) -> list[Chart]:
    stages = {epoch["stage"]: epoch["epoch"] for epoch in reversed(epochs)}
    scores: dict[str, dict[str, str]] = {}
    for key in dict.fromkeys(key for epoch in epochs for key in epoch):
        split, _, metric = key.partition("_")
        if split in ("val", "test", "validation") and metric != "accuracy":
            scores.setdefault(metric, {})[key] = split
    found = (
        chart(
            title,
            {
                name: [(epoch["epoch"], epoch[key]) for epoch in epochs if key in epoch]
                for key, name in keys.items()
            },
            shares=title in _SHARES,
            stages=stages if len(stages) > 1 else None,
        )
        for title, keys in {**scores, **_SHARES, "Loss": {"loss": "training"}}.items()
    )
    return [each for each in found if each]
