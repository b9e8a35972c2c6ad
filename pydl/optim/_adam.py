import math
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_items, require
from pydl.optim._fused import Buffers, FusedOptimizer, Group, shared_settings
from pydl.optim.optimizer import ParamsT


class _Moments(FusedOptimizer):
    _rule, _own_option = "adam", "betas"

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        betas = checked_items(type(self).__name__, "betas", group["betas"])
        require(self, len(betas) == 2, "betas", group["betas"], "two numbers")
        for beta in group["betas"]:
            self._require_within("betas", beta, 1)

    def _buffers(self, group: Group) -> Buffers:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group.get("amsgrad") else None), 0


class Adam(_Moments):
    """p -= lr m / (sqrt(v) + eps), with m and v the bias-corrected running means of the gradient and of its square.

    With a sparse gradient, the bias correction still uses the parameter's one step count.
    """

    _non_negative = ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        hints = {"foreach": foreach, "capturable": capturable, "differentiable": differentiable, "fused": fused}
        super().__init__(
            params, {**options, "maximize": maximize, **hints, "decoupled_weight_decay": decoupled_weight_decay}
        )

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        rate, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        settings = shared_settings(group) | {
            "rate": rate / (1 - beta1**count),
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": group["eps"],
            "second_moment_scale": 1 / math.sqrt(1 - beta2**count),
        }
        if group["decoupled_weight_decay"]:
            settings["weight_decay"], settings["shrink"] = 0, 1 - rate * group["weight_decay"]
        return settings


class AdamW(Adam):
    """Adam whose decay shrinks the parameter, p *= 1 - lr weight_decay, and stays out of the moments."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # The state may be plain Adam's.
            group["decoupled_weight_decay"] = True


class SparseAdam(_Moments):
    """Adam that adds `eps` before the bias correction, for scripts written around PyTorch's. `Adam` takes rows too."""

    _non_negative = ("lr", "eps")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        beta1, beta2 = map(float, group["betas"])
        return {
            "rate": float(group["lr"]) * math.sqrt(1 - beta2**count) / (1 - beta1**count),
            "grad_scale": -1 if group["maximize"] else 1,
            "weight_decay": 0,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": group["eps"],
        }
