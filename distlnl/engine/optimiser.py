"""A stage's optimiser, with a state that can be stored as plain tensors."""

import torch
from torch import Tensor, nn

from distlnl.config import OptimSettings
from distlnl.models.network import Network, batch_norms


class Optimiser:
    def __init__(self, network: Network, settings: OptimSettings, *, pretrained: bool) -> None:
        adamw = settings.name == "adamw"
        factor = settings.encoder_factor or 1.0
        if settings.encoder_factor is None and pretrained and adamw:
            factor = 0.3 if batch_norms(network) else 0.02
        self._named = {name: p for name, p in network.named_parameters() if p.requires_grad}
        members: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for name, parameter in self._named.items():
            # The published SGD recipes decay biases and norms too.
            kind = factor if name.startswith("encoder.") else 1.0, parameter.ndim > 1 or not adamw
            members.setdefault(kind, []).append(parameter)
        groups = [
            {
                "params": parameters,
                "factor": factor,
                "weight_decay": settings.weight_decay if decays else 0.0,
            }
            for (factor, decays), parameters in members.items()
        ]
        self.torch: torch.optim.Optimizer = (
            torch.optim.AdamW(groups, fused=True)
            if adamw
            else torch.optim.SGD(groups, momentum=0.9, fused=True)
        )

    def set_rate(self, lr: float) -> None:
        for group in self.torch.param_groups:
            group["lr"] = lr * group["factor"]

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self._named.items()
            for key, value in self.torch.state.get(parameter, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for path, value in state.items():
            name, _, key = path.rpartition("/")
            parameter = self._named[name]
            # Fused kernels walk memory in order: a moment must be laid out as its parameter is.
            like = (
                torch.empty_like(value, device=parameter.device)
                if key == "step"
                else torch.empty_like(parameter)
            )
            self.torch.state[parameter][key] = like.copy_(value)
