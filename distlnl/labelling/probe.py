"""How noisy are the labels, and how well can a model judge them? Read from the labels alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch

from distlnl.labelling.noise import Evidence, symmetric
from distlnl.labelling.table import Columns

_LEAST_NOISE = 0.004
"""Even labels that look clean have errors, and the blatant ones should show."""
_AMPLE_NOISE = 0.035
_FEWEST_ROWS = 30
_TIE = 2.0
"""In log-likelihood: about a 95% interval."""


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)


@dataclass(frozen=True, slots=True)
class Probe:
    """What the predictions of a model that never saw these rows show of it, and of the labels."""

    rows: int
    informative: bool
    """Whether the predictions agree with the labels clearly more often than chance would."""
    power: float = 1.0
    """The sharpening that calibrates them."""
    skill: float = 0.0
    """Their estimated accuracy on true classes: 0 is guessing by class size, 1 perfect."""
    noise: float = 0.0
    """The share of labels that contradict a picture which is clear."""
    likelihood: float = 0.0
    """The log-likelihood of the labels."""
    gain: float = 0.0
    """How much of it is lost if the labels are taken to be clean."""

    @property
    def proven_noise(self) -> float:
        """`noise`, less what a weak model or a small sample would find in clean labels too."""
        by_chance = min(2 + self.rows / 50, 10)
        return max(self.noise - (1 - self.skill) ** 3, 0) * _ramp(
            self.gain, by_chance, 2 * by_chance
        )

    @property
    def strength(self) -> float:
        return _ramp(self.skill, 0.45, 0.67)

    @property
    def boldness(self) -> float:
        """How far to follow a model that has taught itself, from 0 to 1.

        Self-teaching finds many more errors, but also explains overlap between classes as noise.
        It is safe where the model is strong and the noise is beyond doubt.
        """
        return self.strength * _ramp(self.proven_noise, 0, _AMPLE_NOISE)

    @property
    def blind(self) -> bool:
        """Whether there were enough rows to tell, and the pictures say nothing of their labels."""
        return not self.informative and self.rows >= 10 * _FEWEST_ROWS

    def remarks(self) -> list[str]:
        if not self.informative and not self.blind:
            return [
                f"On the {self.rows} rows that could test it, the network did not prove able to "
                "judge labels. None was changed."
            ]
        if self.blind:
            return [
                "The network predicts the labels no better than chance: it is too weak to judge "
                "them, or they do not belong to these pictures. No label was changed."
            ]
        if self.strength < 0.5:
            return [
                "The network is too weak to judge most labels, so only plain errors were changed. "
                "A pretrained or larger model, or a larger data.image_size, would find more."
            ]
        return []


def probe(evidence: Evidence) -> Probe:
    """Fit calibration and noise together to out-of-sample evidence. Collective."""
    group, codec, weight = evidence.group, evidence.codec, evidence.weight
    count, prior = float(group.sum(weight.sum())), evidence.prior()
    favoured = codec.best(
        codec.map(lambda logits: logits - prior.log(), evidence.given, evidence.rows)
    )
    said, given = (
        group.sum(torch.zeros(codec.classes).index_add_(0, ids, weight)).double()
        for ids in (favoured, evidence.given)
    )
    expected = float(said @ given) / max(count, 1)
    agreed = float(group.sum(weight[favoured == evidence.given].sum()))
    if count < _FEWEST_ROWS or agreed <= expected + 4 * math.sqrt(
        expected * (1 - expected / count) + 0.25
    ):
        return Probe(round(count), informative=False)

    def fit(power: float, iterations: int, rate: float) -> tuple[torch.Tensor, float]:
        return evidence.sharpened(power, prior).fit_noise(
            iterations, symmetric(codec.classes, rate)
        )

    power = _peak(lambda power: fit(power, 25, 0.1)[1])
    likelihood = fit(power, 25, 0.1)[1]
    # A sharper model with more noise explains few rows about as well. Of the explanations that
    # nearly tie, take the one with the least noise.
    low = power / 4
    for _ in range(5):
        middle = math.sqrt(low * power)
        low, power = (
            (low, middle) if fit(middle, 25, 0.1)[1] > likelihood - _TIE else (middle, power)
        )
    noise = fit(power, 25, 0.1)[0]
    clean = fit(_peak(lambda power: fit(power, 1, 1e-4)[1]), 1, 1e-4)[1]
    calibrated = evidence.sharpened(power, prior)
    sure = float(group.sum(weight @ codec.candidates(calibrated.rows)[0].amax(1))) / count
    prior = calibrated.prior()
    guess = float(prior @ prior)
    skill, rate = max((sure - guess) / (1 - guess), 0), 1 - float(prior @ noise.diagonal())
    return Probe(round(count), True, power, skill, rate, likelihood, likelihood - clean)


def _peak(function: Callable[[float], float], low: float = 0.1, high: float = 12) -> float:
    """Where a function with one peak has it: a golden-section search, on a log scale."""
    height = cache(lambda at: function(math.exp(at)))
    low, high, golden = math.log(low), math.log(high), (math.sqrt(5) - 1) / 2
    left, right = high - golden * (high - low), low + golden * (high - low)
    for _ in range(9):
        if height(left) >= height(right):
            high, right, left = right, left, right - golden * (right - low)
        else:
            low, left, right = left, right, left + golden * (high - left)
    return math.exp((low + high) / 2)


def careful_belief(evidence: Evidence, sample: Evidence, found: Probe) -> Columns:
    """ln q from calibrated evidence, with no more noise than the probe has proven."""
    classes, prior = evidence.codec.classes, sample.prior()
    if not found.informative:
        # Too faint to move a label, and still a suggestion for a row that has none.
        return evidence.sharpened(0.01, prior).belief(symmetric(classes, 1e-4))
    noise = sample.sharpened(found.power, prior).fit_noise(start=symmetric(classes, 0.1))[0]
    share = min(found.proven_noise / max(1 - float(prior @ noise.diagonal()), 1e-9), 1)
    noise = share * noise + (1 - share) * symmetric(classes, _LEAST_NOISE)
    evidence = evidence.sharpened(found.power, prior)
    return evidence.belief(noise)
