"""The noise protocols of the literature, for experiments: labels are spoilt as a run starts."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from distlnl.collectives import Group
from distlnl.data import chance
from distlnl.data.augment import Preprocessing
from distlnl.data.plan import class_places
from distlnl.data.samples import Samples
from distlnl.data.stream import Stream
from distlnl.errors import ConfigError
from distlnl.settings import Settings, nearest

_CIFAR10 = {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}
_CIFAR100_SUPERCLASSES = """
    4 30 55 72 95; 1 32 67 73 91; 54 62 70 82 92; 9 10 16 28 61; 0 51 53 57 83;
    22 39 40 86 87; 5 20 25 84 94; 6 7 14 18 24; 3 42 43 88 97; 12 17 37 68 76;
    23 33 49 60 71; 15 19 21 31 38; 34 63 64 66 75; 26 45 77 79 99; 2 11 35 46 98;
    27 29 44 78 93; 36 50 65 74 80; 47 52 56 59 96; 8 13 48 58 90; 41 69 81 85 89
"""
_CIFAR100 = {
    int(member): int(cycle[(place + 1) % 5])
    for cycle in map(str.split, _CIFAR100_SUPERCLASSES.split(";"))
    for place, member in enumerate(cycle)
}


class NoiseSettings(Settings):
    model_config = Settings.model_config | {"coerce_numbers_to_str": True}

    kind: Literal["symmetric", "exclusive", "cifar10", "cifar100", "map", "instance"] = "symmetric"
    """Redraw from all classes, or from the other ones; the asymmetric noise of CIFAR-10 or
    CIFAR-100; follow `noise.map`; or let the pixels decide (Xia et al., 2020)."""
    rate: float = Field(default=0, ge=0, le=1)
    """The probability with which a train label is spoilt. The dataset's labels count as true."""
    map: dict[str, str] | None = None
    """For `map`: from a class's name to the one that it is mistaken for."""
    imbalance: float = Field(default=1, ge=1)
    """First thin the classes, in their order, until the first is this many times the last."""

    @model_validator(mode="after")
    def _map_goes_with_its_kind(self) -> Self:
        if (self.kind == "map") != bool(self.map):
            raise ConfigError("noise.kind=map and noise.map go together. Set both or neither.")
        return self

    @property
    def active(self) -> bool:
        return self.rate > 0 or self.imbalance > 1

    def targets(self, classes: tuple[str, ...]) -> Tensor:
        """[C] what asymmetric noise turns each class into."""
        ids = {name: number for number, name in enumerate(classes)}
        if self.kind in ("cifar10", "cifar100"):
            count = 10 if self.kind == "cifar10" else 100
            if len(classes) != count:
                raise ConfigError(
                    f"noise.kind={self.kind} needs {count} classes, not {len(classes)}."
                )
            names = in_order(classes)
            pairs = {
                names[a]: names[b] for a, b in (_CIFAR10 if count == 10 else _CIFAR100).items()
            }
        else:
            pairs = self.map or {}
        for name in (*pairs, *pairs.values()):
            if name not in ids:
                raise ConfigError(f"noise.map: there is no class {name!r}.{nearest(name, ids)}")
        return torch.tensor([ids[pairs.get(name, name)] for name in classes])


def in_order(classes: tuple[str, ...]) -> list[str]:
    """The classes as papers number them: by value if they are numbers, else by name."""
    return sorted(classes, key=int if all(name.isdecimal() for name in classes) else None)


def tail_sizes(largest: int, imbalance: float, classes: int) -> Tensor:
    steps = torch.arange(classes, dtype=torch.float64) / max(classes - 1, 1)
    return (largest * imbalance**-steps + 1e-9).floor().long()


def thinned(group: Group, samples: Samples, imbalance: float, seed: int) -> Tensor:
    """[n] the rows that a long tail leaves out. Collective."""
    classes, labels = samples.split.classes, samples.given
    places, sizes = class_places(group, labels, len(classes))
    largest = int(group.max(torch.cat([sizes[labels >= 0], sizes.new_zeros(1)]).max()))
    rank = {name: place for place, name in enumerate(in_order(classes))}
    kept = tail_sizes(largest, imbalance, len(classes))[[rank[name] for name in classes]]
    return (labels >= 0) & (chance.shuffled(places, sizes, seed, "tail", labels) >= kept[labels])


def spoilt(samples: Samples, settings: NoiseSettings, seed: int, threads: int) -> Tensor:
    """[n] the labels with noise."""
    labels, classes = samples.given, len(samples.split.classes)
    first, second = (chance.uniform(seed, name, samples.ids) for name in ("spoil", "spoil to"))
    rate: Tensor | float = settings.rate
    if settings.kind == "symmetric":
        other = (second * classes).long()
    elif settings.kind == "exclusive":
        other = (labels + 1 + (second * (classes - 1)).long()) % classes
    elif settings.kind == "instance":
        normal = torch.distributions.Normal(settings.rate, 0.1)
        low, high = normal.cdf(torch.tensor([0.0, 1.0]))
        rate = normal.icdf(torch.lerp(low, high, chance.uniform(seed, "rate", samples.ids)))
        other = _by_pixels(samples, second, seed, threads)
    else:
        other = settings.targets(samples.split.classes)[labels]
    return torch.where((first < rate) & (labels >= 0), other, labels)


def _by_pixels(samples: Samples, drawn: Tensor, seed: int, threads: int) -> Tensor:
    """Another class for each row, by a random projection of its picture at 32 px."""
    stream, classes = Stream(Preprocessing(32, 1.0, (), ()), threads), len(samples.split.classes)
    other = samples.given.clone()
    for true in samples.given[samples.given >= 0].unique().tolist():
        generator = torch.Generator().manual_seed(chance.seed(seed, "instance", true))
        projection, rows = (
            torch.randn(32 * 32 * 3, classes, generator=generator),
            samples.given == true,
        )
        batches = samples.subset(rows).pictures(stream, 512)
        scores = torch.cat([batch.pixels.flatten(1) / 255 @ projection for batch in batches])
        scores[:, true] = -torch.inf
        below = scores.softmax(1).cumsum(1)
        other[rows] = (below <= drawn[rows, None] * below[:, -1:]).sum(1)
    return other
