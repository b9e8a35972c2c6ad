"""The optimizers that divide a gradient by the size of the earlier ones."""

from pydl._core.tensor.tensor import Tensor
from pydl.optim._fused import Buffers, FusedOptimizer, Group, shared_settings
from pydl.optim.optimizer import ParamsT


class Adagrad(FusedOptimizer):
    """s += g²; p -= lr g / (sqrt(s) + eps) / (1 + lr_decay (step - 1))."""

    _rule, _own_option = "adagrad", "lr_decay"
    _non_negative = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        options = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"foreach": foreach, "differentiable": differentiable, "fused": fused}
        super().__init__(params, {**options, "initial_accumulator_value": initial_accumulator_value, **hints})

    def _buffers(self, group: Group) -> Buffers:
        return ("sum",), group["initial_accumulator_value"]

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        rate = float(group["lr"]) / (1 + (count - 1) * group["lr_decay"])
        return shared_settings(group) | {"rate": rate, "epsilon": group["eps"]}


class Adadelta(FusedOptimizer):
    """d = g sqrt((u + eps) / (v + eps)); p -= lr d, with v and u the running means of g² and of the earlier d²."""

    _rule, _own_option = "adadelta", "rho"
    _non_negative = ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, {**options, **hints})

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        self._require_within("rho", group["rho"], 1, closed=True)

    def _buffers(self, group: Group) -> Buffers:
        return ("square_avg", "acc_delta"), 0

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        return shared_settings(group) | {"beta2": group["rho"], "epsilon": group["eps"]}


class RMSprop(FusedOptimizer):
    """b = momentum b + g / (sqrt(v) + eps); p -= lr b, with v the running mean of g², or the variance if `centered`."""

    _rule, _own_option = "rmsprop", "alpha"
    _non_negative = ("lr", "alpha", "eps", "weight_decay", "momentum")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered}
        hints = {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, {**options, "weight_decay": weight_decay, "maximize": maximize, **hints})

    def _buffers(self, group: Group) -> Buffers:
        velocity = "momentum_buffer" if group["momentum"] != 0 else None
        return ("square_avg", velocity, "grad_avg" if group["centered"] else None), 0

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        own = {"beta2": group["alpha"], "epsilon": group["eps"], "momentum": group["momentum"]}
        return shared_settings(group) | own
