import math
from typing import Any

from pydl._core.ops.creation import tensor, zeros_like
from pydl._core.ops.optim import step
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.optim._optimizer import Optimizer, Parameters


class Adam(Optimizer):
    """p -= lr m / (sqrt(v) + eps), with m and v the bias-corrected running means of the gradient and of its square.

    With a sparse gradient, the bias correction still uses the parameter's one step count.
    `foreach` and `fused` are hints and change nothing: every step is one fused pass.
    """

    _buffer_names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**options, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _check_options(self, group: dict[str, Any]) -> None:
        self._require_non_negative(group, "lr", "eps", "weight_decay")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ArgumentError(f"Adam: `betas` must be two numbers in [0, 1), not {group['betas']}.")

    def _update(self, parameter: Tensor, group: dict[str, Any], state: dict[str, Any]) -> None:
        names = self._buffer_names[: 3 if group["amsgrad"] else 2]
        state.update({name: zeros_like(parameter) for name in names if name not in state})
        count, (beta1, beta2) = int(state.get("step", 0)) + 1, group["betas"]
        is_decoupled = group["decoupled_weight_decay"]
        settings = {
            "rate": group["lr"] / (1 - beta1**count),
            "grad_scale": -1 if group["maximize"] else 1,
            "weight_decay": 0 if is_decoupled else group["weight_decay"],
            "shrink": 1 - group["lr"] * group["weight_decay"] if is_decoupled else 1,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": group["eps"],
            "second_moment_scale": 1 / math.sqrt(1 - beta2**count),
        }
        step("Adam", "adam", parameter, {name: state[name] for name in names}, settings)
        state["step"] = tensor(count)
