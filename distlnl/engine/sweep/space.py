"""What a sweep varies: ranges written as KEY=VALUE words, and each method's default ones."""

import math
from typing import Any, Literal

import yaml
from pydantic import BaseModel

from distlnl.config import Config
from distlnl.errors import ConfigError
from distlnl.methods.base import apportion
from distlnl.methods.pencil import Pencil, default_rate


class Range(BaseModel, frozen=True):
    kind: Literal["log", "range", "int", "choice"]
    values: list[Any]
    """The two ends, or all choices."""

    @classmethod
    def parse(cls, key: str, text: object) -> "Range | None":
        """None if `text` is a plain value. The forms need no quotes in a shell."""
        kind, colon, rest = str(text).strip().partition(":")
        if not colon or kind not in ("log", "range", "int", "choice"):
            return None
        try:
            if kind == "choice":
                values = yaml.safe_load(f"[{rest}]")
                sound = len({repr(value) for value in values}) == len(values) > 1
            else:
                low, high = values = [(int if kind == "int" else float)(n) for n in rest.split(":")]
                sound = (0 if kind == "log" else -math.inf) < low < high < math.inf
        except (ValueError, yaml.YAMLError):
            sound = False
        if not sound:
            raise ConfigError(
                f"{key} cannot be swept over {text}. Write range:LOW:HIGH, int:LOW:HIGH or "
                "log:LOW:HIGH (above 0) with LOW below HIGH, or choice:A,B with different values."
            )
        return cls.model_validate({"kind": kind, "values": values})

    def __contains__(self, value: object) -> bool:
        if self.kind == "choice":
            return value in self.values
        number = int if self.kind == "int" else int | float
        return isinstance(value, number) and self.values[0] <= value <= self.values[1]

    def __str__(self) -> str:
        return (
            f"{self.kind}:{(',' if self.kind == 'choice' else ':').join(map(brief, self.values))}"
        )


Space = dict[str, Range]
Point = dict[str, Any]


def brief(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(brief, value))}]"
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)


def default_space(config: Config, classes: int) -> tuple[Space, Point]:
    """Ranges around a resolved config's values, and those values."""
    values, space, centre = config.flat(), {}, {}

    def around(key: str, factor: float, default: float | None = None) -> None:
        centre[key] = value = values[key] or default
        if isinstance(value, list):
            scales = [factor**power for power in (-1, -0.5, 0, 0.5, 1)]
            choices = [[each * scale for each in value] for scale in scales]
            space[key] = Range(kind="choice", values=choices)
        elif value:
            space[key] = Range(kind="log", values=[value / factor, value * factor])

    def between(key: str, low: float, high: float, default: float = 0) -> None:
        centre[key] = value = default if values[key] is None else values[key]
        space[key] = Range(kind="range", values=[min(low, value), max(high, value)])

    if isinstance(pencil := config.chosen, Pencil):
        # None of these reaches the warm-up, so all trials share it.
        visits = apportion(config.epochs or 1, pencil.proportions)[1]
        around("pencil.learn_lr", 10, config.optim.lr)
        between("pencil.alpha", 0, 2 / classes, 1 / classes)
        between("pencil.beta", 0, 1)
        around("pencil.label_lr", 4, default_rate(visits) * classes * pencil.reference_batch)
        return space, centre
    around("optim.lr", 10)
    if config.method == "joint":
        between("joint.alpha", 0.2, 1.6)
        between("joint.beta", 0, 1)
    elif config.method == "selcl":
        between("selcl.alpha", 0.25, 0.75)
        between("selcl.beta", 0, 0.5)
    else:
        around("optim.weight_decay", 10)
    if config.method == "dldl":
        between("dldl.epsilon", 0, 0.2)
        around("dldl.sigma", 3)
    return space, {key: centre[key] for key in space}
