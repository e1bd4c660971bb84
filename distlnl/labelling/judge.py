"""Judging each label by other rows only: its neighbours, and a head that never saw it.

A head trained on the given labels yields a careful belief. Letting heads and neighbours learn from
that belief in turns yields a bold one. A probe of the labels decides how far to go between them.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from distlnl.data import chance
from distlnl.hardware import release_memory
from distlnl.labelling.case import Case
from distlnl.labelling.linear import Heads
from distlnl.labelling.noise import Evidence, blend, spare_small_classes
from distlnl.labelling.probe import Probe, careful_belief, probe
from distlnl.labelling.table import Columns, assemble, take
from distlnl.labelling.topic import off_topic
from distlnl.neighbors.duplicates import copy_cosine, group_copies
from distlnl.neighbors.exact import Neighbours
from distlnl.neighbors.search import SearchRecord, self_join
from distlnl.neighbors.vote import votes

NEIGHBOURS = 20
VOTE_TEMPERATURE = 0.05
FOLDS = 4
PENALTY = 0.3
ROUNDS = 3
START_POWER = 5.0
TARGET_POWER = 2.0
HEAD_SHARE = 0.7
SHARPENING = 1.35
_BALLOT = 3
_CLEAR_GAIN = 0.04
"""In log-likelihood a row: what structured noise must explain beyond plain confusion."""


@dataclass(frozen=True, slots=True)
class Judgement:
    belief: Columns
    """ln q, the probabilities of each row's true class."""
    off_topic: Tensor
    first_copy: Tensor
    """[n] the lowest id among each row's copies and itself."""
    weight: Tensor
    """[n] what each row should count: copies share one vote; unlabelled and off-topic have none."""
    neighbours: Tensor
    """[n, 3] the ids of the nearest rows."""
    copy_cosine: float
    probe: Probe
    search: SearchRecord


def judge(case: Case) -> Judgement:
    """Collective."""
    group, codec, given = case.group, case.codec, case.given
    found, search = self_join(group, case.vectors, case.total, NEIGHBOURS, seed=case.seed)
    cosine = copy_cosine(group, found)
    first, copies = group_copies(group, found, cosine, case.total)
    case = replace(case, weight=case.weight * (given >= 0) / copies)
    panel = _Panel(case, found, first)

    release_memory()
    panel.heads.fit(codec.certain(given), 15)
    plain = copy(panel.heads)
    sample = panel.evidence_of(plain).sample(case.seed)
    result = probe(sample)
    release_memory()
    if result.informative:
        bold, noise = panel.deliberate()
        away = off_topic(case, found, panel.say, bold.information(noise, case.class_sizes))
        bold = replace(bold, rows=bold.belief(noise))
        # Predicting again is cheaper than holding one more table meanwhile.
        belief = careful_belief(panel.evidence_of(plain), sample, result)
        if result.boldness < 1:
            # To a plain head, labels that slip from one class into another look like classes that
            # overlap. A head that learns through the noise matrix can tell the two apart.
            panel.heads.fit_through(noise, given, 12)
            second = probe(panel.evidence_of(panel.heads).sample(case.seed))
            if second.likelihood > result.likelihood + _CLEAR_GAIN * result.rows:
                result = second
        belief = blend(codec, given, belief, bold.rows, result.boldness)
        del bold
    else:
        belief = careful_belief(panel.evidence_of(plain), sample, result)
        away = torch.zeros_like(case.pinned)
    return Judgement(
        panel.settled(belief),
        away,
        first,
        case.weight * ~away,
        found.ids[:, :3].clone(),
        cosine,
        result,
        search,
    )


class _Panel:
    """The two witnesses. Copies share a fold and are not each other's neighbours."""

    def __init__(self, case: Case, found: Neighbours, first: Tensor) -> None:
        self._case, self._found, group = case, found, case.group
        others = found.ids.flatten().clamp(min=0).long()
        counts = group.fetch(case.weight, others, case.total).view_as(found.cosines)
        counts *= group.fetch(first, others, case.total).view_as(found.ids) != first[:, None]
        self.say = (found.cosines / VOTE_TEMPERATURE + counts.log()).softmax(1).nan_to_num_()
        """[n, k] each neighbour's share of the vote."""
        folds = chance.integers(case.seed, "folds", first) % FOLDS
        self.heads = Heads(case, PENALTY, folds)

    def evidence_of(self, heads: Heads) -> Evidence:
        chunks = self._case.codec.chunks(len(self.say))
        return self._evidence((rows, heads.logits(rows)) for rows in chunks)

    def _evidence(self, logits: Iterable[tuple[slice, Tensor]]) -> Evidence:
        case = self._case
        parts = (case.codec.compress(part, case.given[rows]) for rows, part in logits)
        rows = assemble(parts, len(case.given))
        return Evidence(case.group, case.codec, rows, case.given, case.weight * ~case.pinned)

    def settled(self, belief: Columns) -> Columns:
        """A belief that respects small classes and trusted rows."""
        case = self._case
        belief = spare_small_classes(case.codec, case.given, belief, case.class_sizes)
        for name, column in case.codec.certain(case.given[case.pinned]).items():
            belief[name][case.pinned] = column
        return belief

    def deliberate(self) -> tuple[Evidence, Tensor]:
        """The bold evidence, and the noise matrix that goes with it."""
        case, evidence = self._case, self.evidence_of(self.heads)
        # Noise evens out a long tail, so there the first sharpening is left to favour the large
        # classes. Between classes of about one size, differences are more likely the noise's doing.
        evidence = evidence.sharpened(START_POWER, evidence.prior() ** (1 - case.inequality(5)))
        noise = evidence.sample(case.seed).fit_noise()[0]
        for _ in range(ROUNDS):
            # Each line replaces the table before it, so that no more than two are held.
            evidence = replace(evidence, rows=evidence.belief(noise))
            evidence = replace(evidence, rows=self.settled(evidence.rows), weight=case.weight)
            prior = evidence.prior()
            evidence = evidence.sharpened(TARGET_POWER, torch.ones_like(prior))
            self.heads.fit(evidence.rows, 8)
            evidence = self._evidence(self._testimony(evidence.rows, prior))
            evidence = evidence.sharpened(SHARPENING, prior)
            release_memory()
            noise = evidence.sample(case.seed).fit_noise()[0]
        return evidence, noise

    def _testimony(self, targets: Columns, prior: Tensor) -> Iterator[tuple[slice, Tensor]]:
        case = self._case

        def ballot(rows: slice) -> Columns:
            p, candidates, _ = case.codec.candidates(take(targets, rows))
            shares, places = p.topk(min(_BALLOT, p.shape[1]))
            return {"choices": candidates.gather(1, places).int(), "shares": shares}

        choices, shares = case.codec.build(ballot, len(case.given)).values()
        for rows, vote in votes(
            case.group, self._found.ids, self.say, choices, shares, case.total, case.codec.classes
        ):
            heard = (vote + 0.02 * prior).log()
            yield rows, torch.lerp(heard, self.heads.logits(rows).log_softmax(1), HEAD_SHARE)
