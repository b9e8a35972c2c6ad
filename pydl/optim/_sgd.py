from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_number
from pydl.errors import ArgumentError
from pydl.optim._fused import Buffers, FusedOptimizer, Group, shared_settings
from pydl.optim.optimizer import ParamsT


class SGD(FusedOptimizer):
    """g += weight_decay p; v = momentum v + (1 - dampening) g; p -= lr v, or lr (g + momentum v) with `nesterov`."""

    _rule, _counts_steps, _own_option = "sgd", False, "dampening"
    _non_negative = ("lr", "momentum", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        hints = {"foreach": foreach, "differentiable": differentiable, "fused": fused}
        super().__init__(params, {**options, "nesterov": nesterov, "maximize": maximize, **hints})

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        checked_number("SGD", "dampening", group["dampening"])
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ArgumentError("SGD: `nesterov` needs a positive `momentum` and no `dampening`.")

    def _buffers(self, group: Group) -> Buffers:
        return ("momentum_buffer",) if group["momentum"] != 0 else (), 0

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        dampening = group["dampening"] if count > 1 else 0  # The first velocity is the gradient.
        momentum = {"momentum": group["momentum"], "dampening": dampening, "nesterov": bool(group["nesterov"])}
        return shared_settings(group) | momentum
