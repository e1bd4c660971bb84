"""Sel-CL's stages. Mixing and contrast run over the global batch, whatever the ranks."""

from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor
from torch.nn import functional

from distlnl.data import chance
from distlnl.labelling.table import one_hot
from distlnl.methods import correcting
from distlnl.methods.base import Batch, Outcome, Stage, Workspace
from distlnl.methods.selcl.losses import Identities, pair_losses, unsupervised_loss
from distlnl.methods.selcl.memory import Memory
from distlnl.models.network import Network
from distlnl.neighbors.search import KnnSettings, self_join
from distlnl.neighbors.select import Poll, by_quota, pair_cosine
from distlnl.neighbors.selector import by_selector

SIMILARITY_WEIGHT, SIMILARITY_CLIP = 0.01, 0.25
_EPOCHS_WITHOUT_QUEUE = 3


class Everyone:
    """The global batch as one rank sees it. Padding and held-out rows are not `real`."""

    def __init__(self, batch: Batch) -> None:
        group = self.group = batch.group
        self._coins, self.luck = batch.coins, group.gather(batch.luck)
        self.real = group.gather(batch.weight) > 0
        self.given = group.gather(batch.given)
        self.inputs = [group.gather(view) for view in batch.inputs]
        self.mine = group.place_of(len(batch.given))

    def partners(self, view: int) -> tuple[Tensor, Tensor]:
        """A permutation [G] of the real rows, and the larger share of a mix."""
        shuffled = torch.where(self.real, self.luck[:, view, 0], 2).argsort(stable=True)
        return shuffled[(self.real.cumsum(0) - 1).clamp(min=0)], self.share(view)

    def share(self, coin: int) -> Tensor:
        return torch.maximum(self._coins[coin], 1 - self._coins[coin])

    def mixed(self, view: int, major: Tensor | slice, minor: Tensor, lam: Tensor) -> Tensor:
        inputs = self.inputs[view]
        return torch.lerp(inputs[minor].float(), inputs[major].float(), lam)

    def by_view(self, values: Tensor) -> Tensor:
        """All ranks' values [2G, ...] from this rank's [2B, ...], with gradients."""
        return (
            self.group.gather(values.unflatten(0, (2, -1)).transpose(0, 1))
            .transpose(0, 1)
            .flatten(0, 1)
        )


class _Contrast:
    """One step's mixed pictures, in the pair queue already, and their unsupervised loss."""

    def __init__(self, network: Network, batch: Batch) -> None:
        memory, group = cast(Memory, network.extras), batch.group
        memory.follow(network)
        everyone = self.everyone = Everyone(batch)
        ids = group.gather(batch.ids).masked_fill(~everyone.real, -1)
        who = self.who = Identities(
            ids, everyone.given, *(group.gather(batch.rows[n]) for n in ("confident", "embedding"))
        )
        mine, lanes = everyone.mine, torch.arange(len(ids), device=ids.device)
        mixes = [everyone.partners(view) for view in (0, 1)]
        self.inputs = torch.cat(
            [everyone.mixed(v, mine, pi[mine], lam) for v, (pi, lam) in enumerate(mixes)]
        )
        lam = torch.cat([lam.expand(len(batch.ids)) for _, lam in mixes])
        self.pictures = (
            who[lanes[mine].repeat(2)],
            who[torch.cat([pi[mine] for pi, _ in mixes])],
            lam,
        )
        self.own = torch.cat([lanes[mine], lanes[mine] + len(ids)])
        self.columns = who[lanes.repeat(2)]

        key, vote = map(everyone.by_view, memory.recall(self.inputs))
        queued = {
            name: getattr(self.columns, name) for name in ("ids", "given", "confident", "embedding")
        }
        self.own_queued = memory.pairs.push(everyone.real.repeat(2), key=key, vote=vote, **queued)[
            self.own
        ]

        self.features, key = network.encode(batch.inputs[0]), memory.recall(batch.inputs[1])[0]
        self.unsupervised = unsupervised_loss(
            memory.embed(self.features), key, memory.keys["key"].clone()
        )
        memory.keys.push(everyone.real, key=group.gather(key))


@dataclass(frozen=True, kw_only=True)
class Unsupervised(Stage):
    """Uns-CL: each picture's only partner is its other view."""

    idle: ClassVar[tuple[str, ...]] = ("head.",)

    def step(self, network: Network, batch: Batch) -> Outcome:
        contrast = _Contrast(network, batch)
        return Outcome(contrast.unsupervised, network.head(contrast.features))


@dataclass(frozen=True, slots=True)
class Selection:
    knn: KnnSettings
    alpha: float
    beta: float
    learned: bool

    def __call__(self, work: Workspace) -> None:
        """Choose the confident rows and `gamma` anew, and tell the pair queue."""
        memory, group = cast(Memory, work.network.extras), work.group
        with torch.no_grad():
            parts = work.features().split(8192)
            vectors = torch.cat(
                [memory.embed(part.to(group.device)).half().cpu() for part in parts]
            )
        # Held-out rows test the network later, so their labels must not steer it.
        given = work.given.masked_fill(work.held_out, -1)
        vectors[given < 0] = torch.nan
        typical = int(work.class_sizes[work.class_sizes > 0].median())
        k = self.knn.k or max(1, min(250, typical // 2))
        found = self_join(group, vectors, work.total, k, seed=work.seed, recall=self.knn.recall)[
            0
        ].ids
        poll, seed = (
            Poll(group, work.total, work.codec.classes, found, given),
            chance.seed(work.seed, len(work.notes["history"])),
        )
        confident = (
            by_selector(poll, vectors, seed) if self.learned else by_quota(poll, self.alpha)
        ) | work.pinned
        memory.gamma.fill_(pair_cosine(poll, vectors, confident, self.beta, seed))
        work.rows |= {"confident": confident, "embedding": vectors.nan_to_num_()}
        for name in ("confident", "embedding"):
            memory.pairs[name].copy_(
                group.fetch(work.rows[name], memory.pairs["ids"].clamp(min=0), work.total)
            )


@dataclass(frozen=True, kw_only=True)
class Selective(Stage):
    """Contrast, classification and similarity. With no `selection`, every label is confident."""

    selection: Selection | None = None

    terms: ClassVar[tuple[str, ...]] = ("loss_contrast", "loss_class", "loss_similarity")

    def begin(self, work: Workspace) -> None:
        self.after_epoch(work, 0)

    def after_epoch(self, work: Workspace, epoch: int) -> None:
        done = len(work.notes["history"]) + (epoch > 0)
        cast(Memory, work.network.extras).queue_counts.fill_(done >= _EPOCHS_WITHOUT_QUEUE)
        if self.selection and epoch % self.selection.knn.every == 0:
            self.selection(work)

    def step(self, network: Network, batch: Batch) -> Outcome:
        memory, contrast = cast(Memory, network.extras), _Contrast(network, batch)
        everyone, features = contrast.everyone, network.encode(contrast.inputs)
        anchors = memory.embed(features), network.head(features).softmax(1)
        classification = _classification(network, everyone, contrast.who.confident & everyone.real)
        with torch.autocast(features.device.type, enabled=False):
            in_batch = everyone.by_view(anchors[0]), everyone.by_view(anchors[1]), contrast.columns
            queued = memory.pairs["key"], memory.pairs["vote"], memory.queued()
            near = pair_losses(anchors, contrast.pictures, in_batch, contrast.own, memory.gamma)
            far = pair_losses(anchors, contrast.pictures, queued, contrast.own_queued, memory.gamma)
        mixed, similarity, partners = (
            (one + other * memory.queue_counts).view(2, -1).mean(0)
            for one, other in zip(near, far, strict=True)
        )
        loss = mixed + contrast.unsupervised * (partners < 2) + classification
        clipped = SIMILARITY_WEIGHT * similarity, SIMILARITY_CLIP
        return Outcome(
            loss,
            network.head(contrast.features),
            dict(zip(self.terms, (mixed, classification, similarity), strict=True)),
            clipped,
        )


def _classification(network: Network, everyone: Everyone, confident: Tensor) -> Tensor:
    """[B] mixup cross-entropy on a batch drawn, with replacement, from the confident rows."""
    members, count = confident.byte().argsort(descending=True, stable=True), confident.sum()
    drawn = members[(everyone.luck[:, 0, 1] * count).long()]
    major, inputs, targets = drawn[everyone.mine], [], []
    for view in (0, 1):
        minor, lam = drawn[everyone.partners(view)[0][everyone.mine]], everyone.share(2 + view)
        inputs.append(everyone.mixed(view, major, minor, lam))
        both = (one_hot(everyone.given[rows], network.head.out_features) for rows in (minor, major))
        targets.append(torch.lerp(next(both), next(both), lam))
    losses = functional.cross_entropy(
        network(torch.cat(inputs)), torch.cat(targets), reduction="none"
    )
    return losses.view(2, -1).mean(0) * (count > 0)


@dataclass(frozen=True, kw_only=True)
class FineTune(Stage):
    """Sel-CL+: a fresh classifier, and mixup on the confident rows alone."""

    bootstrap_from: float
    blank: bool
    """Start the classifier at zero: on pretrained features, small steps never undo a random one."""

    idle: ClassVar[tuple[str, ...]] = ("extras.",)

    def begin(self, work: Workspace) -> None:
        correcting.probe_network(work)
        work.renew("head")
        for parameter in work.network.head.parameters() if self.blank else ():
            parameter.detach().zero_()

    def takes(self, work: Workspace) -> Tensor:
        return work.rows["confident"]

    def after_epoch(self, work: Workspace, epoch: int) -> None:
        if epoch >= self.bootstrap_from * self.epochs - 1e-6 and epoch < self.epochs:
            work.rows["own_choice"] = work.codec.best(work.evidence().rows).int()

    def step(self, network: Network, batch: Batch) -> Outcome:
        everyone, classes = Everyone(batch), network.head.out_features
        choice = one_hot(batch.group.gather(batch.rows["own_choice"]), classes)
        targets = torch.lerp(one_hot(everyone.given, classes), choice, 0.2)
        partners, lam = everyone.partners(0)
        mine, minor = everyone.mine, partners[everyone.mine]
        logits = network(everyone.mixed(0, mine, minor, lam))
        mixed = torch.lerp(targets[minor], targets[mine], lam)
        return Outcome(functional.cross_entropy(logits, mixed, reduction="none"), logits)
