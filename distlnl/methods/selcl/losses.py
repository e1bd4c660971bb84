"""Sel-CL's losses. An anchor is a mixed picture; columns are what it is compared with."""

from dataclasses import dataclass

import torch
from torch import Tensor

TEMPERATURE = 0.1


@dataclass(frozen=True, slots=True)
class Identities:
    """What the latest selection says of some pictures [M]. An id of -1 is an empty place."""

    ids: Tensor
    given: Tensor
    confident: Tensor
    embedding: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Identities":
        return Identities(
            self.ids[rows], self.given[rows], self.confident[rows], self.embedding[rows]
        )


def confident_pairs(some: Identities, others: Identities, gamma: Tensor) -> Tensor:
    """G [M, K]: the same label, and both confident or as close as `gamma`."""
    close = some.embedding.float() @ others.embedding.float().T >= gamma
    vouched = some.confident[:, None] & others.confident
    return (
        (some.given[:, None] == others.given)
        & (vouched | close)
        & (some.ids[:, None] != others.ids)
    )


def unsupervised_loss(embedding: Tensor, key: Tensor, negatives: Tensor) -> Tensor:
    """[B] how badly each embedding [B, E] tells its own key [B, E] from the negatives [Q, E]."""
    logits = torch.cat([(embedding * key).sum(1, keepdim=True), embedding @ negatives.T], 1)
    return -(logits / TEMPERATURE).log_softmax(1)[:, 0]


def contrastive_loss(
    cosines: Tensor, others: Tensor, major: Tensor, minor: Tensor, lam: Tensor
) -> Tensor:
    """[A] the mixup contrastive loss of each anchor, before its gate.

    Args:
        cosines: [A, K] of anchors and columns.
        others: [A, K] the columns that an anchor sees: all filled ones but its own.
        major, minor: [A, K] those of them that pair with the anchor's two pictures.
        lam: [A] the share of the major picture.
    """
    log_p = (cosines / TEMPERATURE).masked_fill(~others, -1e4).log_softmax(1)

    def mean(positives: Tensor) -> Tensor:
        return (log_p * positives).sum(1) / positives.sum(1).clamp(min=1)

    return -torch.lerp(mean(minor), mean(major), lam)


def similarity_loss(
    agreement: Tensor, others: Tensor, major: Tensor, minor: Tensor, lam: Tensor
) -> Tensor:
    """[A] binary cross-entropy of agreeing predictions [A, K] and pairs, summed over columns."""
    target = torch.lerp(minor.to(lam.dtype), major.to(lam.dtype), lam[:, None])
    agreement = agreement.clamp(0, 1)
    terms = target * (agreement + 1e-7).log() + (1 - target) * (1 - agreement + 1e-7).log()
    return -(terms * others).sum(1)


def pair_losses(
    anchors: tuple[Tensor, Tensor],
    pictures: tuple[Identities, Identities, Tensor],
    columns: tuple[Tensor, Tensor, Identities],
    own: Tensor,
    gamma: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Against one set of columns: the gated contrastive loss, the similarity loss and the partners.

    Args:
        anchors: embeddings [A, E] and predictions [A, C].
        pictures: each anchor's major and minor picture, and the major's share [A].
        columns: embeddings [K, E], predictions [K, C] and major pictures.
        own: [A] each anchor's place among the columns.

    Returns:
        Three tensors [A]. The last counts confident partners from other pictures.
    """
    (embedding, prediction), (first, second, lam), (keys, votes, who) = anchors, pictures, columns
    filled = who.ids >= 0
    others = filled & (torch.arange(len(filled), device=own.device) != own[:, None])
    partners = confident_pairs(first, who, gamma) & others
    major = partners | (others & (first.ids[:, None] == who.ids))
    minor = others & (confident_pairs(second, who, gamma) | (second.ids[:, None] == who.ids))
    count = partners.sum(1)
    contrast = contrastive_loss(embedding @ keys.T, others, major, minor, lam) * (count > 0)
    similarity = similarity_loss(prediction @ votes.T, others, major, minor, lam)
    return contrast, similarity / filled.sum().clamp(min=1), count
