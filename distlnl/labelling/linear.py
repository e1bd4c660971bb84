"""Linear softmax heads on features that are spread over the ranks, solved by L-BFGS."""

from collections.abc import Callable

import torch
from torch import Tensor

from distlnl.data import chance
from distlnl.data.plan import class_places
from distlnl.labelling.case import Case
from distlnl.labelling.table import Columns, take

_FIT_ROWS, _FIT_ROWS_A_CLASS = 200_000, 500
_BIAS_PENALTY = 0.1

_Likelihood = Callable[[slice, Tensor], tuple[Tensor, Tensor]]
"""From ln p [heads, C, m] of some rows: their log-likelihood, and the p that it pulls toward."""


class Heads:
    """Several heads at once, each blind to one fold of the rows; or one that sees them all.

    Large classes are sampled and their rows weighted up, so the cost does not grow with N.
    Every method but `logits` is collective.
    """

    def __init__(self, case: Case, penalty: float, folds: Tensor | None = None) -> None:
        """
        Args:
            penalty: on half the squared weights, beside a loss that is summed over the rows.
            folds: [n] numbers from 0; head f does not learn from fold f.
        """
        self._case, self._folds = case, folds
        group, classes, device = case.group, case.codec.classes, case.group.device
        most = max(_FIT_ROWS // classes, _FIT_ROWS_A_CLASS)
        share = (most / class_places(group, case.given, classes)[1]).clamp(max=1)
        drawn = chance.uniform(case.seed, "heads", case.ids) < share
        self._rows = ((case.weight > 0) & drawn).nonzero()[:, 0]
        self._inputs = self._with_bias(case.vectors[self._rows])
        weight = (case.weight / share)[self._rows][None]
        if folds is not None:
            count = int(group.max(torch.cat([folds, folds.new_zeros(1)]).max())) + 1
            weight = weight * (folds[self._rows] != torch.arange(count)[:, None])
        self._weight = weight.to(device)
        width = self._inputs.shape[1]
        self._penalty = torch.full((width,), float(penalty), device=device)
        self._penalty[-1] *= _BIAS_PENALTY
        # In coordinates where a typical curvature is the identity, a dozen iterations are enough.
        curvature = group.sum(
            self._inputs.T @ (self._inputs * self._weight.mean(0)[:, None])
        ).double()
        values, vectors = torch.linalg.eigh(curvature * (0.3 / classes) + self._penalty.diag())
        self._basis = group.broadcast((vectors * values.rsqrt()).T.float().contiguous())
        self._coordinates = torch.zeros(len(weight), classes, width, device=device)
        self.weights = self._coordinates.clone()
        """[heads, C, D + 1]; the last column is the bias."""

    def _with_bias(self, vectors: Tensor) -> Tensor:
        return torch.nn.functional.pad(vectors.to(self._case.group.device).float(), (0, 1), value=1)

    def fit(self, targets: Columns, iterations: int, offset: Tensor | None = None) -> None:
        """Learn the softmax of `targets`, from where the last fit ended.

        `offset` [C] is added to the logits while they learn, and not afterwards.
        """
        device = self._case.group.device
        targets = {name: column.to(device) for name, column in take(targets, self._rows).items()}
        shift = 0 if offset is None else offset.to(device)[:, None]

        def against(rows: slice, log_p: Tensor) -> tuple[Tensor, Tensor]:
            wanted = self._case.codec.expand(take(targets, rows)).T.softmax(0)
            return (log_p * wanted).sum(1, keepdim=True), wanted

        self._solve(against, shift, iterations)

    def fit_through(self, noise: Tensor, given: Tensor, iterations: int) -> None:
        """Learn true classes that explain the given labels [n] through a noise matrix [C, C]."""
        log_noise = noise.clamp(min=1e-12).log().to(self._case.group.device)
        given = given[self._rows]

        def against(rows: slice, log_p: Tensor) -> tuple[Tensor, Tensor]:
            joint = log_p + log_noise[:, given[rows]]
            return joint.logsumexp(1, keepdim=True), joint.softmax(1)

        self._solve(against, 0, iterations)

    def _solve(self, against: _Likelihood, shift: Tensor | int, iterations: int) -> None:
        weight = self._weight
        group, point = self._case.group, self._coordinates.requires_grad_()
        chunks = self._case.codec.chunks(len(self._rows), len(weight) * 16)

        @torch.no_grad()
        def loss() -> Tensor:
            weights = point @ self._basis
            gradient = torch.zeros_like(weights)
            total = torch.zeros((), dtype=torch.float64, device=group.device)
            for rows in chunks:
                inputs, counts = self._inputs[rows], weight[:, None, rows]
                logits = (weights.flatten(0, 1) @ inputs.T).unflatten(0, weights.shape[:2])
                log_p = (logits + shift).log_softmax(1)
                likelihood, wanted = against(rows, log_p)
                total -= (likelihood * counts).sum(dtype=torch.float64)
                gradient += log_p.exp_().sub_(wanted).mul_(counts) @ inputs
            point.grad = (group.sum(gradient) + self._penalty * weights) @ self._basis.T
            return group.sum(total) + (self._penalty * weights.square()).sum() / 2

        torch.optim.LBFGS(
            [point],
            max_iter=iterations,
            history_size=10,
            tolerance_change=1e-3,
            line_search_fn="strong_wolfe",
        ).step(loss)
        # Ranks on different processors round differently, and all must go on from one point.
        self._coordinates = group.broadcast(point.detach())
        self.weights = self._coordinates @ self._basis

    def logits(self, rows: slice) -> Tensor:
        """[m, C] on the CPU, each row's from the head that did not learn from it."""
        inputs = self._with_bias(self._case.vectors[rows]).nan_to_num_()
        result = inputs.new_empty(len(inputs), self._case.codec.classes)
        for fold, weights in enumerate(self.weights):
            members = (
                slice(None)
                if self._folds is None
                else (self._folds[rows] == fold).to(inputs.device)
            )
            result[members] = inputs[members] @ weights.T
        return result.cpu()
