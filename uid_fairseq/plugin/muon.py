"""`--optimizer uid_muon`: Muon for the layers' matrices, and AdamW for the rest."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor

from uid_fairseq.errors import UserError


class CpuMuon(torch.optim.Muon):
    """torch's Muon in fp32, on all matrices of one shape at once, with the same settings and state.

    torch's own works in bf16. On a CPU that must emulate it, a step takes longer than the rest of an update.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                directions = torch.stack([self._nesterov(weight, group["momentum"]) for weight in weights])
                size = 0.2 * max(shape) ** 0.5  # as under adjust_lr_fn="match_rms_adamw"
                for weight, update in zip(weights, _orthogonalise(directions, group), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update, alpha=group["lr"] * size)

    def _nesterov(self, weight: Any, momentum: float) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["momentum_buffer"].lerp_(weight.grad, 1 - momentum), momentum)


def _orthogonalise(x: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz steps, which bring the singular values of (n, rows, columns) matrices close to 1."""
    if x.size(1) > x.size(2):
        return _orthogonalise(x.mT, group).mT  # for the smaller Gram matrix
    linear, cubic, quintic = group["ns_coefficients"]
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        x = polynomial @ x
    return x


@dataclass
class MuonConfig(FairseqDataclass):
    weight_decay: float = field(default=0.0, metadata={"help": "decoupled weight decay"})
    muon_momentum: float = field(default=0.95, metadata={"help": "momentum of the matrices"})
    lr: Any = II("optimization.lr")
    amp: bool = II("common.amp")


@register_optimizer("uid_muon", dataclass=MuonConfig)
class Muon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: list[Tensor]) -> None:
        super().__init__(cfg)
        # fairseq passes no names. The first weight is the embedding, and an output layer has its shape.
        matrices = [p for p in params if p.dim() == 2 and p.shape != params[0].shape]
        # --amp would step only one of the two optimisers, and --fp16 joins all weights into one vector.
        if cfg.amp or not matrices or params[0].element_size() < 4:
            raise UserError("for uid_muon in half precision, use --bf16, or --fp16 --fp16-no-flatten-grads")
        rest = [p for p in params if not any(p is matrix for matrix in matrices)]
        shared = {"lr": cfg.lr[0], "weight_decay": cfg.weight_decay}
        self._optimizer = torch.optim.AdamW(rest, betas=(0.9, 0.98), fused=True, **shared)
        muon = CpuMuon if params[0].is_cpu else torch.optim.Muon
        # Updates are scaled to the size of Adam's, since fairseq gives all groups one rate.
        self._muon = muon(matrices, momentum=cfg.muon_momentum, adjust_lr_fn="match_rms_adamw", **shared)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._optimizer.param_groups + self._muon.param_groups

    def step(self, *args: Any, **kwargs: Any) -> None:
        super().step(*args, **kwargs)
        self._muon.step()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "muon": self._muon.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any], optimizer_overrides: Any = None) -> None:
        self._muon.load_state_dict(state_dict["muon"])
        super().load_state_dict(state_dict, optimizer_overrides)
