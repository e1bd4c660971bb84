"""What Sel-CL keeps beside the network: a projection, a slow copy, two queues."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from distlnl.methods.selcl.losses import Identities
from distlnl.models.network import Network

WIDTH = 128


class Queue(nn.Module):
    """First in, first out. One more place at the end takes what is pushed but not real."""

    cursor: Tensor

    def __init__(self, **columns: Tensor) -> None:
        super().__init__()
        self.register_buffer("cursor", torch.zeros((), dtype=torch.int64))
        for name, column in columns.items():
            self.register_buffer(name, torch.cat([column, column[:1]]))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)[:-1]

    @torch.no_grad()
    def push(self, real: Tensor, **values: Tensor) -> Tensor:
        """Returns the place [M] of each row."""
        size = len(self[next(iter(values))])
        places = torch.where(real, (self.cursor + real.cumsum(0) - 1) % size, size)
        for name, value in values.items():
            column = self.get_buffer(name)
            column[places] = value.to(column.dtype)
        self.cursor.add_(real.sum())
        return places


class Memory(nn.Module):
    gamma: Tensor
    """The cosine from which two rows of one class are a confident pair."""
    queue_counts: Tensor
    """1 once the pair queue takes part in the loss."""

    def __init__(self, network: Network, queue: int, momentum: float) -> None:
        super().__init__()
        self.projection = nn.Linear(network.head.in_features, WIDTH)
        self.slow = copy.deepcopy(nn.ModuleList([network.encoder, network.head, self.projection]))
        self.slow.requires_grad_(False)
        self._momentum = momentum
        self.keys = Queue(key=functional.normalize(torch.randn(queue // 2, WIDTH)))
        self.pairs = Queue(
            key=torch.zeros(queue, WIDTH),
            vote=torch.zeros(queue, network.head.out_features),
            ids=torch.full((queue,), -1),
            given=torch.zeros(queue, dtype=torch.int64),
            confident=torch.zeros(queue, dtype=torch.bool),
            embedding=torch.zeros(queue, WIDTH, dtype=torch.float16),
        )
        self.register_buffer("gamma", torch.tensor(torch.inf))
        self.register_buffer("queue_counts", torch.zeros(()))

    def queued(self) -> Identities:
        return Identities(
            *(self.pairs[name] for name in ("ids", "given", "confident", "embedding"))
        )

    def embed(self, features: Tensor) -> Tensor:
        return functional.normalize(self.projection(features.float()).float())

    @torch.no_grad()
    def follow(self, network: Network) -> None:
        """Move the slow copy toward the network."""
        live = nn.ModuleList([network.encoder, network.head, self.projection])
        torch._foreach_lerp_(
            list(self.slow.parameters()), list(live.parameters()), 1 - self._momentum
        )
        for mine, theirs in zip(self.slow[1].buffers(), network.head.buffers(), strict=True):
            mine.copy_(theirs)

    @torch.no_grad()
    def recall(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The slow copy's embeddings [B, E] and predictions [B, C]."""
        encoder, head, projection = self.slow
        features = inputs.float() if inputs.ndim == 2 else encoder(inputs)
        return functional.normalize(projection(features).float()), head(features).softmax(1)
