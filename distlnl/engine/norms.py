"""BatchNorm across ranks. Its statistics are each rank's own, unless they would be too noisy."""

import torch
from torch import nn

from distlnl.collectives import Group
from distlnl.models.network import Network, batch_norms

_FEWEST_SAMPLES = 16


class Norms:
    """With few samples a rank, GPUs synchronise them and CPUs keep a pretrained network's."""

    def __init__(self, network: Network, group: Group, batch_size: int, pretrained: bool) -> None:
        few = batch_size < _FEWEST_SAMPLES * group.size
        if few and group.device.type == "cuda" and group.size > 1:
            network.encoder = nn.SyncBatchNorm.convert_sync_batchnorm(network.encoder)
        self._network, self._group, self._keeps = network, group, few and pretrained

    def train(self) -> None:
        """Put the whole network into training mode."""
        self._network.train()
        for norm in batch_norms(self._network) if self._keeps else ():
            norm.train(isinstance(norm, nn.SyncBatchNorm))

    def align(self) -> None:
        """Give every rank the statistics of rank 0, which are the ones committed. Collective."""
        buffers = [each for norm in batch_norms(self._network) for each in norm.buffers()]
        if buffers and self._group.size > 1:
            joined = self._group.broadcast(torch.cat([each.flatten().double() for each in buffers]))
            for buffer, values in zip(
                buffers, joined.split([b.numel() for b in buffers]), strict=True
            ):
                buffer.copy_(values.view_as(buffer))
