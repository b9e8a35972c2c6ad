import math

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_number
from pydl.optim._fused import Buffers, Group, ScalarStateOptimizer, shared_settings
from pydl.optim.optimizer import ParamsT


class ASGD(ScalarStateOptimizer):
    """SGD that keeps in `state[p]["ax"]` the mean of p since step `t0`: p = (1 - lambd eta) p - eta g.

    After step t, eta = lr / (1 + lambd lr t)^alpha. A change to `lr` therefore shows one step later.
    """

    _rule, _own_option, _non_negative = "asgd", "lambd", ("lr", "lambd", "alpha", "weight_decay")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        hints = {"foreach": foreach, "differentiable": differentiable, "capturable": capturable}
        super().__init__(params, {**options, "maximize": maximize, **hints})

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        checked_number("ASGD", "t0", group["t0"])

    def _buffers(self, group: Group) -> Buffers:
        return ("ax",), 0

    def _first_scalars(self, group: Group) -> dict[str, float]:
        return {"eta": float(group["lr"]), "mu": 1}

    def _next_scalars(self, group: Group, count: float) -> dict[str, float]:
        rate = float(group["lr"])
        eta = rate * math.pow(1 + group["lambd"] * rate * count, -group["alpha"])
        return {"eta": eta, "mu": 1 / max(1, count - float(group["t0"]))}

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        own = {"rate": group["eta"], "shrink": 1 - group["lambd"] * group["eta"], "beta1": 1 - group["mu"]}
        return shared_settings(group) | own

    def _update(self, groups: list[Group]) -> None:
        new = [each for group in groups for each in group["params"] if "ax" not in self.state.get(each, ())]
        super()._update(groups)
        for parameter in new:
            if parameter.grad is not None:  # A sparse step has left the other rows' averages at 0.
                self.state[parameter]["ax"].copy_(parameter.detach())
