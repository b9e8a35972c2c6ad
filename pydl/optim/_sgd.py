from typing import Any

from pydl._core.ops.creation import zeros_like
from pydl._core.ops.optim import step
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.optim._optimizer import Optimizer, Parameters


class SGD(Optimizer):
    """g += weight_decay p; v = momentum v + (1 - dampening) g; p -= lr v, or lr (g + momentum v) with `nesterov`.

    `foreach` and `fused` are hints and change nothing: every step is one fused pass.
    """

    _buffer_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**options, "nesterov": nesterov, "maximize": maximize})

    def _check_options(self, group: dict[str, Any]) -> None:
        self._require_non_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ArgumentError("SGD: `nesterov` needs a positive `momentum` and no `dampening`.")

    def _update(self, parameter: Tensor, group: dict[str, Any], state: dict[str, Any]) -> None:
        buffers, dampening = {}, group["dampening"]
        if group["momentum"] != 0:
            if state.get("momentum_buffer") is None:
                state["momentum_buffer"], dampening = zeros_like(parameter), 0  # The first velocity is the gradient.
            buffers["momentum_buffer"] = state["momentum_buffer"]
        settings = {
            "rate": group["lr"],
            "grad_scale": -1 if group["maximize"] else 1,
            "weight_decay": group["weight_decay"],
            "momentum": group["momentum"],
            "dampening": dampening,
            "nesterov": group["nesterov"],
        }
        step("SGD", "sgd", parameter, buffers, settings)
