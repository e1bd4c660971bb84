"""A stage's optimiser, with a state that can be stored as plain tensors.

It calls torch's fused updates as functions: their classes import the compiler, which takes seconds.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from distlnl.config import OptimSettings
from distlnl.models.network import Network, batch_norms


class Optimiser:
    """`param_groups` and `step` are as `torch.GradScaler` expects them."""

    def __init__(self, network: Network, settings: OptimSettings, *, pretrained: bool) -> None:
        self._adamw, self.rate = settings.name == "adamw", 0.0
        factor = settings.encoder_factor or 1.0
        if settings.encoder_factor is None and pretrained and self._adamw:
            factor = 0.3 if batch_norms(network) else 0.02
        self._named = {name: p for name, p in network.named_parameters() if p.requires_grad}
        members: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for name, parameter in self._named.items():
            # The published SGD recipes decay biases and norms too.
            decays = parameter.ndim > 1 or not self._adamw
            kind = factor if name.startswith("encoder.") else 1.0, decays
            members.setdefault(kind, []).append(parameter)
        self.param_groups: list[dict[str, Any]] = [
            {"params": parameters, "factor": factor, "decay": (settings.weight_decay or 0) * decays}
            for (factor, decays), parameters in members.items()
        ]
        self._state = {parameter: self._fresh(parameter) for parameter in self._named.values()}

    def _fresh(self, parameter: Tensor) -> dict[str, Tensor]:
        """Fused kernels walk memory in order, so a moment is laid out as its parameter is."""
        names = ("exp_avg", "exp_avg_sq") if self._adamw else ("momentum_buffer",)
        steps = {"step": parameter.new_zeros(())} if self._adamw else {}
        return {name: torch.zeros_like(parameter) for name in names} | steps

    def zero_grad(self) -> None:
        for parameter in self._state:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            if not parameters:
                continue
            gradients = [p.grad for p in parameters]
            state = map(list, zip(*(self._state[p].values() for p in parameters), strict=True))
            options = {"lr": self.rate * group["factor"], "weight_decay": group["decay"]}
            options |= {"fused": True, "maximize": False}
            if self._adamw:
                means, squares, steps = state
                options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
                adamw(parameters, gradients, means, squares, [], steps, **options)
            else:
                options |= {"momentum": 0.9, "dampening": 0, "nesterov": False}
                sgd(parameters, gradients, next(state), **options)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self._named.items()
            for key, value in self._state[parameter].items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        own = self.state()
        for path, value in state.items():
            own[path].copy_(value)
