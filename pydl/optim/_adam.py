import math
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_items, require
from pydl.errors import ArgumentError
from pydl.optim._fused import Buffers, FusedOptimizer, Group, ScalarStateOptimizer, shared_settings
from pydl.optim.optimizer import ParamsT


class _Moments(FusedOptimizer):
    _rule, _own_option = "adam", "betas"

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        betas = checked_items(type(self).__name__, "betas", group["betas"])
        require(self, len(betas) == 2, "betas", group["betas"], "two numbers")
        for beta in group["betas"]:
            self._require_within("betas", beta, 1)

    def _check_saved(self, group: Group, states: dict[Tensor, dict[str, Any]]) -> None:
        super()._check_saved(group, states)
        needed = self._buffers(group)[0][1]  # Adamax has Adam's options, but another second moment.
        if any("exp_avg" in state and needed not in state for state in states.values()):
            op = type(self).__name__
            raise ArgumentError(f"{op}: the state has no `{needed}`, so another kind of optimizer saved it.")

    def _buffers(self, group: Group) -> Buffers:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group.get("amsgrad") else None), 0


def _decay_settings(group: Group) -> dict[str, float]:
    settings = shared_settings(group)
    if group["decoupled_weight_decay"]:
        settings["weight_decay"], settings["shrink"] = 0, 1 - float(group["lr"]) * group["weight_decay"]
    return settings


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
        return _decay_settings(group) | {
            "rate": rate / (1 - beta1**count),
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": group["eps"],
            "second_moment_scale": 1 / math.sqrt(1 - beta2**count),
        }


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


class Adamax(_Moments):
    """p -= lr m / u, with m the bias-corrected running mean of the gradient g, and u = max(beta2 u, |g| + eps)."""

    _rule, _non_negative = "adamax", ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"foreach": foreach, "differentiable": differentiable, "capturable": capturable}
        super().__init__(params, {**options, **hints})

    def _buffers(self, group: Group) -> Buffers:
        return ("exp_avg", "exp_inf"), 0

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        beta1, beta2 = map(float, group["betas"])
        rate = float(group["lr"]) / (1 - beta1**count)
        return shared_settings(group) | {"rate": rate, "beta1": beta1, "beta2": beta2, "epsilon": group["eps"]}


class NAdam(_Moments, ScalarStateOptimizer):
    """Adam with Nesterov's momentum: p -= lr ((1 - μ(t)) g / (1 - M(t)) + μ(t + 1) m / (1 - M(t + 1))) / (√v + eps).

    At step t, μ(t) = beta1 (1 - 0.96^(t momentum_decay) / 2), and M(t) is the product of μ so far. m is the running
    mean of the gradient g, and v the bias-corrected one of its square.
    """

    _own_option, _non_negative = "momentum_decay", ("lr", "eps", "weight_decay", "momentum_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "momentum_decay": momentum_decay, "maximize": maximize}
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        hints = {"foreach": foreach, "capturable": capturable, "differentiable": differentiable}
        super().__init__(params, {**options, **decay, **hints})

    def _momentum(self, group: Group, count: float) -> float:
        beta1, _ = group["betas"]
        return float(beta1) * (1 - math.pow(0.96, count * group["momentum_decay"]) / 2)

    def _first_scalars(self, group: Group) -> dict[str, float]:
        return {"mu_product": 1}

    def _next_scalars(self, group: Group, count: float) -> dict[str, float]:
        return {"mu_product": group["mu_product"] * self._momentum(group, count)}

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        rate, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        require(self, 0 <= group["mu_product"] <= 1, "mu_product", group["mu_product"], "in [0, 1]")
        now, ahead = self._momentum(group, count), self._momentum(group, count + 1)
        product = group["mu_product"] * now
        return _decay_settings(group) | {
            "rate": rate * ahead / (1 - product * ahead),
            "nesterov": True,
            "momentum": rate * (1 - now) / (1 - product),
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": group["eps"],
            "second_moment_scale": 1 / math.sqrt(1 - beta2**count),
        }


class RAdam(_Moments):
    """Adam that warms itself up: p -= lr r m / √v, with m and v the bias-corrected running means of g and of g².

    r = √((n - 4)(n - 2) N / ((N - 4)(N - 2) n)), where n is the length of the plain mean that is as steady as v, and
    N its limit. Until n is above 5, p -= lr m. `eps` is added to √v before its bias is corrected.
    """

    _non_negative = ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"foreach": foreach, "capturable": capturable, "differentiable": differentiable}
        super().__init__(params, {**options, "decoupled_weight_decay": decoupled_weight_decay, **hints})

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        beta1, beta2 = map(float, group["betas"])
        rate, correction = float(group["lr"]) / (1 - beta1**count), 1 - beta2**count
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * count * beta2**count / correction
        settings = _decay_settings(group) | {"beta1": beta1, "beta2": beta2}
        if length <= 5:  # Adam's kernel then divides by 1.
            return settings | {"rate": rate, "second_moment_scale": 0, "epsilon": 1}
        rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return settings | {"rate": rate * math.sqrt(rectifier * correction), "epsilon": group["eps"]}
