"""Limited-memory BFGS."""

from collections.abc import Callable
from typing import Any

from pydl._core.ops.joining import cat
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_integer, checked_number, checked_tensor, require
from pydl.autograd import enable_grad, no_grad
from pydl.errors import ArgumentError
from pydl.optim._line_search import Trial, strong_wolfe
from pydl.optim.optimizer import Optimizer, ParamsT

MIN_CURVATURE = 1e-10  # A flatter move would make the estimate of the Hessian indefinite.
MIN_MOVE = 1e-9  # A line search does not tell apart points that are closer than this.


def _remember(state: dict[str, Any], gradient: Tensor, history_size: int) -> None:
    """Note the last move and how it changed the gradient."""
    move, change = checked_tensor("LBFGS", "d", state["d"]) * state["t"], gradient - state["prev_flat_grad"]
    curvature = change.dot(move)
    if curvature > MIN_CURVATURE:
        for key, latest in ("old_stps", move), ("old_dirs", change), ("ro", 1 / curvature):
            state[key] = [*state[key], latest][-history_size:]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """-gradient, times the inverse Hessian that the remembered moves imply: Nocedal's two loops."""
    history = list(zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True))
    direction, shares = -gradient, []
    for move, change, weight in reversed(history):
        shares.append(weight * move.dot(direction))
        direction -= shares[-1] * change
    direction *= state["H_diag"]
    for move, change, weight in history:
        direction += (shares.pop() - weight * change.dot(direction)) * move
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method for small problems that fit in one batch.

    `step(closure)` makes up to `max_iter` moves. `closure` clears the gradients, calls `backward` and returns the loss.
    A move has the length `lr`; with `line_search_fn="strong_wolfe"`, a search for its length starts there.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_iter = checked_integer("LBFGS", "max_iter", max_iter)
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        method = {"history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, {"lr": lr, **limits, **tolerances, **method})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Raises once there is a group: all parameters must be in one."""
        if self.param_groups:
            raise ArgumentError("LBFGS: all parameters must be in one group.")
        super().add_param_group(param_group)

    def _check_options(self, group: dict[str, Any]) -> None:
        search = group["line_search_fn"]
        require(self, search is None or search == "strong_wolfe", "line_search_fn", search, "None or 'strong_wolfe'")
        for name in ("lr", "max_eval", "tolerance_grad", "tolerance_change"):
            checked_number("LBFGS", name, group[name])
        for name in ("max_iter", "history_size"):
            checked_integer("LBFGS", name, group[name])
        if not group["lr"] >= 0 or group["history_size"] < 1 or not group["params"]:
            raise ArgumentError("LBFGS: it needs parameters, an `lr` of 0 or more and a `history_size` of 1 or more.")

    def _evaluate(self, closure: Callable[[], Any], state: dict[str, Any]) -> tuple[Any, Tensor]:
        """The loss, and all the gradients as one vector."""
        with enable_grad():
            loss = closure()
        state["func_evals"] += 1
        grads = [p.new_zeros(p.shape) if p.grad is None else p.grad for p in self._parameters()]
        return loss, cat([(grad.to_dense() if isinstance(grad, SparseRows) else grad).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, rate: float) -> None:
        parameters = self._parameters()
        for parameter, part in zip(parameters, direction.split([p.numel() for p in parameters]), strict=True):
            parameter.add_(part.view_as(parameter), alpha=rate)

    def _search(self, closure: Callable[[], Any], state: dict[str, Any], most_trials: float) -> Trial:
        """The length for the move that `state` describes. The parameters are left where they were."""
        direction, gradient = state["d"], state["prev_flat_grad"]
        origin = [parameter.clone() for parameter in self._parameters()]

        def measure(length: float) -> Trial:
            try:
                self._move(direction, length)
                loss, gradient = self._evaluate(closure, state)
            finally:
                for parameter, values in zip(self._parameters(), origin, strict=True):
                    parameter.copy_(values)
            return Trial(length, float(loss), float(gradient.dot(direction)), gradient)

        start = Trial(0.0, state["prev_loss"], float(gradient.dot(direction)), gradient)
        return strong_wolfe(measure, start, state["t"], MIN_MOVE / float(direction.abs().max()), most_trials)

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Returns the loss before the first move."""
        if closure is None:
            raise ArgumentError("LBFGS: `step` needs a closure, since it computes the loss several times.")
        options = self.param_groups[0]
        self._check_options(options)
        state = self.state[options["params"][0]]
        if not state:
            state.update(func_evals=0, n_iter=0, old_stps=[], old_dirs=[], ro=[], H_diag=1)
        last_evaluation = state["func_evals"] + options["max_eval"]
        first_loss, gradient = self._evaluate(closure, state)
        loss, least_change = float(first_loss), options["tolerance_change"]
        for moves in range(1, options["max_iter"] + 1):
            if gradient.abs().max() <= options["tolerance_grad"]:
                break
            rate = float(options["lr"])
            if state["n_iter"]:
                _remember(state, gradient, options["history_size"])
            else:  # Nothing is known of the curvature yet.
                rate *= min(1.0, 1 / float(gradient.abs().sum()))
            direction = _direction(state, gradient)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=rate, prev_flat_grad=gradient, prev_loss=loss)
            if gradient.dot(direction) > -least_change:
                break
            if options["line_search_fn"]:
                rate, loss, _, gradient = self._search(closure, state, last_evaluation - state["func_evals"] + 1)
                state["t"] = rate
            self._move(direction, rate)
            if moves == options["max_iter"]:
                break
            if not options["line_search_fn"]:
                latest, gradient = self._evaluate(closure, state)
                loss = float(latest)
            change = min(rate * float(direction.abs().max()), abs(loss - state["prev_loss"]))
            if state["func_evals"] >= last_evaluation or change < least_change:
                break
        return first_loss
